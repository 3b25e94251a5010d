//! Driving the planner with no actors and no store, as the simulator does.

use rota_model::reservation::ReservationView;
use rota_model::{Amount, Timestamp};
use rota_scheduler::Scheduler;

use super::machine::Planner;
use super::messages::{Denial, Effect, Input, Survey};

impl Planner {
    /// Handles an input and all that follows from it, and returns the answer if it calls for one.
    ///
    /// The scheduler's clock must be the wall clock. Every write succeeds, and no hook is run.
    pub fn drive(
        &mut self,
        now: Timestamp,
        input: Input,
        scheduler: &mut Scheduler,
        node_sizes: &[(Amount, u64)],
    ) -> Option<Result<Box<ReservationView>, Denial>> {
        let mut answer = None;
        let mut next = Some(input);
        while let Some(input) = next.take() {
            for effect in self.handle(now, input) {
                match effect {
                    Effect::Survey => {
                        next = Some(Input::Surveyed(Ok(Survey {
                            node_sizes: node_sizes.to_vec(),
                            pinned: scheduler.pinned().clone(),
                            borrowed: scheduler.borrowed(),
                            is_partial: false,
                        })));
                    }
                    Effect::Commit { .. } => next = Some(Input::Committed(Ok(()))),
                    Effect::Persist(_) => next = Some(Input::Persisted),
                    Effect::Update(update) => update.apply(scheduler),
                    Effect::Answer(given) => answer = Some(given),
                    Effect::Delete(_) | Effect::Notify(_) | Effect::Warn(..) => {}
                }
            }
        }
        answer
    }
}
