//! What the machines of a batch job and of a framework have in common.

use super::effect::Effect;
use super::input::Input;
use super::summary::Job;
use crate::machine::Machine;

/// The state machine of one job, of either kind. One driver serves both.
pub trait JobMachine: Machine<Input = Input, Effect = Effect> + Unpin + 'static {
    fn job(&self) -> &Job;
}
