//! A framework that comes back after every fault, until its work is done.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use rota_model::JobId;
use rota_model::ask::{Ask, AskId};
use rota_model::job::JobSpec;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document};
use tokio::time::sleep;
use uuid::Uuid;

use crate::tests::harness::{ADMIN, command};
use crate::tests::scripted_node::Network;
use crate::{FrameworkLink, Manager};

/// Commands that each piece of work runs, one after the other, on one grant.
const STEPS: u32 = 2;
const TIME_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct ScriptedFramework {
    network: Rc<Network>,
    rng: Rng,
    pool: &'static str,
    handle: Uuid,
    job: Option<JobId>,
    /// The pieces of work that are not done, each under its present ask.
    work: BTreeMap<AskId, Piece>,
    next_ask: AskId,
}

#[derive(Clone, Copy)]
struct Piece {
    /// It keeps a grant with a time limit and runs nothing, so it is done once that is taken back.
    overstays: bool,
    /// The step that it is at, once it has a grant.
    step: Option<u32>,
}

impl ScriptedFramework {
    pub(super) fn new(network: Rc<Network>, mut rng: Rng, pool: &'static str) -> Self {
        let pieces = rng.u64(1..5);
        let work = (0..pieces)
            .map(|ask| (ask, Piece { overstays: rng.u8(..4) == 0, step: None }))
            .collect();
        Self { network, rng, pool, handle: Uuid::new_v4(), job: None, work, next_ask: pieces }
    }

    /// Gives the id of its session, once it has been told that this has ended.
    pub(super) async fn run(mut self) -> JobId {
        let network = self.network.clone();
        loop {
            let manager = network.manager.borrow().clone();
            if let Some(manager) = manager {
                let has_ended = tokio::select! {
                    biased;
                    () = network.crashed.notified() => false,
                    has_ended = self.converse(&manager) => has_ended,
                };
                if has_ended {
                    return self.job.expect("it has been attached");
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Says whether the session has ended.
    async fn converse(&mut self, manager: &Manager) -> bool {
        let granted = self.work.iter().filter(|(_, piece)| piece.step.is_some());
        let attach = Attach {
            handle: self.handle,
            start: self
                .job
                .is_none()
                .then(|| Start { pool: Some(self.pool.into()), ..Start::default() }),
            holding: granted.map(|(&ask, _)| ask).collect(),
        };
        let (link, mut pushes) =
            match manager.frameworks().attach(&manager.caller(ADMIN.into()), attach).await {
                Ok(attached) => attached,
                Err(failure) => {
                    let has_ended = failure.code == Code::InvalidHandle;
                    assert!(!has_ended || self.work.is_empty(), "session {:?} was lost", self.job);
                    return has_ended;
                }
            };
        let mut beats = tokio::time::interval(Duration::from_secs(2));
        loop {
            tokio::select! {
                biased;
                message = pushes.recv() => match message {
                    Some(ToFramework::Closed(failure)) => {
                        assert_eq!(failure, None, "session {:?}", self.job);
                        return true;
                    }
                    Some(message) => self.hear(&link, message),
                    None => return false,
                },
                _ = beats.tick() => link.deliver(FromFramework::Beat),
            }
            // Now and then its own connection breaks.
            if self.rng.u8(..40) == 0 {
                return false;
            }
        }
    }

    fn hear(&mut self, link: &FrameworkLink, message: ToFramework) {
        match message {
            ToFramework::Attached { job, kept, .. } => {
                assert_eq!(*self.job.get_or_insert(job), job, "one handle has two sessions");
                for (ask, piece) in self.work.clone() {
                    match piece.step {
                        Some(_) if kept.contains(&ask) => self.launch(link, ask),
                        _ => self.ask_afresh(link, ask),
                    }
                }
            }
            ToFramework::Granted(grants) => {
                for grant in grants {
                    let piece = self.work.get_mut(&grant.ask).expect("it was asked for");
                    assert_eq!(piece.step.replace(0), None, "ask {} was granted twice", grant.ask);
                    self.launch(link, grant.ask);
                }
            }
            ToFramework::Revoked(revoked) => {
                for (ask, _) in revoked {
                    match self.work.get(&ask) {
                        Some(piece) if piece.overstays => drop(self.work.remove(&ask)),
                        Some(_) => self.ask_afresh(link, ask),
                        None => {}
                    }
                }
            }
            ToFramework::Exited { ask, step, exit } => {
                // Exits are told again at each attach.
                if self.work.get(&ask).is_some_and(|piece| piece.step == Some(step)) {
                    self.step_exited(link, ask, step, exit.read().unwrap().succeeded());
                }
            }
            ToFramework::Rejected(asks, failure) => panic!("{asks:?} were rejected: {failure}"),
            ToFramework::Beat | ToFramework::Closed(_) => return,
        }
        if self.work.is_empty() {
            link.deliver(FromFramework::End { succeeded: true });
        }
    }

    fn step_exited(&mut self, link: &FrameworkLink, ask: AskId, step: u32, has_succeeded: bool) {
        if has_succeeded && step + 1 < STEPS {
            self.work.insert(ask, Piece { overstays: false, step: Some(step + 1) });
            return self.launch(link, ask);
        }
        link.deliver(FromFramework::Release(vec![ask]));
        if has_succeeded {
            self.work.remove(&ask);
        } else {
            self.ask_afresh(link, ask);
        }
    }

    /// Each ask has an id of its own, so that a process which starts twice can be told from a rerun.
    fn ask_afresh(&mut self, link: &FrameworkLink, old: AskId) {
        let piece = Piece { step: None, ..self.work.remove(&old).expect("it is not done") };
        self.next_ask += 1;
        self.work.insert(self.next_ask, piece);
        let mut shape = JobSpec::default().shape;
        shape.time_limit = piece.overstays.then_some(TIME_LIMIT);
        let ask = Ask { id: self.next_ask, shape: 0, preferred: 0, places: Default::default() };
        link.deliver(FromFramework::Ask {
            shapes: Document::new(&vec![shape]),
            places: Vec::new(),
            asks: vec![ask],
        });
    }

    fn launch(&mut self, link: &FrameworkLink, ask: AskId) {
        if let Piece { overstays: false, step: Some(step) } = self.work[&ask] {
            let command = Document::new(&command(&self.rng.f64().to_string()));
            link.deliver(FromFramework::Launch { ask, step, command });
        }
    }
}
