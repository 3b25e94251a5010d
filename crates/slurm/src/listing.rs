//! `squeue`, `sacct` and `sinfo`.

use rota_client::{Client, Code, JobView, NodeState, NodeView, Reason, State, TaskView};
use rota_model::view::PoolView;
use rota_model::{Invalid, Name, invalid};
use rota_protocol::calls::{ListJobs, ListPools};

use crate::format::{self, duration, fill, fit};
use crate::options::{Options, command, own_arguments};
use crate::{print, units};

/// A job, one member of an array, or a run of members that all wait.
pub(crate) struct Row {
    job: std::rc::Rc<JobView>,
    task: TaskView,
    id: String,
}

/// Each letter of `squeue`'s format, the field that it shows, and its heading.
const LETTERS: &str = "i:jobid:JOBID A:jobidraw:JOBID F:arrayjobid:ARRAY_JOB_ID K:arraytaskid:ARRAY_TASK_ID j:jobname:NAME u:user:USER \
    a:account:ACCOUNT k:comment:COMMENT P:partition:PARTITION T:state:STATE t:statecompact:ST M:elapsed:TIME l:timelimit:TIME_LIMIT \
    D:nnodes:NODES C:ncpus:CPUS m:reqmem:MIN_MEMORY N:nodelist:NODELIST r:reason:REASON R:reasonlist:NODELIST(REASON) \
    V:submit:SUBMIT_TIME S:start:START_TIME e:end:END_TIME";

impl Row {
    fn state(&self) -> (&'static str, &'static str) {
        match (self.task.state, self.task.reason.or(self.job.reason)) {
            (State::Pending, _) => ("PENDING", "PD"),
            (State::Running, _) => ("RUNNING", "R"),
            (State::Succeeded, _) => ("COMPLETED", "CD"),
            (State::Cancelled, _) => ("CANCELLED", "CA"),
            (_, Some(Reason::TimeLimit)) => ("TIMEOUT", "TO"),
            (_, Some(Reason::OutOfMemory)) => ("OUT_OF_MEMORY", "OOM"),
            (_, Some(Reason::NodeLost)) => ("NODE_FAIL", "NF"),
            (_, Some(Reason::Preempted)) => ("PREEMPTED", "PR"),
            (State::Failed, _) => ("FAILED", "F"),
        }
    }

    fn is_in(&self, states: &[&str]) -> bool {
        states.iter().any(|state| {
            ["all", self.state().0, self.state().1].iter().any(|it| it.eq_ignore_ascii_case(state))
        })
    }

    fn reason(&self) -> &'static str {
        match self.job.reason.filter(|_| self.task.state == State::Pending) {
            Some(Reason::Resources) => "Resources",
            Some(Reason::Dependency) => "Dependency",
            Some(Reason::Held) => "JobHeldUser",
            Some(Reason::MaxRunning) => "JobArrayTaskLimit",
            Some(Reason::PoolLimit) => "QOSResourceLimit",
            Some(Reason::Reservation) => "Reservation",
            Some(Reason::NoNodeFits) => "ReqNodeNotAvail",
            Some(_) => "Priority",
            None => "None",
        }
    }

    /// By `sacct`'s name for it, in lower case.
    pub(crate) fn field(&self, name: &str) -> Option<String> {
        let Self { job, task, id } = self;
        let started = task.started_at.filter(|_| task.state != State::Pending);
        let elapsed = started.map_or(0.0, |start| {
            task.finished_at.unwrap_or_else(format::now).since(start).as_secs_f64()
        });
        let members =
            job.tags.get("slurm.members").and_then(|count| count.parse().ok()).unwrap_or(1_u64);
        Some(match name {
            "jobid" | "jobidraw" => id.clone(),
            "arrayjobid" => job.id.to_string(),
            "arraytaskid" => {
                id.split_once('_').map_or("N/A", |it| it.1).trim_matches(['[', ']']).to_owned()
            }
            "jobname" => job.name.clone(),
            "user" => job.user.to_string(),
            "partition" => job.pool.to_string(),
            "account" | "comment" => job.tags.get(name).cloned().unwrap_or_default(),
            "state" => self.state().0.to_owned(),
            "statecompact" => self.state().1.to_owned(),
            "reason" => self.reason().to_owned(),
            "reasonlist" if task.state == State::Pending => format!("({})", self.reason()),
            "nodelist" | "reasonlist" => {
                started.and(task.node.as_deref()).unwrap_or("None assigned").to_owned()
            }
            "exitcode" if task.reason == Some(Reason::Signal) => {
                format!("0:{}", task.exit_code.unwrap_or(128) - 128)
            }
            "exitcode" => format!("{}:0", task.exit_code.unwrap_or(0)),
            "submit" => format::time(Some(job.submitted_at)),
            "start" => format::time(started.or(job.estimated_start)),
            "end" => format::time(started.and(task.finished_at)),
            "elapsed" => duration(elapsed),
            "elapsedraw" => (elapsed as u64).to_string(),
            "totalcpu" => duration(task.cpu_s.unwrap_or(0.0)),
            "timelimit" => job.time_limit_s.map_or("UNLIMITED".to_owned(), duration),
            "nnodes" => members.to_string(),
            "ncpus" | "alloccpus" | "reqcpus" => {
                (members * job.request.cpus.0.div_ceil(1000)).to_string()
            }
            "reqmem" => format!("{}M", job.request.memory_mib),
            "maxrss" => task.max_rss_mib.map(|mib| format!("{mib}M")).unwrap_or_default(),
            _ => return None,
        })
    }
}

/// Those with these `ids`, or else all, that pass whichever filters the command has.
pub(crate) async fn jobs(
    client: &mut Client,
    options: &Options,
    ids: &[&str],
    ended_too: bool,
) -> anyhow::Result<Vec<JobView>> {
    let (users, names, pools) =
        (options.list("user"), options.list("name"), options.list("partition"));
    let mut jobs = Vec::new();
    for id in ids
        .iter()
        .map(|id| Ok(units::job_id(id)?.0))
        .collect::<Result<std::collections::BTreeSet<_>, Invalid>>()?
    {
        match client.job(id).await {
            Err(failure) if failure.code == Code::NotFound => {}
            found => jobs.push(found?),
        }
    }
    if ids.is_empty() {
        let states = if ended_too { Vec::new() } else { vec![State::Pending, State::Running] };
        let only = |values: &[&str]| {
            values.first().filter(|_| values.len() == 1).map(|&value| value.to_owned())
        };
        jobs = client
            .find_jobs(ListJobs {
                limit: usize::MAX,
                states,
                user: only(&users).map(Name::from),
                search: only(&names),
                ..ListJobs::default()
            })
            .await?;
    }
    let allows = |values: &[&str], value: &str| values.is_empty() || values.contains(&value);
    jobs.retain(|job| {
        allows(&users, &job.user)
            && allows(&names, &job.name)
            && allows(&pools, &job.pool)
            && (ended_too || !job.state.is_finished())
    });
    Ok(jobs)
}

pub(crate) async fn rows(
    client: &mut Client,
    jobs: Vec<JobView>,
    ids: &[&str],
    one_by_one: bool,
) -> anyhow::Result<Vec<Row>> {
    let (ids, mut rows) =
        (ids.iter().map(|id| units::job_id(id)).collect::<Result<Vec<_>, _>>()?, Vec::new());
    for job in jobs.into_iter().map(std::rc::Rc::new) {
        let mut tasks = client.tasks(job.id, &[]).await?;
        if job.array.is_none() {
            rows.push(Row {
                id: job.id.to_string(),
                task: tasks.pop().unwrap_or(TaskView { state: job.state, ..TaskView::default() }),
                job,
            });
            continue;
        }
        tasks.retain(|task| {
            ids.is_empty()
                || ids.contains(&(job.id, None))
                || ids.contains(&(job.id, Some(task.index)))
        });
        for run in tasks.chunk_by(|a, b| {
            !one_by_one && [a.state, b.state] == [State::Pending; 2] && a.index + 1 == b.index
        }) {
            let (first, last) = (run[0].index, run[run.len() - 1].index);
            let id = if first == last {
                format!("{}_{first}", job.id)
            } else {
                format!("{}_[{first}-{last}]", job.id)
            };
            rows.push(Row { job: job.clone(), task: run[0].clone(), id });
        }
    }
    Ok(rows)
}

pub(crate) async fn squeue() -> anyhow::Result<()> {
    let with_value = "format/o states/t user/u name/n partition/p jobs/j clusters/M";
    let options = Options::parse(
        command("squeue", with_value, "noheader/h array/r me only-job-state all/a"),
        own_arguments(),
    )?;
    let (mut client, ids, states) =
        (Client::from_env()?, options.list("jobs"), options.list("states"));
    let mut jobs = jobs(&mut client, &options, &ids, !states.is_empty()).await?;
    jobs.retain(|job| !options.is_set("me") || job.user == crate::own_user());
    let rows = rows(&mut client, jobs, &ids, options.is_set("array")).await?;

    let format = options.text("format").unwrap_or("%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R");
    let part = |letter: char, at: usize| {
        LETTERS.split_whitespace().find(|it| it.starts_with(letter))?.split(':').nth(at)
    };
    let header = fill(format, |letter| part(letter, 2).map(str::to_owned))?;
    if !options.is_set("noheader") {
        print(header)?;
    }
    let mut shown =
        rows.iter().filter(|row| row.is_in(if states.is_empty() { &["PD", "R"] } else { &states }));
    shown.try_for_each(|row| print(fill(format, |letter| row.field(part(letter, 1)?))?))
}

pub(crate) async fn sacct() -> anyhow::Result<()> {
    let with_value = "format/o jobs/j user/u name partition/r state/s starttime/S endtime/E clusters/M delimiter";
    let command = command(
        "sacct",
        with_value,
        "noheader/n parsable2/P parsable/p allocations/X allusers/a array",
    );
    // Snakemake passes a shell's `| tail -1` as plain arguments.
    let options = Options::parse(command, own_arguments().take_while(|word| word != "|"))?;
    let (mut client, ids, states) =
        (Client::from_env()?, options.list("jobs"), options.list("state"));
    let instant = |text: &str| {
        rota_model::units::parse_time(text, format::now(), &jiff::tz::TimeZone::system())
    };
    let midnight = || {
        instant(&format!("{}T00:00", &format::time(Some(format::now()))[..10]))
            .ok()
            .filter(|_| ids.is_empty())
    };
    let (from, to) =
        (options.read("starttime", instant)?.or_else(midnight), options.read("endtime", instant)?);
    let anyones = options.is_set("allusers") || options.text("user").is_some() || !ids.is_empty();
    let mut jobs = jobs(&mut client, &options, &ids, true).await?;
    jobs.retain(|job| {
        (anyones || job.user == crate::own_user())
            && job.finished_at.is_none_or(|end| Some(end) >= from)
            && to.is_none_or(|to| job.submitted_at <= to)
    });
    let rows = rows(&mut client, jobs, &ids, options.is_set("array")).await?;

    let columns = Some(options.list("format")).filter(|it| !it.is_empty());
    let columns = columns.unwrap_or_else(|| {
        vec!["JobID%-12", "JobName", "Partition", "Account", "AllocCPUS", "State", "ExitCode"]
    });
    let columns: Vec<_> =
        columns.iter().map(|column| column.split_once('%').unwrap_or((column, "10"))).collect();
    let blank = Row { job: Default::default(), task: TaskView::default(), id: String::new() };
    if let Some((unknown, _)) =
        columns.iter().find(|(name, _)| blank.field(&name.to_lowercase()).is_none())
    {
        return Err(invalid!("the field {unknown} is not supported").into());
    }
    let (is_parsable, delimiter) = (
        options.is_set("parsable2") || options.is_set("parsable"),
        options.text("delimiter").unwrap_or("|"),
    );
    let line = |cell: &dyn Fn(&str) -> String| {
        let cells = columns.iter().map(|(name, width)| {
            fit(
                &cell(name),
                width.trim_start_matches('-').parse().ok().filter(|_| !is_parsable),
                !width.starts_with('-'),
            )
        });
        print(
            cells.collect::<Vec<_>>().join(if is_parsable { delimiter } else { " " })
                + if options.is_set("parsable") { delimiter } else { "" },
        )
    };
    if !options.is_set("noheader") {
        line(&str::to_owned)?;
        if !is_parsable {
            line(&|_| "-".repeat(1024))?;
        }
    }
    let mut shown = rows.iter().filter(|row| states.is_empty() || row.is_in(&states));
    shown.try_for_each(|row| line(&|name| row.field(&name.to_lowercase()).unwrap_or_default()))
}

/// The pools that take jobs.
pub(crate) fn partitions(pools: Vec<PoolView>) -> Vec<Name> {
    let is_parent = |name: &Name| {
        pools.iter().any(|other| other.name.rsplit_once('.').is_some_and(|it| it.0 == name))
    };
    pools.iter().map(|pool| pool.name.clone()).filter(|name| !is_parent(name)).collect()
}

fn node_state(node: &NodeView) -> &'static str {
    match node.state {
        NodeState::Up if node.used.cpus.0 == 0 => "idle",
        NodeState::Up if node.used.cpus.0 < node.total.cpus.0 => "mix",
        NodeState::Up => "alloc",
        NodeState::Draining => "drain",
        _ => "down",
    }
}

/// Every partition has every node. Nodes that the format does not tell apart share a line.
pub(crate) async fn sinfo() -> anyhow::Result<()> {
    let options = Options::parse(
        command("sinfo", "format/o partition/p clusters/M", "noheader/h Node/N all/a"),
        own_arguments(),
    )?;
    let mut client = Client::from_env()?;
    let (mut pools, nodes, wanted) = (
        partitions(client.call(ListPools {}).await?),
        client.nodes().await?,
        options.list("partition"),
    );
    pools.retain(|pool| wanted.is_empty() || wanted.contains(&pool.as_str()));
    let format = options.text("format").unwrap_or("%9P %.5a %.6D %.6t %N");
    let headings = "P:PARTITION R:PARTITION a:AVAIL D:NODES t:STATE T:STATE N:NODELIST n:HOSTNAMES c:CPUS m:MEMORY G:GRES";
    let header = fill(format, |letter| {
        Some(headings.split(' ').find(|it| it.starts_with(letter))?[2..].to_owned())
    })?;
    if !options.is_set("noheader") {
        print(header)?;
    }
    for pool in pools {
        let line = |group: &[&NodeView], names: &str| {
            let node = group.first().copied().cloned().unwrap_or_default();
            fill(format, |letter| {
                Some(match letter {
                    'P' if pool == "default" => format!("{pool}*"),
                    'P' | 'R' => pool.to_string(),
                    'a' => "up".to_owned(),
                    'D' => group.len().to_string(),
                    't' | 'T' => node_state(&node).to_owned(),
                    'N' => names.to_owned(),
                    'n' => node.name.to_string(),
                    'c' => node.total.cpus.to_string(),
                    'm' => node.total.memory_mib.to_string(),
                    _ => format!("gpu:{}", node.total.gpus),
                })
            })
        };
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for node in &nodes {
            groups
                .entry((line(&[node], "")?, options.is_set("Node").then_some(&node.name)))
                .or_default()
                .push(node);
        }
        for group in groups.into_values().chain(nodes.is_empty().then(Vec::new)) {
            print(line(
                &group,
                &group.iter().map(|node| node.name.as_str()).collect::<Vec<_>>().join(","),
            )?)?;
        }
    }
    Ok(())
}
