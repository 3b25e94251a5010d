mod machine;
mod profile;
mod promises;
mod requests;
mod totals;
