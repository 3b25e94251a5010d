//! For the actors that tell users of their jobs, and the one that counts what those have used.

use rota_lifecycle::notices::CommandState;
use rota_model::job::{Command, Mail};
use rota_model::reservation::ReservationView;
use rota_model::schedule::ScheduleView;
use rota_model::usage::Reading;
use rota_model::view::JobView;
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::calls::UsageRow;
use rota_protocol::handshake::Caller;
use serde::Serialize;

use crate::actor_messages;
use crate::request::{Outcome, Reply};

/// What the NotifierActor can be told.
pub(crate) enum ToNotifier {
    /// The reply comes once the command's job is stored, or has been refused.
    Event(Box<Notification>, Option<Reply<()>>),
    /// How a job that runs one of this user's commands stands.
    Command(Name, JobId, CommandState),
    /// How a job that reads one of this user's lists stands.
    ListReader(Name, JobId, CommandState),
}

/// An event for a user's `--notify` command. As JSON, this is what the command reads.
#[derive(Serialize)]
pub(crate) struct Notification {
    pub(crate) event: &'static str,
    pub(crate) message: Option<String>,
    #[serde(flatten)]
    pub(crate) subject: Subject,
    #[serde(skip)]
    pub(crate) owner: Caller,
    /// The pool that the command runs in, or with none, the owner's usual one.
    #[serde(skip)]
    pub(crate) pool: Option<Name>,
    /// The command to run. It is unset for a job, whose command is read from its records.
    #[serde(skip)]
    pub(crate) hook: Option<Command>,
}

/// What an event is about.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Subject {
    Job(Box<JobView>),
    /// With its history up to the change that is reported.
    Reservation(Box<ReservationView>),
    Schedule(Box<ScheduleView>),
}

/// For the MailerActor: a job that asks for mail has started or ended. It may have heard that before.
pub(crate) struct ToMailer {
    pub(crate) job: Box<JobView>,
    pub(crate) mail: Box<Mail>,
}

/// What the UsageActor can be told or asked.
pub(crate) enum ToUsage {
    /// These jobs expire. Their tasks' records may be deleted once it has answered.
    Archive(Vec<JobId>, Reply<()>),
    /// A framework's session has ended, so its meter has its last reading.
    SessionEnded,
    /// From a meter that is not the scheduler's.
    Record(Reading),
    /// For the rows of each period between the edges, of which there must be two or more, in order.
    Sum { edges: Vec<Timestamp>, may_be_old: bool, reply: Outcome<Vec<Vec<UsageRow>>> },
}

actor_messages!(ToNotifier, ToMailer, ToUsage);
