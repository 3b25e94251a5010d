//! The inputs and effects of a routed job.

use rota_lifecycle::job::{Amendment, Message};
use rota_lifecycle::records::Write;
use rota_lifecycle::{Answer, Outcome};
use rota_model::view::{JobView, TaskView};
use rota_model::{JobId, Moment, Name, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::Control;
use uuid::Uuid;

use super::errands::{ContentsRead, PartReport, PartSync, PartsChange};
use super::records::{Orphan, Spread};
use crate::dispatch::{Order, Standing};

/// What a routed job is told of its surroundings at each step.
#[derive(Clone, Copy)]
pub struct Outlook<'a> {
    pub now: Moment,
    pub wall: Timestamp,
    /// Whether a member has been given up, or is not known at all.
    pub is_lost: &'a dyn Fn(&Name) -> bool,
}

/// Something that has happened to a routed job.
pub enum Input {
    /// Time has passed. It is given every half second or so, until the job has ended.
    Tick,
    Message(Message),
    Order(Order),
    /// The part with this key may have changed at its member.
    PartChanged(Uuid),
    /// Answers [`Effect::Sync`].
    Synced(Uuid, Result<Box<PartReport>, Failure>),
    /// These three answer an effect that no other input may overtake.
    Committed,
    ContentsRead(ContentsRead),
    PartsChanged(Box<Amendment>, Result<(), Failure>, Outcome<()>),
}

/// Something that a routed job's driver must do.
pub enum Effect {
    /// Store these, trying until that succeeds, and then give [`Input::Committed`] before all else.
    Commit(Vec<RoutedWrite>),
    /// Give [`Input::ContentsRead`] before all else.
    ReadContents,
    /// Have the members take a change, and give [`Input::PartsChanged`] before all else.
    ChangeParts(PartsChange, Box<Amendment>, Outcome<()>),
    /// Carry it out, and give [`Input::Synced`].
    Sync(Box<PartSync>),
    /// Make each call at its member, and answer when all have.
    PassOn(Vec<(Name, Control)>, Outcome<()>),
    Member(Name, ToMember),
    /// Tell the dispatcher how the job stands, or with `None`, that it has ended.
    Dispatcher(Option<Box<Standing>>),
    /// Show the job and these of its tasks. Every result in them has been stored.
    Publish(Box<JobView>, Vec<TaskView>),
    /// Have its `--list-at-start` read.
    ReadList,
    Answer(Answer),
}

/// A change to the router's store.
pub enum RoutedWrite {
    Record(Box<Write>),
    /// `None` deletes it.
    Spread(Option<Spread>),
    /// A part that was given up at this member.
    Orphan(Name, Orphan),
}

/// News for whoever watches a member.
pub enum ToMember {
    /// Give [`Input::PartChanged`] with this key, whenever this job of the member's changes.
    Watch(JobId, Uuid),
    /// The router needs nothing more of this job of the member's, which may now forget it.
    Release(JobId),
    /// One more orphan has been stored.
    Orphaned,
}
