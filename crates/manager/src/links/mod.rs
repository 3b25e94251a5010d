//! The connections of agents and frameworks, apart from their bytes.

mod agent;
mod framework;
mod outbox;

pub use agent::AgentLink;
pub use framework::{FrameworkLink, Frameworks};
