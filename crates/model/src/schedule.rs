//! A pipeline that runs by the calendar.

use std::time::Duration;

use croner::parser::CronParser;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::enum_text::named_as_in_json;
use crate::units::parse_time;
use crate::view::{ResourcesView, State};
use crate::{Invalid, JobId, Name, ReservationId, ScheduleId, Timestamp, invalid, limits};

/// The furthest that any zone's clocks go forward for the summer.
const LONGEST_CLOCK_CHANGE: Duration = Duration::from_secs(2 * 60 * 60);
/// A time in the year 2527, which is later than any date that a user would write.
const FAR_AHEAD: Timestamp = Timestamp(1 << 44);

/// How many fields a pattern has without seconds, and the places of some of them.
const FIELDS: usize = 5;
const MINUTE: usize = 0;
const HOUR: usize = 1;
const DAY: usize = 2;
const WEEKDAY: usize = 4;

/// When a schedule runs, as its user wrote it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Missed {
    /// The latest such run starts late.
    #[default]
    Run,
    Skip,
}

/// What becomes of a run whose time comes before the last has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Overlap {
    #[default]
    Skip,
    Wait,
    Allow,
}

/// What happened when one of a schedule's times came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduledRun {
    pub due_at: Timestamp,
    pub outcome: RunOutcome,
    pub jobs: Vec<JobId>,
    pub message: Option<String>,
    /// It came from `rota schedule run`, and not from the calendar.
    pub by_hand: bool,
    /// The worst state among its jobs. It is worked out only for what is shown.
    pub state: Option<State>,
}

/// What `rota schedule show` says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduleDetails {
    #[serde(flatten)]
    pub view: ScheduleView,
    pub next_runs: Vec<Timestamp>,
    /// Parents first.
    pub jobs: Vec<ScheduledJob>,
}

/// One job of a schedule's pipeline. Only its owner and admins get its command, folder and list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ScheduledJob {
    pub name: String,
    pub waits_for: Vec<String>,
    pub request: ResourcesView,
    pub time_limit_s: Option<f64>,
    pub command: Option<Vec<String>>,
    pub folder: Option<String>,
    /// The file that each run reads its tasks from.
    pub list: Option<String>,
}

/// A timetable that has been checked, and gives the times of runs.
pub struct Calendar {
    cron: croner::Cron,
    /// It fires every so often, and not at a time of day. So it takes no notice of the clocks' changes.
    is_rhythm: bool,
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
        let fields: Vec<&str> = cron.split_whitespace().collect();
        let after_seconds = &fields[usize::from(fields.len() > FIELDS)..];
        let is_starred =
            |field: usize| after_seconds.get(field).is_some_and(|text| text.starts_with('*'));
        // In cron, a day and a weekday are alternatives only if neither starts with a star.
        let parser = CronParser::builder().dom_and_dow(is_starred(DAY) || is_starred(WEEKDAY));
        let cron = parser.build().parse(cron).map_err(|error| bad(&error))?;
        let is_rhythm = is_starred(MINUTE) || is_starred(HOUR) || fires_often(&cron);
        let calendar = Self { cron, is_rhythm, zone, by: by.clone() };
        if calendar.after(Timestamp(0)) == Timestamp::NEVER {
            return Err(bad(&"it names no day that exists"));
        }
        // A deadline must follow its run, however late that is. A fixed date does not.
        if by.is_some() && calendar.deadline(FAR_AHEAD) <= Some(FAR_AHEAD) {
            return Err(invalid!("--by takes a time of day such as 06:00, or a span such as +5h"));
        }
        Ok(calendar)
    }

    /// The first run after `time`.
    pub fn after(&self, time: Timestamp) -> Timestamp {
        if self.is_rhythm {
            self.next_beat(time).unwrap_or(Timestamp::NEVER)
        } else {
            self.next_time_of_day(time)
        }
    }

    /// `first`, and every run after it.
    pub fn runs_from(&self, first: Option<Timestamp>) -> impl Iterator<Item = Timestamp> {
        let runs = std::iter::successors(first, |&run| Some(self.after(run)));
        runs.take_while(|&run| run != Timestamp::NEVER)
    }

    /// The first moment at which the clock shows a time that the pattern names.
    fn next_beat(&self, time: Timestamp) -> Option<Timestamp> {
        let mut from = jiff::Timestamp::from(time);
        let mut offset = self.zone.to_offset(from);
        let mut changes = self.zone.following(from);
        loop {
            let local = self.cron.iter_after(offset.to_datetime(from)).next()?;
            let run = offset.to_timestamp(local).ok()?;
            let Some(change) = changes.next().filter(|change| change.timestamp() <= run) else {
                return Some(run.into());
            };
            from = change.timestamp() - Duration::from_secs(1);
            offset = change.offset();
        }
    }

    /// A run in an hour that the clocks skip comes an hour later, and one in an hour that they
    /// repeat comes the first time only.
    fn next_time_of_day(&self, time: Timestamp) -> Timestamp {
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

/// Whether a pattern names every hour, or more than two minutes.
fn fires_often(cron: &croner::Cron) -> bool {
    let minutes = (0..60).filter(|&minute| cron.pattern.minute_match(minute).unwrap_or(false));
    minutes.count() > 2 || (0..24).all(|hour| cron.pattern.hour_match(hour).unwrap_or(false))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calendar(cron: &str, by: &str) -> Result<Calendar, Invalid> {
        let timetable =
            Timetable { cron: cron.to_owned(), by: Some(by.to_owned()), ..Default::default() };
        Calendar::new(&timetable, TimeZone::get("Europe/Berlin").unwrap())
    }

    fn utc(text: &str) -> Timestamp {
        Timestamp::from(format!("{text}Z").parse::<jiff::Timestamp>().unwrap())
    }

    #[test]
    fn a_rhythm_keeps_its_pace_through_both_changes_of_the_clocks() {
        let often = calendar("*/5 * * * *", "+1m").unwrap();
        for evening in ["2027-03-27T22:00", "2027-10-30T22:00"] {
            let runs: Vec<_> = often.runs_from(Some(utc(evening))).take(100).collect();
            assert!(
                runs.windows(2).all(|pair| pair[1].since(pair[0]).as_secs() == 300),
                "{evening}"
            );
        }
    }

    #[test]
    fn a_day_or_a_weekday_with_a_star_must_match_too() {
        for (cron, next) in [
            ("0 1 */2 * 1", "2027-01-11T00:00"),
            ("0 1 1-7 * */7", "2027-01-03T00:00"),
            ("0 1 13 * 1", "2026-12-28T00:00"),
        ] {
            assert_eq!(
                calendar(cron, "+1h").unwrap().after(utc("2026-12-26T12:00")),
                utc(next),
                "{cron}"
            );
        }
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
