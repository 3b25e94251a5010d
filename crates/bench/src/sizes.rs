//! Each kind of input at a large size and at ten times that, from the command to the job's end.

use std::fs;

use anyhow::Context;
use serde::Serialize;

use crate::process::peak_rss_mib;
use crate::sandbox::Sandbox;

const VARIABLES_PER_LINE: usize = 100;

/// A kind of input: its name, its smaller size, and how a case of any size is made.
type Kind = (&'static str, usize, fn(usize) -> Case);

const KINDS: [Kind; 10] = [
    ("script, bytes", 400_000, long_script),
    ("environment, variables", 5_000, many_variables),
    ("array, tasks queued", 10_000_000, queued_array),
    ("array, tasks run", 1_000, running_array),
    ("list, lines queued", 300_000, queued_list),
    ("gang, members", 100, gang),
    ("dependency chain, jobs", 100, dependency_chain),
    ("pool depth", 3, deep_pool),
    ("reservation, stages", 25, many_stages),
    ("folder that is sent, bytes", 4_000_000, sent_folder),
];

/// What one kind of input costs. Each pair is at `size`, and at ten times that.
#[derive(Serialize)]
pub struct Row {
    pub input: &'static str,
    pub size: usize,
    pub seconds: [f64; 2],
    pub manager_added_mib: [f64; 2],
}

/// Measures each case on a cluster of its own.
pub async fn run() -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (input, size, make_case) in KINDS {
        let small = make_case(size).measure().await.context(input)?;
        let large = make_case(10 * size).measure().await.context(input)?;
        rows.push(Row {
            input,
            size,
            seconds: [small.seconds, large.seconds],
            manager_added_mib: [small.manager_added_mib, large.manager_added_mib],
        });
    }
    Ok(rows)
}

/// The commands that are timed, and the files that they need.
#[derive(Default)]
struct Case {
    /// The arguments of each `rota` command.
    commands: Vec<String>,
    /// The content of `input`, and of `folder/input`.
    input: String,
    /// The content of `rota.toml`.
    config: String,
}

struct Cost {
    seconds: f64,
    manager_added_mib: f64,
}

impl Case {
    fn new(command: impl Into<String>) -> Self {
        Self { commands: vec![command.into()], ..Self::default() }
    }

    async fn measure(self) -> anyhow::Result<Cost> {
        let sandbox = Sandbox::new()?;
        fs::create_dir(sandbox.path().join("folder"))?;
        fs::write(sandbox.path().join("input"), &self.input)?;
        fs::write(sandbox.path().join("folder/input"), &self.input)?;
        fs::write(sandbox.path().join("rota.toml"), &self.config)?;
        sandbox.run("up --detach --cpus 2")?;

        let before_mib = peak_rss_mib(sandbox.manager_pid().await?)?;
        let mut seconds = 0.0;
        for command in &self.commands {
            seconds += sandbox.run(command)?.as_secs_f64();
        }
        let after_mib = peak_rss_mib(sandbox.manager_pid().await?)?;
        Ok(Cost { seconds, manager_added_mib: after_mib - before_mib })
    }
}

fn long_script(bytes: usize) -> Case {
    Case { input: "#\n".repeat(bytes / 2), ..Case::new("run input") }
}

fn many_variables(count: usize) -> Case {
    let mut input = String::new();
    for number in 0..count {
        if number % VARIABLES_PER_LINE == 0 {
            input.push_str("\n#ROTA ");
        }
        input.push_str(&format!("--env V{number}=1 "));
    }
    Case { input, ..Case::new("run input") }
}

fn queued_array(tasks: usize) -> Case {
    Case::new(format!("submit --hold --array 1-{tasks} -- true"))
}

fn running_array(tasks: usize) -> Case {
    Case::new(format!("run --array 1-{tasks} -- true"))
}

fn queued_list(lines: usize) -> Case {
    let input = (0..lines).map(|number| format!("file{number}\n")).collect();
    Case { input, ..Case::new("submit --hold --each-line input -- true") }
}

fn gang(size: usize) -> Case {
    Case::new(format!("run --cpus 0.001 --gang {size} -- true"))
}

fn dependency_chain(jobs: usize) -> Case {
    let mut input = "jobs.0.command = 'true'\n".to_owned();
    for job in 1..jobs {
        let parent = job - 1;
        input.push_str(&format!("jobs.{job} = {{ command = 'true', after = '{parent}' }}\n"));
    }
    let commands = vec!["submit --file input".to_owned(), "wait last".to_owned()];
    Case { commands, input, ..Case::default() }
}

fn deep_pool(depth: usize) -> Case {
    let pool = vec!["p"; depth].join(".");
    let config = format!("[pools.'{pool}']");
    Case { config, ..Case::new(format!("run --pool {pool} --array 1-500 -- true")) }
}

fn many_stages(count: usize) -> Case {
    let input = format!("by = '+1d'\n{}", "[[stages]]\nduration = '1m'\n".repeat(count));
    Case { input, ..Case::new("reserve --file input") }
}

fn sent_folder(bytes: usize) -> Case {
    let input = std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect();
    Case { input, ..Case::new("run --send folder -- true") }
}
