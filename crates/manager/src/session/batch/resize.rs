//! `--retry-mem`: a task that ran out of memory needs a larger grant than its job's other tasks.
//! The job asks for one size at a time, that of the task which is to start next.

use actix::prelude::*;
use rota_model::view::{JobKind, State};

use super::Session;
use crate::cluster::ask;
use crate::scheduler::{SessionChange, ToScheduler};

/// Tasks of one larger size that are asked for at once.
const AT_ONCE: usize = 64;

impl Session {
    /// `None` is the job's own size.
    pub(super) fn memory_of(&self, position: u32) -> Option<u64> {
        self.driver.backlog.open.get(&position)?.memory_mib
    }

    /// The most turns that the present size is good for.
    pub(super) fn turns_of_this_size(&self) -> u64 {
        let ready = self.driver.backlog.ready.iter().take(AT_ONCE);
        let alike = ready.take_while(|&&it| self.memory_of(it) == self.driver.memory_mib);
        self.driver.memory_mib.map_or(u64::MAX, |_| alike.count() as u64)
    }

    /// Says whether the task needs another size than the grants in hand, which are then given up.
    pub(super) fn resize_for(&mut self, position: u32, ctx: &mut Context<Self>) -> bool {
        let wanted = self.job.record.spec.retry_mem.and_then(|_| self.memory_of(position));
        if std::mem::replace(&mut self.driver.memory_mib, wanted) == wanted {
            return false;
        }
        self.job
            .tell_scheduler(SessionChange::Retain(self.driver.grants.keys().copied().collect()));
        self.driver.granted.clear();
        (self.driver.asked, self.driver.resizes) = (0, self.driver.resizes + 1);
        let Some(memory_mib) = wanted else { return true };

        let (owner, mut spec) = (self.job.record.owner(), Box::new(self.job.record.spec.clone()));
        (spec.shape.resources.amount.memory_mib, spec.wait_for_node) = (memory_mib, false);
        let admitted = ask(&self.job.cluster.scheduler, |reply| {
            ToScheduler::Admit(owner, JobKind::Batch, spec, reply)
        });
        ctx.spawn(admitted.into_actor(self).map(move |admitted, session, ctx| {
            if let Ok(Err(refusal)) = admitted {
                session.fail_all_of_size(memory_mib, &refusal.message);
                session.advance(ctx);
            }
        }));
        true
    }

    fn fail_all_of_size(&mut self, memory_mib: u64, refusal: &str) {
        let ready = self.driver.backlog.ready.iter().copied();
        for position in
            ready.filter(|&it| self.memory_of(it) == Some(memory_mib)).collect::<Vec<_>>()
        {
            let Some(mut record) = self.driver.backlog.strike(position) else { continue };
            let view = &mut record.view;
            let message = format!(
                "{}; it cannot have more: {refusal}",
                view.message.take().unwrap_or_default()
            );
            self.job.progress.note_failure(
                &self.job.record,
                position,
                (view.reason, view.exit_code),
                Some(&message),
            );
            (view.state, view.message) = (State::Failed, Some(message));
            self.settle(position, record);
        }
    }
}
