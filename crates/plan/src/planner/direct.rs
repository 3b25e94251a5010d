//! Driving the planner with no actors and no store, as the simulator does.

use rota_model::reservation::ReservationView;
use rota_model::{Moment, Timestamp};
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
    ) -> Option<Result<Box<ReservationView>, Denial>> {
        let mut answer = None;
        let mut next = Some(input);
        while let Some(input) = next.take() {
            for effect in self.handle(now, input) {
                match effect {
                    Effect::Survey(request) => {
                        let cluster = scheduler.survey(Moment(now.0), request);
                        next = Some(Input::Surveyed(Ok(Survey { cluster, is_partial: false })));
                    }
                    Effect::Propose(proposal) => {
                        next = Some(Input::Proposed(Ok(proposal.apply(
                            scheduler,
                            Moment(now.0),
                            now,
                        ))));
                    }
                    Effect::Commit { .. } => next = Some(Input::Committed(Ok(()))),
                    Effect::Persist(_) => next = Some(Input::Persisted),
                    Effect::Update(update) => update.apply(scheduler, Moment(now.0), now),
                    Effect::Answer(given) => answer = Some(given),
                    Effect::Delete(_) | Effect::Notify(_) | Effect::Warn(..) => {}
                }
            }
        }
        answer
    }
}
