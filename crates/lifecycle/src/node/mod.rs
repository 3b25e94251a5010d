//! The life of a node: its agent's connection, and the processes that it has been told to run.

mod admin;
mod evidence;
mod faults;
mod joining;
mod leaving;
mod machine;
mod messages;
mod processes;
mod state;

pub use evidence::Reporter;
pub use joining::check_name;
pub use messages::{Effect, Input, ProcessOrder};
pub use state::{Node, heartbeat_period};
