//! What users do during a run.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::Gang;
use rota_model::job::JobSpec;
use rota_model::reservation::{ReservationRequest, ReservationState, ReservationView, Stage};
use rota_model::units::Milli;
use rota_model::view::State;
use rota_model::{Amount, JobId};
use rota_protocol::Failure;
use rota_protocol::calls::{
    Action, CancelReservation, Control, GetReservation, ListJobs, ListReservations, Reserve, Retry,
    StartStep, WaitForStep,
};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::framework::ScriptedFramework;
use super::ledger::{Ledger, Work};
use crate::Serve;
use crate::tests::harness::{ADMIN, Harness, array, cancel, command, submission};

/// How long a caller waits for an answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// The script of a task that ends only if it is cancelled.
const ENDLESS: &str = "1000000";

/// Submits work and changes it, and notes in the ledger what it was told.
pub(super) struct Users {
    harness: Rc<Harness>,
    rng: Rng,
    is_destructive: bool,
    ledger: Ledger,
    frameworks: Vec<JoinHandle<JobId>>,
    /// The last number given to a step, or to a job's name.
    serial: u32,
}

impl Users {
    pub(super) fn new(harness: Rc<Harness>, rng: Rng, is_destructive: bool) -> Self {
        let ledger = Ledger::new(is_destructive);
        Self { harness, rng, is_destructive, ledger, frameworks: Vec::new(), serial: 0 }
    }

    pub(super) async fn act(&mut self) {
        match self.rng.u8(..10) {
            0 => self.ledger.observe(&self.harness).await,
            1 => self.start_framework(),
            2 => self.submit_and_leave().await,
            _ => self.act_under_a_fault().await,
        }
    }

    /// Does something that may well go unanswered.
    pub(super) async fn act_under_a_fault(&mut self) {
        let job = self.ledger.pick_job(&mut self.rng);
        match (self.rng.u8(..12), job) {
            (0, Some(job)) => self.cancel(job, None).await,
            (1, Some(job)) => {
                let task = self.rng.u32(..3);
                self.cancel(job, Some(task)).await;
            }
            (2..4, Some(job)) => self.retry(job).await,
            (4..6, Some(job)) => self.start_step(job).await,
            (6, _) => self.reserve().await,
            _ => self.submit().await,
        }
    }

    /// Waits for everything to end, and checks how it did.
    pub(super) async fn finish(&mut self) {
        for job in self.ledger.endless_jobs_to_cancel(&self.harness).await {
            self.harness.call(cancel(job)).await;
            self.ledger.cancelled(job, None, true);
        }
        for framework in self.frameworks.drain(..) {
            self.harness.until(async || framework.is_finished()).await;
            let job = framework.await.unwrap();
            assert_eq!(self.harness.ended(job).await.state, State::Succeeded, "framework {job}");
        }
        self.ledger.check_the_end(&self.harness).await;
    }

    /// `None` if no answer came in time.
    async fn call<C: Serve>(&self, call: C) -> Option<Result<C::Reply, Failure>> {
        timeout(PATIENCE, self.harness.call_as(ADMIN, call)).await.ok()
    }

    fn pool(&mut self) -> &'static str {
        if self.is_destructive && self.rng.bool() { "a" } else { "b" }
    }

    fn draw_job(&mut self) -> (String, JobSpec, Work) {
        self.serial += 1;
        let mut spec = array(self.rng.u32(1..12));
        spec.name = self.serial.to_string();
        spec.pool = Some(self.pool().into());
        spec.max_running = (self.rng.u8(..4) == 0).then_some(2);
        if self.rng.u8(..5) == 0 {
            spec.after_any.extend(self.ledger.pick_job(&mut self.rng));
        }
        let seconds = self.rng.f64() * 2.0;
        let mut script = format!("{seconds}");
        let mut work = Work::Succeeds;
        match self.rng.u8(..10) {
            0 => spec.no_requeue = true,
            1 => {
                spec.retries = 1;
                script = format!("{seconds} 1 0");
            }
            2 => {
                spec.shape.resources.amount.memory_mib = 300;
                spec.retry_mem = Some(Milli(2500));
                spec.retries = 1;
                script = format!("{seconds} 137 0");
            }
            3 => {
                spec.array = None;
                spec.gang = Some(Gang { size: 3, per_node: None });
            }
            4 => {
                spec.gang = Some(Gang { size: 2, per_node: None });
                spec.leader_only = true;
            }
            5 => {
                script = format!("{seconds} 1 0");
                work = Work::FailsOnce;
            }
            6 => {
                spec = JobSpec { name: spec.name, pool: spec.pool, ..array(2) };
                spec.shape.resources.amount.cpu_milli = 100;
                script = ENDLESS.to_owned();
                work = Work::Endless;
            }
            7 if self.is_destructive => {
                spec = JobSpec { name: spec.name, pool: spec.pool, ..array(2) };
                self.give_a_deadline(&mut spec);
            }
            _ => {}
        }
        (script, spec, work)
    }

    fn give_a_deadline(&mut self, spec: &mut JobSpec) {
        spec.shape.time_limit = Some(Duration::from_secs(3));
        spec.deadline = Some(self.harness.now() + Duration::from_secs(self.rng.u64(10..40)));
    }

    async fn submit(&mut self) {
        let (script, spec, work) = self.draw_job();
        // Nobody would know to cancel an endless job whose answer was lost.
        let spec = JobSpec { hold: work == Work::Endless, ..spec };
        let Some(Ok(job)) = self.call(submission(&script, spec.clone())).await else { return };
        self.ledger.submitted(job, spec, work);
        if work == Work::Endless {
            self.call(Control { action: Action::Release, ..cancel(job) }).await;
        }
    }

    /// A submission with a deadline stores two things, and must store both if its caller goes away.
    async fn submit_and_leave(&mut self) {
        self.serial += 1;
        let name = self.serial.to_string();
        let mut spec = JobSpec { name: name.clone(), pool: Some("b".into()), ..JobSpec::default() };
        if self.is_destructive {
            self.give_a_deadline(&mut spec);
        }
        self.harness.call_and_leave(submission("0.5", spec), self.rng.u8(..30)).await;
        // Long enough for the store to be tried again, if it has just been full.
        sleep(Duration::from_millis(500)).await;

        let jobs = self.harness.call(ListJobs { limit: usize::MAX, ..ListJobs::default() }).await;
        let all = ListReservations { after: None, limit: usize::MAX, all: true };
        let is_booked = self.harness.call(all).await.iter().any(|view| view.name == name);
        let is_stored = jobs.iter().any(|job| job.name == name);
        assert_eq!(
            is_stored,
            is_booked || !self.is_destructive,
            "submission {name} was left half done"
        );
    }

    async fn cancel(&mut self, job: JobId, task: Option<u32>) {
        let outcome = self.call(Control { task, ..cancel(job) }).await;
        self.ledger.cancelled(job, task, outcome == Some(Ok(())));
    }

    /// Half of the time, a cancel follows while the retry is still under way.
    async fn retry(&mut self, job: JobId) {
        let memory_mib = self.rng.bool().then_some(200);
        let retry = Retry { job, memory_mib, time_limit: None };
        self.ledger.may_be_retried(job);
        if self.rng.bool() {
            self.call(retry).await;
        } else {
            self.harness.call_and_leave(retry, self.rng.u8(..12)).await;
            self.cancel(job, None).await;
        }
    }

    /// The start is sent twice, as a client does whose answer was lost.
    async fn start_step(&mut self, job: JobId) {
        self.serial += 1;
        let task = self.rng.u32(..2);
        let step = self.serial;
        let script = if self.rng.bool() { ENDLESS } else { "0.3" };
        let start =
            StartStep { job, task, member: self.rng.u32(..2), step, command: command(script) };
        self.harness.call_and_leave(start.clone(), self.rng.u8(..12)).await;
        if self.call(start).await == Some(Ok(())) {
            let wait = WaitForStep { job, task, step, timeout: PATIENCE / 2 };
            assert!(
                self.call(wait).await.is_some(),
                "the wait for step {step} outlasted its timeout"
            );
        }
    }

    async fn reserve(&mut self) {
        if let Some(id) = self.ledger.pick_reservation(&mut self.rng).filter(|_| self.rng.bool()) {
            let is_cancelled =
                |view: ReservationView| view.state == Some(ReservationState::Cancelled);
            // A cancel of one that is over is acknowledged too, and changes nothing.
            if self.call(CancelReservation { id }).await == Some(Ok(()))
                && let Some(Ok((view, _))) = self.call(GetReservation { id }).await
                && is_cancelled(view)
            {
                self.ledger.reservation_cancelled(id);
            }
            return;
        }
        let duration = Duration::from_secs(self.rng.u64(1..5));
        let stage = Stage { container: Amount::cpus(1), count: 2, gang: 1, duration };
        let request = ReservationRequest {
            deadline: self.harness.now() + Duration::from_secs(self.rng.u64(5..60)),
            stages: vec![stage],
            ..ReservationRequest::default()
        };
        if let Some(Ok(view)) = self.call(Reserve { request, ..Reserve::default() }).await
            && let Some(id) = view.id
        {
            self.ledger.reserved(id);
        }
    }

    fn start_framework(&mut self) {
        let pool = self.pool();
        let framework = ScriptedFramework::new(self.harness.network.clone(), self.rng.fork(), pool);
        self.frameworks.push(tokio::task::spawn_local(framework.run()));
    }
}
