//! One line of a listing, and what Slurm would say of it.

use std::path::Path;
use std::rc::Rc;

use nix::unistd::{Group, User};
use rota_client::{JobView, Reason, State, TaskView};
use rota_model::job::{Command, Priority};
use rota_model::step::StepView;
use rota_model::{JobId, Name, TaskSet, Timestamp};

use crate::cluster::DEFAULT_QOS;
use crate::job::{ACCOUNT_TAG, COMMENT_TAG, MEMBERS_TAG, NODES_TAG, QOS_TAG};
use crate::settings::Settings;
use crate::units::{MILLI_PER_UNIT, SIGNAL_EXIT_BASE};
use crate::{format, pattern};

const HIGHEST_SIGNAL: i32 = 64;

/// A job, one member of an array, all of its members that wait, or one step.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) job: Rc<JobView>,
    /// The first of the row's tasks.
    pub(crate) task: TaskView,
    /// In an array, the indexes of the row's tasks.
    pub(crate) indexes: Option<TaskSet>,
    /// The own id of the array's member that it is.
    pub(crate) member_id: Option<JobId>,
    /// Its raw id is written as `12_3`, and not as the member's own id.
    pub(crate) shows_index_as_raw_id: bool,
    pub(crate) part: Part,
    /// What the job was submitted with, if that was asked for and the caller may see it.
    pub(crate) command: Option<Rc<Command>>,
    /// The unit to write sizes in.
    pub(crate) unit: Option<char>,
}

/// Which part of a task a row is about.
#[derive(Clone)]
pub(crate) enum Part {
    Allocation,
    /// The script. Where there are steps, only its CPU time can be told from theirs.
    Batch {
        steps_cpu_s: Option<f64>,
    },
    Step(Box<StepView>),
}

/// Slurm's two names for a state.
pub(crate) struct StateNames {
    pub(crate) long: &'static str,
    pub(crate) short: &'static str,
}

/// How it is named.
impl Row {
    /// `12`, `12_3` or `12_[4-9]`, and then any step.
    pub(crate) fn id(&self) -> String {
        let job = self.job.id;
        let step = self.step_suffix();
        match &self.indexes {
            None => format!("{job}{step}"),
            Some(indexes) if indexes.count() == 1 => format!("{job}_{indexes}{step}"),
            Some(indexes) => format!("{job}_[{indexes}]"),
        }
    }

    /// The id that its script sees as `SLURM_JOB_ID`, if that is its alone.
    pub(crate) fn raw_id(&self) -> String {
        match self.member_id {
            _ if self.shows_index_as_raw_id => self.id(),
            Some(id) => format!("{id}{}", self.step_suffix()),
            None if self.job.has_task_ids => self.job.id.to_string(),
            None => self.id(),
        }
    }

    fn step_suffix(&self) -> String {
        match &self.part {
            Part::Allocation => String::new(),
            Part::Batch { .. } => ".batch".to_owned(),
            Part::Step(step) => format!(".{}", step.number),
        }
    }

    pub(crate) fn name(&self) -> String {
        match &self.part {
            Part::Allocation => self.job.name.clone(),
            Part::Batch { .. } => "batch".to_owned(),
            Part::Step(step) => step.name.clone(),
        }
    }

    pub(crate) fn account(&self) -> Option<String> {
        self.job.tags.get(ACCOUNT_TAG).cloned()
    }

    pub(crate) fn comment(&self) -> Option<String> {
        self.job.tags.get(COMMENT_TAG).cloned()
    }

    pub(crate) fn qos(&self) -> String {
        self.job.tags.get(QOS_TAG).map_or(DEFAULT_QOS, String::as_str).to_owned()
    }

    /// Its user's number and group, if this machine knows the user.
    pub(crate) fn owner(&self) -> Option<(u32, Group)> {
        let user = User::from_name(&self.job.user).ok()??;
        Some((user.uid.as_raw(), Group::from_gid(user.gid).ok()??))
    }

    /// Slurm's priorities are numbers, of which the highest goes first, and 0 is a hold.
    pub(crate) fn priority(&self) -> u8 {
        if self.job.reason == Some(Reason::Held) { 0 } else { self.job.priority as u8 + 1 }
    }

    pub(crate) fn nice(&self) -> i16 {
        100 * (Priority::Normal as i16 - self.job.priority as i16)
    }

    /// `text` for the row of a whole allocation, and nothing for that of a step.
    pub(crate) fn of_allocation(&self, text: impl ToString) -> String {
        if matches!(self.part, Part::Allocation) { text.to_string() } else { String::new() }
    }
}

/// How it stands.
impl Row {
    pub(crate) fn is_pending(&self) -> bool {
        self.task.state == State::Pending
    }

    pub(crate) fn state(&self) -> StateNames {
        let (state, reason) = match &self.part {
            Part::Step(step) => (step.state, step.reason),
            _ => (self.task.state, self.task.reason.or(self.job.reason)),
        };
        let is_allocation = matches!(self.part, Part::Allocation);
        let (long, short) = match (state, reason) {
            (State::Pending, _) => ("PENDING", "PD"),
            (State::Running, _) => ("RUNNING", "R"),
            (State::Succeeded, _) => ("COMPLETED", "CD"),
            (State::Failed, Some(Reason::OutOfMemory)) => ("OUT_OF_MEMORY", "OOM"),
            (State::Failed, Some(Reason::TimeLimit)) if is_allocation => ("TIMEOUT", "TO"),
            (State::Failed, Some(Reason::NodeLost)) if is_allocation => ("NODE_FAIL", "NF"),
            (State::Failed, Some(Reason::Preempted)) if is_allocation => ("PREEMPTED", "PR"),
            (State::Cancelled, _)
            | (State::Failed, Some(Reason::TimeLimit | Reason::NodeLost | Reason::Preempted)) => {
                ("CANCELLED", "CA")
            }
            (State::Failed, _) => ("FAILED", "F"),
        };
        StateNames { long, short }
    }

    /// Whether it is in one of these states, each by its long name or its short one.
    pub(crate) fn is_in(&self, states: &[&str]) -> bool {
        let StateNames { long, short } = self.state();
        let matches = |wanted: &&str| {
            ["all", long, short].iter().any(|name| name.eq_ignore_ascii_case(wanted))
        };
        states.iter().any(matches)
    }

    /// Slurm's name for why it waits, or why it failed.
    pub(crate) fn reason(&self) -> &'static str {
        let reason = match self.task.state {
            State::Pending => self.job.reason,
            State::Failed => self.task.reason.or(self.job.reason),
            State::Cancelled => {
                self.job.reason.filter(|&reason| reason == Reason::DependencyFailed)
            }
            State::Running | State::Succeeded => None,
        };
        match reason {
            None => "None",
            Some(Reason::Resources) => "Resources",
            Some(Reason::Dependency) if self.job.estimated_start.is_some() => "BeginTime",
            Some(Reason::Dependency) => "Dependency",
            Some(Reason::DependencyFailed) => "DependencyNeverSatisfied",
            Some(Reason::Held) => "JobHeldUser",
            Some(Reason::MaxRunning) => "JobArrayTaskLimit",
            Some(Reason::PoolLimit) => "QOSResourceLimit",
            Some(Reason::Reservation) => "Reservation",
            Some(Reason::NoNodeFits) => "ReqNodeNotAvail",
            Some(Reason::ExitCode) => "NonZeroExitCode",
            Some(Reason::Signal | Reason::LaunchFailed) => "JobLaunchFailure",
            Some(Reason::TimeLimit) => "TimeLimit",
            Some(Reason::OutOfMemory) => "OutOfMemory",
            Some(Reason::NodeLost) => "NodeDown",
            Some(_) if self.is_pending() => "Priority",
            Some(_) => "SystemFailure",
        }
    }

    /// Its exit code and the signal that ended it, of which one is 0.
    pub(crate) fn exit_status(&self) -> (i32, i32) {
        let (code, is_signal) = match &self.part {
            Part::Step(step) => (step.exit_code, step.signalled),
            _ if self.is_pending() => (None, false),
            _ => (self.task.exit_code, self.task.reason != Some(Reason::ExitCode)),
        };
        let code = code.unwrap_or(0);
        match code - SIGNAL_EXIT_BASE {
            signal @ 1..=HIGHEST_SIGNAL if is_signal => (0, signal),
            _ => (code, 0),
        }
    }

    pub(crate) fn exit_code(&self) -> String {
        let (code, signal) = self.exit_status();
        format!("{code}:{signal}")
    }

    pub(crate) fn restarts(&self) -> u32 {
        self.task.attempt.saturating_sub(u32::from(!self.is_pending()))
    }
}

/// Its times.
impl Row {
    pub(crate) fn submitted_at(&self) -> Option<Timestamp> {
        match self.part {
            Part::Allocation => Some(self.job.submitted_at),
            _ => self.started_at(),
        }
    }

    /// When it started. A task that waits to run again still describes its last attempt, which does
    /// not count.
    pub(crate) fn started_at(&self) -> Option<Timestamp> {
        match &self.part {
            Part::Step(step) => step.started_at,
            _ => self.task.started_at.filter(|_| !self.is_pending()),
        }
    }

    pub(crate) fn expected_start(&self) -> Option<Timestamp> {
        if self.is_pending() { self.job.estimated_start } else { self.started_at() }
    }

    pub(crate) fn ended_at(&self) -> Option<Timestamp> {
        match &self.part {
            Part::Step(step) => step.finished_at,
            _ if self.task.state.is_finished() => self.task.finished_at.or(self.job.finished_at),
            _ => None,
        }
    }

    /// When it ended, or else when its time limit will end it.
    pub(crate) fn expected_end(&self) -> Option<Timestamp> {
        let at_limit = self.expected_start().zip(self.time_limit_s());
        self.ended_at()
            .or(at_limit.map(|(start, limit)| start + std::time::Duration::from_secs(limit as u64)))
    }

    pub(crate) fn elapsed_s(&self) -> f64 {
        let until = self.ended_at().unwrap_or_else(format::now);
        self.started_at().map_or(0.0, |start| until.since(start).as_secs_f64())
    }

    pub(crate) fn waited_s(&self) -> f64 {
        let until = self.started_at().or(self.ended_at()).unwrap_or_else(format::now);
        until.since(self.job.submitted_at).as_secs_f64()
    }

    pub(crate) fn time_limit_s(&self) -> Option<f64> {
        let of_attempt = self.task.time_limit_s.filter(|_| self.task.state.is_finished());
        of_attempt.or(self.job.time_limit_s)
    }
}

/// What it holds and uses.
impl Row {
    pub(crate) fn nodes(&self) -> Vec<Name> {
        match &self.part {
            _ if self.started_at().is_none() => Vec::new(),
            Part::Step(step) => step.nodes.clone(),
            Part::Allocation if !self.task.nodes.is_empty() => self.task.nodes.clone(),
            _ => self.task.node.iter().cloned().collect(),
        }
    }

    /// How many nodes it has, or until it starts, how many it has asked for.
    pub(crate) fn node_count(&self) -> u64 {
        match self.nodes().len() {
            0 => self.count_in(NODES_TAG),
            count => count as u64,
        }
    }

    pub(crate) fn cpus(&self) -> u64 {
        match &self.part {
            Part::Step(step) => step.cpus.0.div_ceil(MILLI_PER_UNIT),
            _ => self.members() * self.job.request.cpus.0.div_ceil(MILLI_PER_UNIT),
        }
    }

    pub(crate) fn gpus(&self) -> u64 {
        self.members() * self.job.request.gpus.0.div_ceil(MILLI_PER_UNIT)
    }

    pub(crate) fn memory_mib(&self) -> u64 {
        self.members() * self.job.request.memory_mib
    }

    /// How many of Slurm's tasks it has. An allocation counts as one unless its `command` was fetched.
    pub(crate) fn task_count(&self) -> u32 {
        match &self.part {
            Part::Allocation => self.settings().map_or(1, |settings| settings.layout.tasks),
            Part::Batch { .. } => 1,
            Part::Step(step) => step.ranks,
        }
    }

    /// `cpu=4,mem=2G,node=1`.
    pub(crate) fn resources(&self) -> String {
        let mut items = vec![format!("cpu={}", self.cpus())];
        items.extend((self.gpus() > 0).then(|| format!("gres/gpu={}", self.gpus())));
        items.extend(
            (self.memory_mib() > 0).then(|| format!("mem={}", self.size(self.memory_mib()))),
        );
        items.push(format!("node={}", self.node_count()));
        items.join(",")
    }

    pub(crate) fn cpu_s(&self) -> f64 {
        let of_task = self.task.cpu_s.filter(|_| !self.is_pending()).unwrap_or(0.0);
        match &self.part {
            Part::Allocation => of_task,
            Part::Batch { steps_cpu_s } => (of_task - steps_cpu_s.unwrap_or(0.0)).max(0.0),
            Part::Step(step) => step.cpu_s.unwrap_or(0.0),
        }
    }

    pub(crate) fn max_rss_mib(&self) -> Option<u64> {
        match &self.part {
            Part::Step(step) => step.max_rss_mib,
            Part::Batch { steps_cpu_s: Some(_) } => None,
            _ => self.task.max_rss_mib.filter(|_| !self.is_pending()),
        }
    }

    pub(crate) fn size(&self, mib: u64) -> String {
        format::size(mib, self.unit)
    }

    /// How many members of the job's gang it covers. The script has those on its node, which are
    /// taken to be an even share.
    fn members(&self) -> u64 {
        let members = self.count_in(MEMBERS_TAG);
        match self.part {
            Part::Allocation => members,
            _ => members.div_ceil(self.task.nodes.len().max(1) as u64),
        }
    }

    /// The number in a tag, or else 1. Anyone can set a tag, so it is capped at a gang's largest size.
    fn count_in(&self, tag: &str) -> u64 {
        let count = self.job.tags.get(tag).and_then(|count| count.parse::<u32>().ok());
        count.unwrap_or(1).min(rota_model::limits::GANG_SIZE).into()
    }
}

/// What only its `command` knows.
impl Row {
    pub(crate) fn settings(&self) -> Option<Settings> {
        Settings::within(&self.command.as_ref()?.env)
    }

    /// The value that it was submitted with.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let variables = self.command.as_ref()?.env.iter();
        let (_, value) = variables.filter(|(found, _)| *found == name.as_bytes()).last()?;
        Some(String::from_utf8_lossy(value).into_owned())
    }

    pub(crate) fn folder(&self) -> Option<String> {
        Some(self.command.as_ref()?.cwd.to_string())
    }

    /// The script's path and its arguments.
    pub(crate) fn command_line(&self) -> Option<String> {
        let command = self.command.as_ref()?;
        let mut words: Vec<_> = command.argv.iter().map(ToString::to_string).collect();
        if let (Some(script), Some(settings)) = (words.first_mut(), self.settings()) {
            if ["wrap", "sbatch"].contains(&script.as_str()) {
                return None;
            }
            *script = Path::new(&settings.submit_dir).join(&script).display().to_string();
        }
        Some(words.join(" "))
    }

    /// The path of the file whose pattern `choose` picks.
    pub(crate) fn file(&self, choose: fn(&Settings) -> Option<&String>) -> Option<String> {
        let settings = self.settings()?;
        let script = pattern::Writer {
            job: self.job.id,
            task: self.task.index,
            user: &self.job.user,
            node: self.task.node.as_deref().unwrap_or("%N"),
            rank: None,
        };
        let name = script.expand(choose(&settings)?, &settings);
        Some(Path::new(&self.folder()?).join(name).display().to_string())
    }
}
