//! A pipeline that runs by the calendar.

use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::enum_text::named_as_in_json;
use crate::units::parse_time;
use crate::view::State;
use crate::{Invalid, JobId, Name, ReservationId, ScheduleId, Timestamp, invalid, limits};

/// The furthest that any zone's clocks go forward for the summer.
const LONGEST_CLOCK_CHANGE: Duration = Duration::from_secs(2 * 60 * 60);
/// A time in the year 2527, which is later than any date that a user would write.
const FAR_AHEAD: Timestamp = Timestamp(1 << 44);

/// When a schedule runs, as its user wrote it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timetable {
    pub cron: String,
    pub tz: String,
    /// Each run's deadline: the next such time of day, or `+5h`.
    pub by: Option<String>,
    pub missed: Missed,
    pub overlap: Overlap,
}

/// What becomes of a run whose time passed while there was no manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Missed {
    /// The latest such run starts late.
    #[default]
    Run,
    Skip,
}

/// What becomes of a run whose time comes before the last has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overlap {
    #[default]
    Skip,
    Wait,
    Allow,
}

/// What happened when one of a schedule's times came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunOutcome {
    #[default]
    Submitted,
    Missed,
    Overlapped,
    Refused,
}

named_as_in_json!(Missed, Overlap, RunOutcome);

/// A schedule as users see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScheduleView {
    pub id: ScheduleId,
    pub name: String,
    pub user: Name,
    #[serde(flatten)]
    pub timetable: Timetable,
    pub paused: bool,
    pub next_run: Timestamp,
    /// The reservation for the next run.
    pub reservation: Option<ReservationId>,
    /// Why the next run is not booked.
    pub message: Option<String>,
    /// The latest few runs, oldest first.
    pub runs: Vec<ScheduledRun>,
    /// In a listing, the worst state among the jobs of the last run.
    pub last_run_state: Option<State>,
}

/// One time at which a schedule was due, and the jobs that it submitted then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScheduledRun {
    pub due_at: Timestamp,
    pub outcome: RunOutcome,
    pub jobs: Vec<JobId>,
    pub message: Option<String>,
}

/// A timetable that has been checked, and gives the times of runs.
pub struct Calendar {
    cron: croner::Cron,
    zone: TimeZone,
    by: Option<String>,
}

impl Calendar {
    /// Checks a timetable. `zone` is the one that it names.
    pub fn new(Timetable { cron, by, .. }: &Timetable, zone: TimeZone) -> Result<Self, Invalid> {
        let bad = |cause: &dyn std::fmt::Display| {
            let cause = cause.to_string();
            let cause = cause.trim_end_matches('.');
            invalid!("--cron {cron:?}: {cause}; write five fields, such as \"0 1 * * *\"")
        };
        if cron.len() > limits::NAME_BYTES {
            return Err(invalid!("--cron is too long; shorten it"));
        }
        let pattern = cron.parse().map_err(|error| bad(&error))?;
        let calendar = Self { cron: pattern, zone, by: by.clone() };
        if calendar.after(Timestamp(0)) == Timestamp::NEVER {
            return Err(bad(&"it names no day that exists"));
        }
        // A deadline must follow its run, however late that is. A fixed date does not.
        if by.is_some() && calendar.deadline(FAR_AHEAD) <= Some(FAR_AHEAD) {
            return Err(invalid!("--by takes a time of day such as 06:00, or a span such as +5h"));
        }
        Ok(calendar)
    }

    /// The first run after `time`. One in an hour that the clocks skip comes an hour later, and one
    /// in an hour that they repeat comes the first time only.
    pub fn after(&self, time: Timestamp) -> Timestamp {
        // Just after the clocks go forward, a run that this has put off may still be to come.
        let lately = time.before(LONGEST_CLOCK_CHANGE);
        let offset = self.zone.to_offset(time.into()).min(self.zone.to_offset(lately.into()));
        let from = offset.to_datetime(time.into());
        let runs = self.cron.iter_after(from).map_while(|local| self.zone.to_timestamp(local).ok());
        runs.map(Timestamp::from).find(|&run| run > time).unwrap_or(Timestamp::NEVER)
    }

    /// The deadline of the run that is due at `run`, if runs have one.
    pub fn deadline(&self, run: Timestamp) -> Option<Timestamp> {
        parse_time(self.by.as_ref()?, run, &self.zone).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calendar(cron: &str, by: &str) -> Result<Calendar, Invalid> {
        let timetable =
            Timetable { cron: cron.to_owned(), by: Some(by.to_owned()), ..Default::default() };
        Calendar::new(&timetable, TimeZone::get("Europe/Berlin").unwrap())
    }

    #[test]
    fn a_skipped_or_repeated_hour_has_one_run() {
        let nightly = calendar("30 2 * * *", "06:00").unwrap();
        for (from, run, deadline) in [
            ("2027-03-27T12:00", "2027-03-28T01:30", "2027-03-28T04:00"),
            ("2027-03-28T01:10", "2027-03-28T01:30", "2027-03-28T04:00"),
            ("2027-03-28T01:30", "2027-03-29T00:30", "2027-03-29T04:00"),
            ("2027-10-30T12:00", "2027-10-31T00:30", "2027-10-31T05:00"),
            ("2027-10-31T00:30", "2027-11-01T01:30", "2027-11-01T05:00"),
            ("2027-10-31T01:10", "2027-11-01T01:30", "2027-11-01T05:00"),
        ] {
            let utc = |text: &str| {
                Timestamp::from(format!("{text}Z").parse::<jiff::Timestamp>().unwrap())
            };
            assert_eq!(nightly.after(utc(from)), utc(run), "{from}");
            assert_eq!(nightly.deadline(utc(run)), Some(utc(deadline)), "{from}");
        }
    }

    #[test]
    fn what_cannot_recur_is_refused() {
        for (cron, by) in [
            ("0 1 * *", "+1h"),
            ("0 25 * * *", "+1h"),
            ("0 0 30 2 *", "+1h"),
            ("0 1 * * *", "2027-01-01 06:00"),
            ("0 1 * * *", "soon"),
        ] {
            assert!(calendar(cron, by).is_err(), "{cron} by {by}");
        }
    }
}
