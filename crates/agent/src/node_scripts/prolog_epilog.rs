//! Running the prologs and epilogs that the gate calls for.
//!
//! A file for each allocation notes that its epilog is owed, so that the next agent runs it if this
//! one dies first.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rota_model::{Name, ProcessId};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Held, Launch, NodeScript, ScriptResult, StopCause};
use tokio::task::JoinSet;

use super::gate::{Action, AllocationId, Gate, Passage};
use super::script::{self, NodeScripts, Variables};

/// The folder, in the agent's, of the files for epilogs that are owed.
const OWED_FOLDER: &str = "epilogs";

/// Stands between the manager and the keeper on a node that has a prolog or an epilog.
///
/// After any other call, its owner passes on what [`Self::take_passages`] gives.
pub(crate) struct PrologEpilog {
    scripts: NodeScripts,
    node: Name,
    gpu_ids: Vec<String>,
    folder: PathBuf,
    gate: Gate,
    /// What the epilog of each allocation will be told.
    variables: BTreeMap<AllocationId, Variables>,
    running: JoinSet<(AllocationId, ScriptResult)>,
}

impl PrologEpilog {
    /// `None` if the node has neither script.
    pub(crate) fn new(
        scripts: &NodeScripts,
        agent_folder: &Path,
        node: &Name,
        gpu_ids: &[String],
    ) -> io::Result<Option<Self>> {
        if scripts.prolog.is_none() && scripts.epilog.is_none() {
            return Ok(None);
        }
        let folder = agent_folder.join(OWED_FOLDER);
        fs::create_dir_all(&folder)?;
        let mut variables = BTreeMap::new();
        for file in fs::read_dir(&folder)? {
            let path = file?.path();
            let note = Document::<(AllocationId, Variables)>::from_bytes(fs::read(&path)?.into());
            match note.read() {
                Ok((id, owed)) => {
                    variables.insert(id, owed);
                }
                // The agent died as it wrote the file, which is before the prolog began.
                Err(_) => fs::remove_file(path)?,
            }
        }
        Ok(Some(Self {
            scripts: scripts.clone(),
            node: node.clone(),
            gpu_ids: gpu_ids.to_vec(),
            folder,
            gate: Gate::new(variables.keys().copied()),
            variables,
            running: JoinSet::new(),
        }))
    }

    pub(crate) fn launch(&mut self, launch: Launch) {
        self.gate.launch(launch);
    }

    pub(crate) fn stop(&mut self, process: ProcessId, cause: StopCause) {
        self.gate.stop(process, cause);
    }

    pub(crate) fn exited(&mut self, process: ProcessId, exit: Document<Exit>) {
        self.gate.exited(process, exit);
    }

    /// Takes what the keeper holds, and makes it what the manager should be told.
    pub(crate) fn rejoin(&mut self, held: &mut [Held]) {
        self.gate.rejoin(held);
    }

    /// Waits for a prolog or an epilog to end. Safe to cancel.
    pub(crate) async fn next_result(&mut self) -> ScriptResult {
        let Some(ended) = self.running.join_next().await else {
            return std::future::pending().await;
        };
        let (id, result) = ended.expect("a script's task is never aborted");
        if result.script == NodeScript::Prolog {
            let explain = |failure| format!("on node {}, the prolog failed: {failure}", self.node);
            self.gate.prolog_ended(id, result.failure.as_ref().map(explain));
        } else {
            // It is not there if it could not be written.
            _ = fs::remove_file(self.owed_file(id));
            self.gate.epilog_ended(id);
        }
        result
    }

    /// Starts the scripts that are due, and gives the launches and exits that need not wait.
    pub(crate) fn take_passages(&mut self) -> Vec<Passage> {
        let mut passages = Vec::new();
        for action in std::mem::take(&mut self.gate.actions) {
            match action {
                Action::Pass(passage) => passages.push(passage),
                Action::RunProlog(id, launch) => {
                    let variables = self.variables_for(id, &launch);
                    let owed = Document::new(&(id, variables.clone()));
                    if let Err(error) = fs::write(self.owed_file(id), owed.0) {
                        tracing::warn!(%error, "cannot note that an epilog is owed");
                    }
                    self.variables.insert(id, variables.clone());
                    self.start(id, NodeScript::Prolog, self.scripts.prolog.clone(), variables);
                }
                Action::RunEpilog(id) => {
                    let variables = self.variables.remove(&id).expect("its prolog has begun");
                    self.start(id, NodeScript::Epilog, self.scripts.epilog.clone(), variables);
                }
            }
        }
        passages
    }

    /// A script that the node does not have succeeds at once.
    fn start(
        &mut self,
        id: AllocationId,
        script: NodeScript,
        program: Option<PathBuf>,
        variables: Variables,
    ) {
        let time_limit = self.scripts.time_limit;
        self.running.spawn(async move {
            let failure = match program {
                Some(program) => script::run(&program, variables, time_limit).await.err(),
                None => None,
            };
            (id, ScriptResult { script, failure })
        });
    }

    /// None of the job's own variables is among them, since the scripts may run as root.
    fn variables_for(&self, id: AllocationId, launch: &Launch) -> Variables {
        let is_granted =
            |&(place, _): &(usize, &String)| launch.gpus().allocation >> place & 1 == 1;
        let gpus = self.gpu_ids.iter().enumerate().filter(is_granted);
        let gpus: Vec<&str> = gpus.map(|(_, gpu)| gpu.as_str()).collect();
        let variables = [
            ("ROTA_NODE", self.node.to_string()),
            ("ROTA_USER", launch.user.to_string()),
            ("ROTA_JOB_ID", id.job.to_string()),
            ("ROTA_TASK_ID", id.ask.unwrap_or(id.task.into()).to_string()),
            ("ROTA_ATTEMPT", id.attempt.to_string()),
            ("CUDA_VISIBLE_DEVICES", gpus.join(",")),
        ];
        variables.map(|(name, value)| (name.to_owned(), value)).into()
    }

    fn owed_file(&self, AllocationId { job, task, attempt, ask }: AllocationId) -> PathBuf {
        self.folder.join(format!("{job}.{}.{attempt}", ask.unwrap_or(task.into())))
    }
}
