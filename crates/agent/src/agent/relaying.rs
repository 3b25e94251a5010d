//! What passes between the manager and the keeper while they are connected.

use anyhow::{Context, ensure};
use rota_model::ProcessId;
use rota_protocol::agent::{Exit, FromAgent, Launch, Order, ScriptResult, ToAgent};
use rota_protocol::{Document, Failure, Reader};
use tokio::time::Instant;

use super::state::{Agent, Connection, Parting};
use crate::keeper_link::{FromKeeper, ToKeeper};
use crate::node_scripts::Passage;
use crate::stay::Due;

/// Heartbeats without an echo before the agent dials again.
const SILENT_BEATS: u32 = 3;

impl Agent {
    pub(super) async fn relay(
        &mut self,
        mut connection: Connection,
        manager: &mut Reader,
        keeper: &mut Reader,
    ) -> anyhow::Result<Parting> {
        if let Some(stay) = &mut self.stay {
            stay.hand_over_held(&connection.answerer.logs, &connection.manager);
        }
        self.go_on_leaving(&mut connection);
        loop {
            self.release_passages(&mut connection);
            tokio::select! {
                result = self.health.news() => self.report_script(&result, &connection),
                Some(result) = async { Some(self.prolog_epilog.as_mut()?.next_result().await) } => {
                    if result.failure.is_some() {
                        self.report_script(&result, &connection);
                    }
                }
                Some(due) = async { Some(self.stay.as_mut()?.next().await) } => {
                    if due == Due::GiveUp || !self.settings.hears_leaving {
                        return Ok(Parting::Left);
                    }
                    self.go_on_leaving(&mut connection);
                }
                message = manager.receive() => match message.context("lost the manager")? {
                    ToAgent::Left => return Ok(Parting::Left),
                    message => self.hear_manager(message, &mut connection)?,
                },
                message = keeper.receive() => {
                    self.hear_keeper(message.context("lost the keeper")?, &connection);
                }
                launch = connection.snapshots.next_ready() => {
                    connection.keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch))));
                }
                _ = connection.beats.tick() => {
                    if connection.is_keeper_outdated && self.jobs.is_empty() {
                        return Ok(Parting::KeeperIsOutdated);
                    }
                    connection.silent_beats += 1;
                    ensure!(connection.silent_beats <= SILENT_BEATS, "the manager is silent");
                    connection.manager.send(FromAgent::Beat);
                    self.expire_files();
                    connection.answerer.tunnels.close_idle();
                    if let Some(gauge) = &connection.answerer.gauge {
                        gauge.sample(&connection.keeper);
                    }
                }
            }
        }
    }

    /// Tells the manager and the tasks how far leaving has come, if it has begun.
    fn go_on_leaving(&mut self, connection: &mut Connection) {
        let Some(stay) = &self.stay else { return };
        if let Some(reason) = stay.reason().filter(|_| self.settings.hears_leaving) {
            connection.manager.send(FromAgent::Leaving(reason.to_owned()));
        }
        if let Some(cause) = stay.stop_cause() {
            for process in self.jobs.keys().copied().collect::<Vec<_>>() {
                self.pass_on(Order::Stop(process, cause), connection);
            }
        }
    }

    fn report_exit(&self, process: ProcessId, exit: Document<Exit>, connection: &Connection) {
        match self.stay.as_ref().filter(|_| self.settings.hears_leaving) {
            Some(stay) => {
                stay.hand_over(process, &exit, &connection.answerer.logs, &connection.manager)
            }
            None => connection.manager.send(FromAgent::Exited(process, exit)),
        }
    }

    fn hear_manager(
        &mut self,
        message: ToAgent,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        connection.silent_beats = 0;
        match message {
            ToAgent::Refused(failure) => return Err(failure),
            ToAgent::Beat | ToAgent::Left => {}
            ToAgent::Order(order) => self.pass_on(order, connection),
            ToAgent::Chunk(chunk) => connection.snapshots.receive(chunk),
            ToAgent::Query(id, query) => {
                tokio::spawn(connection.answerer.clone().answer(id, query));
            }
            ToAgent::Settings(settings) => {
                let old_heartbeat = self.settings.heartbeat;
                self.adopt(settings.read()?);
                if self.settings.heartbeat != old_heartbeat {
                    connection.beats = self.beats();
                }
                self.next_expiry = Instant::now();
                connection.keeper.send(ToKeeper::Update(self.greeting()));
            }
        }
        // Anything but a refusal shows that the manager has taken the node's report.
        self.dialling_since = None;
        if let Some(stay) = &mut self.stay {
            stay.set_alone(false);
        }
        if let Some(on_join) = self.options.on_join.take() {
            on_join();
        }
        Ok(())
    }

    /// Gives an order to the keeper, unless it is a launch that must wait for its prolog or snapshot.
    fn pass_on(&mut self, order: Order, connection: &mut Connection) {
        match &order {
            Order::Launch(document) => {
                let mut launch: Launch = match document.read() {
                    Ok(launch) => launch,
                    Err(failure) => return tracing::error!(%failure, "cannot read a launch"),
                };
                if let Some(stay) = &mut self.stay {
                    if let Some(exit) = stay.refusal() {
                        return connection
                            .manager
                            .send(FromAgent::Exited(launch.tag.process, exit));
                    }
                    stay.note_launch(&launch.tag);
                }
                self.jobs.insert(launch.tag.process, launch.tag.job);
                self.gauge.watch(&launch.tag);
                self.worlds.enter(&mut launch, self.settings.cluster);
                if let Some(prolog_epilog) = &mut self.prolog_epilog {
                    return prolog_epilog.launch(launch);
                }
                if launch.snapshot.is_some() || launch.tag.mpi.is_some() {
                    return connection.launch(launch);
                }
            }
            Order::Stop(process, cause) => {
                if let Some(prolog_epilog) = &mut self.prolog_epilog {
                    prolog_epilog.stop(*process, *cause);
                }
                if let Some(launch) = connection.snapshots.withdraw(*process) {
                    connection.keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch))));
                }
            }
            Order::Forget(processes) => {
                for process in processes {
                    self.jobs.remove(process);
                    self.worlds.leave(*process);
                    self.gauge.forget(*process);
                }
                if let Some(stay) = &mut self.stay {
                    stay.forget(processes);
                }
            }
            Order::Retime(document) => {
                if let Ok(retime) = document.read() {
                    connection.snapshots.retime(&retime);
                }
            }
            Order::Signal(..) | Order::Input(_) => {}
        }
        connection.keeper.send(ToKeeper::Order(order));
    }

    fn hear_keeper(&mut self, message: FromKeeper, connection: &Connection) {
        match message {
            FromKeeper::Exited(process, exit) => {
                let exit = self.gauge.complete(process, exit);
                match &mut self.prolog_epilog {
                    Some(prolog_epilog) => prolog_epilog.exited(process, exit),
                    None => self.report_exit(process, exit, connection),
                }
            }
            FromKeeper::Measured(measurement) => {
                self.gauge.receive(measurement.read().unwrap_or_default());
            }
            FromKeeper::Waiting(process, wait) => {
                if let Some((job, wait)) = self.jobs.get(&process).zip(wait.as_ref()) {
                    tracing::warn!(%job, "a task has not started: it is waiting {wait}");
                }
                if self.settings.hears_waits {
                    connection.manager.send(FromAgent::Waiting(process, wait));
                }
            }
            // These answer a greeting, and only `join` greets.
            FromKeeper::Offers(_) | FromKeeper::Holding(..) | FromKeeper::Fenced => {}
        }
    }

    /// Sends on the launches and exits that no longer wait for a prolog or an epilog.
    fn release_passages(&mut self, connection: &mut Connection) {
        let Some(prolog_epilog) = &mut self.prolog_epilog else { return };
        for passage in prolog_epilog.take_passages() {
            match passage {
                Passage::Launch(launch) => connection.launch(*launch),
                Passage::Exit(process, exit) => self.report_exit(process, exit, connection),
            }
        }
    }

    fn report_script(&self, result: &ScriptResult, connection: &Connection) {
        if let Some(failure) = &result.failure {
            tracing::warn!(script = ?result.script, "it failed: {failure:?}");
        }
        if self.settings.hears_scripts {
            connection.manager.send(FromAgent::Script(Document::new(result)));
        }
    }
}
