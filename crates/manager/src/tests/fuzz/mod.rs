//! Messages whose values are as wild as their types allow, from a user, a framework and an agent.
//!
//! None may end the manager, do what its sender has no right to, go unanswered, or allocate more
//! than its size calls for. What a manager has stored might end every later one, so each seed also
//! restarts it. `ROTA_FUZZ=10` tries ten times as many.

mod agents;
mod calls;
mod frameworks;
mod mutation;

fn scale() -> u64 {
    std::env::var("ROTA_FUZZ").map_or(1, |scale| scale.parse().unwrap())
}
