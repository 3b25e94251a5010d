//! All of a job's spec but its size and its nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use rota_model::job::{JobSpec, Mail, MailEvent, Priority};
use rota_model::{Invalid, invalid};

use super::dependencies;
use crate::options::Options;
use crate::times::{self, Tense};
use crate::units;

pub(crate) const ACCOUNT_TAG: &str = "account";
pub(crate) const COMMENT_TAG: &str = "comment";
pub(crate) const QOS_TAG: &str = "qos";

/// A `--signal` that is due from the start comes after this long, so that a handler is in place.
const EARLIEST_WARNING: Duration = Duration::from_secs(2);

pub(super) fn read(options: &Options, default_name: &str) -> Result<JobSpec, Invalid> {
    let mut spec = JobSpec {
        name: options.text("job-name").unwrap_or(default_name).to_owned(),
        priority: options.read("nice", priority)?.unwrap_or_default(),
        no_requeue: options.is_set("no-requeue"),
        hold: options.is_set("hold"),
        warning: options.read("signal", units::warning)?,
        deadline: options.read("deadline", |text| times::read(text, Tense::Future))?,
        mail: read_mail(options)?,
        ..JobSpec::default()
    };
    if let Some(reservation) = options.read("reservation", str::parse)? {
        spec.set_reservation(reservation);
    }
    for tag in [ACCOUNT_TAG, COMMENT_TAG, QOS_TAG] {
        if let Some(text) = options.text(tag) {
            spec.tags.insert(tag.into(), text.to_owned());
        }
    }
    spec.shape.time_limit = options.read("time", units::time)?.flatten();
    if let (Some(warning), Some(limit)) = (&mut spec.warning, spec.shape.time_limit) {
        warning.before = warning.before.min(limit.saturating_sub(EARLIEST_WARNING));
    }
    spec.set_begin(options.read("begin", |text| times::read(text, Tense::Future))?);
    options.read("array", |text| read_array(text, &mut spec))?;
    options.read("dependency", |text| dependencies::read(text, &mut spec))?;
    Ok(spec)
}

/// `--nice` ranks a job among its user's own. With no value, it lowers it.
pub(crate) fn priority(nice: &str) -> Result<Priority, Invalid> {
    match if nice.is_empty() { Ok(1) } else { nice.parse::<i64>() } {
        Ok(1..) => Ok(Priority::Low),
        Ok(0) => Ok(Priority::Normal),
        Ok(_) => Ok(Priority::High),
        Err(_) => Err(invalid!("{nice:?} is no whole number")),
    }
}

/// `INDEXES`, or `INDEXES%N` to run no more than N at once.
fn read_array(text: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    let (indexes, most) = text.split_once('%').unwrap_or((text, "0"));
    spec.array = Some(indexes.trim_start_matches('[').trim_end_matches(']').parse()?);
    spec.max_running = if most == "0" { None } else { Some(units::count(most)?) };
    Ok(())
}

/// As in Slurm, there is no mail without `--mail-type`.
fn read_mail(options: &Options) -> Result<Option<Box<Mail>>, Invalid> {
    let mut events = BTreeSet::new();
    let mut unsent = Vec::new();
    for kind in options.list("mail-type") {
        match kind.trim().to_uppercase().as_str() {
            "NONE" => events.clear(),
            "BEGIN" => events.extend([MailEvent::Begin]),
            "END" => events.extend([MailEvent::End]),
            "FAIL" | "TIME_LIMIT" | "INVALID_DEPEND" => events.extend([MailEvent::Fail]),
            "ALL" => events.extend([MailEvent::Begin, MailEvent::End, MailEvent::Fail]),
            _ => unsent.push(kind),
        }
    }
    if !unsent.is_empty() {
        eprintln!("rota: ignoring --mail-type={}; see docs/slurm.md", unsent.join(","));
    }
    let mut to = Vec::new();
    for address in options.items("mail-user") {
        // Scripts that are handed round often hold a placeholder here, and run all the same.
        match Mail::check_address(address.trim()) {
            Ok(()) => to.push(address.trim().to_owned()),
            Err(_) if events.is_empty() => {}
            Err(cause) => {
                eprintln!("rota: ignoring --mail-user, --mail-type; {cause}");
                return Ok(None);
            }
        }
    }
    Ok((!events.is_empty()).then(|| Box::new(Mail { to, on: events, ..Mail::default() })))
}
