//! Admission to one plan: times for a request, or the reason why there are none.

use rota_model::reservation::ReservationRequest;
use rota_model::{Invalid, Name, Timeline, Timestamp};

use crate::plan::Plan;
use crate::problem::Problem;
use crate::refusal::Refusal;
use crate::reservation::Allocation;
use crate::search::Search;

impl Plan {
    /// Finds times for a request, and changes nothing. The outer error is for a malformed request.
    ///
    /// `unavailable` is room that the plan cannot count on, though it has not booked it.
    pub fn place(
        &self,
        now: Timestamp,
        user: &Name,
        request: &ReservationRequest,
        unavailable: &Timeline,
    ) -> Result<Result<Allocation, Refusal>, Invalid> {
        let problem = self.problem(now, request)?;
        let agent = request.agent.unwrap_or(self.config.agent);
        let search = Search { agent, ..Search::new(self, user, unavailable) };
        Ok(search.run(&problem).ok_or_else(|| Refusal::explain(&search, now.0, &problem)))
    }

    /// Checks a request, and that placing it would not write out too many repeats.
    pub(crate) fn problem(
        &self,
        now: Timestamp,
        request: &ReservationRequest,
    ) -> Result<Problem, Invalid> {
        let problem = Problem::new(self, now.0, request)?;
        let ahead = self.steady_from(problem.window.end).saturating_sub(problem.window.start);
        self.check_repeats(ahead.saturating_add(2 * self.quota_window()), problem.period)?;
        Ok(problem)
    }
}
