//! The reservation that a deadline calls for.

use std::time::Duration;

use rota_lifecycle::registry::key_digest;
use rota_model::job::{Command, JobSpec};
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_plan::JobNeeds;
use rota_protocol::{Failure, failure};
use uuid::Uuid;

/// A reservation that is about to be asked for, on behalf of jobs.
pub(crate) struct Promise {
    pub(crate) request: ReservationRequest,
    /// The submission's key, so that a repeat of it finds the same reservation.
    pub(super) key: Option<blake3::Hash>,
    /// What is run if the reservation is moved, dropped or at risk.
    pub(super) hook: Option<Command>,
}

/// Turns a user's idempotency key into the nonce of a reservation.
pub fn reservation_nonce(user: &str, key: &str) -> Uuid {
    let digest = key_digest(user, "reservation", key.as_bytes());
    Uuid::from_bytes(*digest.as_bytes().first_chunk().expect("a digest is longer than a nonce"))
}

/// What a job needs for its deadline to be promised, or why it cannot have one.
pub(super) fn needs_of(
    job: &JobSpec,
    tasks: u32,
    cluster_grace: Duration,
) -> Result<JobNeeds, Failure> {
    if job.shape.time_limit.is_none() {
        return Err(failure!(Invalid, "--deadline needs --time, to know how much to reserve"));
    }
    let tasks = match &job.list_at_start {
        None => tasks,
        Some(source) => source.expected_tasks.ok_or_else(|| {
            failure!(
                Invalid,
                "a deadline is booked for the list as it is now, and {} gives none; put a list of \
                 the usual length there",
                source.path.as_path().display()
            )
        })?,
    };
    let has_parents = job.parents().next().is_some() || job.conditions.is_some();
    let limits_itself = job.max_running.is_some_and(|most| most < tasks);
    if job.hold || has_parents || limits_itself || job.reservation.is_some() {
        return Err(failure!(
            Invalid,
            "a deadline cannot be promised with --max-running, --hold, --after, --begin or --reservation; use `rota reserve`"
        ));
    }
    let gang = job.gang.map_or(1, |gang| u64::from(gang.size));
    // A gang's ranks are tasks, unless only its first runs the command.
    let units = if job.leader_only { u64::from(tasks) } else { u64::from(tasks).div_ceil(gang) };
    Ok(JobNeeds {
        shape: job.shape.clone(),
        gang: job.gang,
        exclude: job.exclude.clone(),
        pool: job.pool.clone(),
        units,
        retries: job.retries,
        extra_grace: job.grace.unwrap_or_default().saturating_sub(cluster_grace),
    })
}

/// Tells a job's owner why its reservation was refused, and what would work.
pub(super) fn refusal(view: ReservationView) -> Failure {
    let advice = match view.earliest_deadline {
        Some(time) => format!("the earliest deadline is {time} as of now, so add a margin"),
        None => "no deadline would do".to_owned(),
    };
    let reason = view.reason.map(|reason| reason.to_string()).unwrap_or_default();
    let message = view.message.unwrap_or_default();
    failure!(Refused, "the deadline cannot be promised ({reason}): {message}; {advice}")
}
