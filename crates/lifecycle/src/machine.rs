//! How a state machine is driven.

use rota_model::config::Config;
use rota_model::{Epoch, Moment, Timestamp};

/// A state machine with no I/O.
///
/// Its driver calls [`Self::start`] once, [`Self::handle`] for each input, and
/// [`Self::handle_deadline`] when the time from [`Self::next_deadline`] has come. After each of
/// those calls it carries out the effects in order, and reads the next deadline again.
///
/// To store something, a machine gives a `Commit` effect, which the driver answers with a
/// `Committed` input. Whatever must not happen before the store has it is done on that input.
pub trait Machine {
    type Input;
    type Effect;

    fn start(&mut self, world: &World, effects: &mut Vec<Self::Effect>);

    fn handle(&mut self, world: &World, input: Self::Input, effects: &mut Vec<Self::Effect>);

    /// A call that comes too early does nothing.
    fn handle_deadline(&mut self, world: &World, effects: &mut Vec<Self::Effect>);

    fn next_deadline(&self) -> Option<Moment>;

    /// Panics if the state contradicts itself. It reads all of the state, so it is for tests.
    fn check_invariants(&self);
}

/// What a machine is told of its surroundings at each step.
#[derive(Clone, Copy)]
pub struct World<'a> {
    /// For timeouts.
    pub now: Moment,
    /// For what is stored or shown. It may jump.
    pub wall: Timestamp,
    pub epoch: Epoch,
    pub mode: Mode,
    pub config: &'a Config,
}

impl World<'_> {
    /// The moment at which the wall clock shows `time`, if it does not jump.
    pub fn moment_of(&self, time: Timestamp) -> Moment {
        Moment(time.0.saturating_sub(self.wall.0).saturating_add(self.now.0))
    }
}

/// The ways in which the manager may hold back from its usual work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// Nothing is granted, and nothing expires.
    pub safe: bool,
    /// Some of the nodes from before the restart have neither reported nor been lost.
    pub recovering: bool,
}
