//! A batch job's session: it asks for a grant for each task, and launches the task on it.

mod control;
mod dispatch;
mod journal;
mod recovery;
mod resize;
mod results;
mod steps;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use actix::prelude::*;
use rota_model::view::{JobView, Reason};
use rota_model::{GrantId, Name};
use rota_scheduler::Request;

use super::attempt::Attempt;
use super::launch::Payload;
use super::{Backlog, Job, Notice, SessionActor};
use crate::scheduler::{Placement, SessionChange};
use journal::Journal;
pub(crate) use steps::StepRequest;

/// A task that starts within this of its last chance is on time.
const LAUNCH_TIME: std::time::Duration = std::time::Duration::from_secs(1);

type Session = SessionActor<Batch>;

struct Batch {
    backlog: Backlog,
    /// Its parents have not all ended.
    blocked: bool,
    /// Turns that the scheduler owes it. A turn is one grant, or one gang's.
    asked: u64,
    /// Turns that wait for the payload to be read, or for the mark to be stored.
    granted: VecDeque<Vec<Placement>>,
    /// The size that it asks for, if that is not the job's own.
    memory_mib: Option<u64>,
    /// Changes of that which the scheduler has not confirmed. Grants meanwhile are of an old size.
    resizes: u32,
    payload: Loading,
    /// The part of `progress.mark` that has reached the store.
    stored_mark: u32,
    /// By the position of the task, or of a gang's first.
    attempts: BTreeMap<u32, Attempt>,
    /// The attempt and the rank that run on each grant, and the grant that answers each ask.
    ranks: HashMap<GrantId, (u32, u32)>,
    grants: HashMap<u64, GrantId>,
    /// The attempt that each running step belongs to.
    steps: BTreeMap<rota_model::ProcessId, u32>,
    /// Nodes that it has blamed for a failed launch. It blames each only once.
    blamed: Vec<Name>,
    journal: Journal,
}

enum Loading {
    NotYet,
    Underway,
    Done(Box<Payload>),
}

pub(crate) fn start(job: Job, backlog: Backlog, blocked: bool) -> Recipient<Notice> {
    let driver = Batch {
        backlog,
        blocked,
        asked: 0,
        granted: VecDeque::new(),
        memory_mib: None,
        resizes: 0,
        payload: Loading::NotYet,
        stored_mark: job.progress.mark,
        attempts: BTreeMap::new(),
        ranks: HashMap::new(),
        grants: HashMap::new(),
        steps: BTreeMap::new(),
        blamed: Vec::new(),
        journal: Journal::new(&job.progress),
    };
    let address = Session::create(|ctx| {
        let mut session = Session { job, driver };
        session.job.open(ctx.address().recipient());
        session.job.publish(session.view(), Vec::new());
        session.advance(ctx);
        session.watch_deadline(ctx);
        session
    });
    address.recipient()
}

impl Handler<Notice> for Session {
    type Result = ();

    fn handle(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        match notice {
            Notice::Control(task, action, reply) => self.control(task, action, reply),
            // What is left in the mailbox of a job that has ended no longer matters.
            _ if self.job.progress.state.is_finished() => {}
            Notice::Granted(placements) => self.take_grants(&placements),
            Notice::Revoked(revoked) => self.revoked(&revoked),
            Notice::Step(task, request) => _ = self.serve_step(task, request, ctx),
            Notice::Exited(process, exit) if process.step > 0 => {
                _ = self.step_exited(process, *exit)
            }
            Notice::Exited(process, exit) => self.exited(process, *exit),
            Notice::Found { node, held, reply } => {
                if self.take_over(node, &held) {
                    reply.send(ctx.address().recipient());
                }
            }
            Notice::Recovered(losses) => self.recovered(&losses),
            Notice::ParentsDone => {
                self.driver.blocked = false;
                self.job.tell_scheduler(SessionChange::Unblocked);
                self.driver.journal.touch();
            }
            Notice::ParentFailed(parent) => {
                self.job.progress.fail_for_parent(parent);
                self.cancel_all();
            }
            Notice::Retained(_) => self.driver.resizes -= 1,
            Notice::Rejected(..) | Notice::Framework(_) | Notice::PartChanged(_) => {}
        }
        self.advance(ctx);
    }
}

impl Session {
    /// Does whatever the job's state now calls for.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        if !self.job.progress.state.is_finished() {
            self.finish_if_done();
            self.dispatch(ctx);
            if let Some(next) = self.driver.backlog.peek(self.total()) {
                self.resize_for(next, ctx);
            }
            self.adjust_demand();
        }
        self.flush_when_due(ctx);
    }

    fn watch_deadline(&self, ctx: &mut Context<Self>) {
        let spec = &self.job.record.spec;
        let Some(deadline) = spec.deadline else { return };
        let last_start = deadline.before(spec.shape.time_limit.unwrap_or_default());
        ctx.run_later(
            last_start.since(self.job.cluster.clock.wall()) + LAUNCH_TIME,
            |session, ctx| {
                if session.driver.backlog.startable(session.total()) > 0
                    && !session.job.progress.cancelling
                {
                    session.put_at_risk(
                        "a task has not started, and its time limit now runs past the deadline",
                    );
                    session.advance(ctx);
                }
            },
        );
    }

    fn adjust_demand(&mut self) {
        let startable = self.driver.backlog.startable(self.total()) / self.tasks_per_turn();
        let startable = startable.min(self.turns_of_this_size());
        let wanted = if self.may_start() {
            startable.saturating_sub(self.driver.granted.len() as u64)
        } else {
            0
        };
        if wanted > self.driver.asked {
            self.job.tell_scheduler(SessionChange::Want(
                self.request(self.driver.memory_mib),
                wanted - self.driver.asked,
            ));
            self.driver.asked = wanted;
        } else if wanted == 0 && std::mem::take(&mut self.driver.asked) > 0 {
            self.job.tell_scheduler(SessionChange::Withdraw);
        }
    }

    /// Made afresh each time, since a waiting job should keep as little as it can.
    fn request(&self, memory_mib: Option<u64>) -> Box<Request> {
        let spec = &self.job.record.spec;
        let (prefer, exclude) = (spec.prefer.clone(), spec.exclude.clone());
        let mut request = Request { shape: spec.shape.clone(), gang: spec.gang, prefer, exclude };
        let amount = &mut request.shape.resources.amount;
        amount.memory_mib = memory_mib.unwrap_or(amount.memory_mib);
        self.job.restrict(&mut request.shape);
        Box::new(request)
    }

    fn may_start(&self) -> bool {
        let progress = &self.job.progress;
        // Tasks that have not been found yet may be running, and would count against the limit.
        let uncounted =
            self.job.record.spec.max_running.is_some() && !self.driver.backlog.unknown.is_empty();
        !(progress.held
            || progress.cancelling
            || progress.state.is_finished()
            || self.driver.blocked
            || uncounted)
    }

    fn total(&self) -> u32 {
        self.job.record.tasks.count()
    }

    fn grants_per_turn(&self) -> usize {
        self.job.record.spec.gang.map_or(1, |gang| gang.size as usize)
    }

    fn tasks_per_turn(&self) -> u64 {
        if self.job.record.spec.leader_only { 1 } else { self.grants_per_turn() as u64 }
    }

    /// The tasks that run together with the one at `position`.
    fn turn_of(&self, position: u32) -> Range<u32> {
        if self.tasks_per_turn() > 1 { 0..self.total() } else { position..position + 1 }
    }

    fn view(&self) -> JobView {
        let mut view = self.job.view(self.driver.attempts.len() as u64 * self.tasks_per_turn());
        if !view.state.is_finished() {
            view.reason = match () {
                () if self.job.progress.held => Some(Reason::Held),
                () if self.driver.blocked => Some(Reason::Dependency),
                () if view.tasks.running == 0 && !self.driver.backlog.unknown.is_empty() => {
                    Some(Reason::SafeMode)
                }
                () => None,
            };
        }
        view
    }

    fn release(&self, placements: impl IntoIterator<Item = impl std::borrow::Borrow<Placement>>) {
        let asks = placements.into_iter().map(|placement| placement.borrow().ask).collect();
        self.job.tell_scheduler(SessionChange::Release(asks));
    }
}
