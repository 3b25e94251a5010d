//! The admin's own programs on a node: a health check, and a prolog and an epilog round each
//! allocation. They run as the agent's account, each within a time limit.

mod gate;
mod health;
mod prolog_epilog;
mod script;

pub(crate) use gate::Passage;
pub(crate) use health::Health;
pub(crate) use prolog_epilog::PrologEpilog;
pub use script::NodeScripts;
