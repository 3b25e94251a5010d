//! The promise itself: the real planner and scheduler run whole scenarios, and a checker that
//! shares no code with them reads what ran where.

mod checker;
mod draw;
mod exhaustive;
mod inputs;
mod properties;
mod scenario;
mod world;
