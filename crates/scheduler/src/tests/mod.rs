mod backfill;
mod cluster;
mod fairness;
mod frameworks;
mod invariants;
mod properties;
