//! Where each of a routed job's inputs goes, and what follows from every one: store, then act.

use rota_lifecycle::job::{Message, Request};
use rota_lifecycle::records::Write;
use rota_model::Timestamp;
use rota_model::view::{JobView, Reason};

use super::errands::ContentsRead;
use super::messages::{Effect, Input, Outlook, RoutedWrite};
use super::state::{RoutedJob, Unsaved};

impl RoutedJob {
    /// Takes one input, and appends to `effects` what the driver must do, in order.
    pub fn handle(&mut self, outlook: &Outlook, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Committed => return self.follow_up(outlook, effects),
            Input::Message(Message::Request(request)) if self.job.has_ended() => {
                return effects.push(Effect::Answer(request.answer_ended(self.job.id)));
            }
            _ if self.job.has_ended() => return,
            Input::Tick => {}
            Input::Message(Message::Request(Request::Amend(amendment, reply))) => {
                return self.begin_amending(outlook.wall, amendment, reply, effects);
            }
            Input::Message(message) => self.hear(outlook.wall, message, effects),
            Input::Order(order) => self.obey(order),
            Input::PartChanged(key) => {
                if let Some(tracker) = self.trackers.get_mut(&key) {
                    tracker.is_stale = true;
                }
            }
            Input::Synced(key, report) => self.take_report(outlook, key, report),
            Input::ContentsRead(ContentsRead::Read(contents)) => self.contents = Some(contents),
            Input::ContentsRead(ContentsRead::Lost(cause)) => {
                self.job.progress.fail(Reason::LaunchFailed, cause);
            }
            // The next tick tries again.
            Input::ContentsRead(ContentsRead::Unavailable) => return,
            Input::PartsChanged(amendment, outcome, reply) => {
                if outcome.is_ok() {
                    self.amend(*amendment, outlook.wall);
                }
                self.unsaved.answers.push(reply.with(outcome));
            }
        }
        self.advance(outlook, effects);
    }

    fn hear(&mut self, now: Timestamp, message: Message, effects: &mut Vec<Effect>) {
        match message {
            Message::Request(Request::Control { task, action, reply }) => {
                self.control(now, task, action, reply, effects);
            }
            // Steps go straight to the member, so a live job has no more to say than one that has ended.
            Message::Request(request) => {
                effects.push(Effect::Answer(request.answer_ended(self.job.id)));
            }
            Message::ParentEnded(parent, state) => {
                self.parents.parent_ended(parent, state, &mut self.job.progress);
            }
            Message::ParentNews(news) => self.hear_of_parent(&news),
            Message::Listed(read) if self.awaits_list => {
                self.awaits_list = false;
                self.take_list(read, now);
            }
            // A router has no nodes.
            Message::Listed(_)
            | Message::Exited(..)
            | Message::Waiting(..)
            | Message::Recovered(_) => {}
        }
    }

    /// Does whatever the job's state now calls for, and stores that.
    fn advance(&mut self, outlook: &Outlook, effects: &mut Vec<Effect>) {
        let now = outlook.wall;
        if self.job.progress.has_reached_max_fails(&self.job.record) {
            self.job.progress.cancelling = true;
        }
        self.parents.pass_time(now);
        if !self.awaits_list && self.job.is_due_for_its_list(&self.parents) {
            self.awaits_list = true;
            effects.push(Effect::ReadList);
        }
        self.give_up_lost(outlook);
        self.check_deadline(now);
        self.end_if_done(now);

        let writes = self.take_writes();
        if writes.is_empty() {
            self.follow_up(outlook, effects);
        } else {
            effects.push(Effect::Commit(writes));
        }
    }

    /// Puts the job at risk if no member has it and its deadline is too near. Once a member has it,
    /// that member watches the deadline.
    fn check_deadline(&mut self, now: Timestamp) {
        let spec = &self.job.record.spec;
        let Some((deadline, limit)) = spec.deadline.zip(spec.shape.time_limit) else { return };
        if deadline < now + limit && self.tasks_to_assign() > 0 && self.trackers.is_empty() {
            self.put_at_risk("no member has it, and too little time is left".to_owned());
        }
    }

    /// Ends the job once no member has any of it, and there is no more to hand out.
    fn end_if_done(&mut self, now: Timestamp) {
        let can_never_start = self.gate.as_ref().is_some_and(|gate| gate.is_shut_for_good());
        if self.spread.parts.is_empty() && (self.job.has_nothing_to_start() || can_never_start) {
            if let Some(gate) = &self.gate {
                gate.note_end(&self.job.record, &mut self.job.progress);
            }
            self.running.clear();
            self.job.end(&self.parents, now);
        }
    }

    /// Takes all that must be stored before anything more is sent or shown.
    fn take_writes(&mut self) -> Vec<RoutedWrite> {
        let boundary = self.unstarted.boundary();
        let first_open = self.open.keys().next().copied().unwrap_or(boundary);
        let progress = &mut self.job.progress;
        progress.ended_below = first_open.min(boundary).min(progress.mark);
        if self.last.progress != *progress {
            self.last.progress.clone_from(progress);
            self.write(Write::Progress(self.job.id, self.job.progress.clone()));
        }
        if self.job.has_ended() {
            self.unsaved.writes.push(RoutedWrite::Spread(None));
        } else if self.last.spread != self.spread {
            self.last.spread.clone_from(&self.spread);
            self.unsaved.writes.push(RoutedWrite::Spread(Some(self.spread.clone())));
        }
        std::mem::take(&mut self.unsaved.writes)
    }

    /// Shows, answers and sends what has been stored.
    fn follow_up(&mut self, outlook: &Outlook, effects: &mut Vec<Effect>) {
        let Unsaved { task_views, answers, for_members, .. } = std::mem::take(&mut self.unsaved);
        let view = self.view();
        if self.last.view.as_ref() != Some(&view) || !task_views.is_empty() {
            self.last.view = Some(view.clone());
            effects.push(Effect::Publish(Box::new(view), task_views));
        }
        effects.extend(answers.into_iter().map(Effect::Answer));
        effects.extend(for_members.into_iter().map(|(member, news)| Effect::Member(member, news)));
        if self.job.has_ended() {
            return effects.push(Effect::Dispatcher(None));
        }
        let standing = self.standing();
        if self.last.standing.as_ref() != Some(&standing) {
            self.last.standing = Some(standing.clone());
            effects.push(Effect::Dispatcher(Some(Box::new(standing))));
        }
        self.sync_parts(outlook.now, effects);
    }

    fn view(&self) -> JobView {
        let mut view = self.job.view(self.running.len() as u64);
        if self.job.has_ended() {
            return view;
        }
        let own_reason = if !self.running.is_empty() {
            None
        } else if !self.spread.parts.is_empty() {
            self.waiting_reason
        } else if self.tasks_to_assign() == 0 && self.gate.is_some() {
            Some(Reason::Dependency)
        } else {
            self.waiting_reason.or(Some(Reason::Resources))
        };
        view.reason = self.job.blocked_by(&self.parents).or(own_reason);
        view.estimated_start = self.parents.known_end().filter(|_| !self.job.progress.held);
        view
    }
}
