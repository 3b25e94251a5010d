//! Each kind of input at a large size and at ten times that, from the command to the job's end.

use std::fmt::Write;
use std::fs;

use anyhow::Context;
use serde::Serialize;

use super::sandbox::{Sandbox, memory_mib, time};
use crate::output::{Format, table};

/// Writes what an input of this size needs into `input` and `rota.toml`, and gives the command.
type Prepare = fn(usize, &mut String, &mut String) -> String;

const KINDS: [(&str, usize, Prepare); 10] = [
    ("script, bytes", 400_000, |size, input, _| {
        *input = "#\n".repeat(size / 2);
        "run input".into()
    }),
    ("environment, variables", 5_000, |size, input, _| {
        (0..size).for_each(|at| {
            _ = write!(input, "{}--env V{at}=1 ", if at % 100 == 0 { "\n#ROTA " } else { "" })
        });
        "run input".into()
    }),
    ("array, tasks queued", 10_000_000, |size, _, _| {
        format!("submit --hold --array 1-{size} -- true")
    }),
    ("array, tasks run", 1_000, |size, _, _| format!("run --array 1-{size} -- true")),
    ("list, lines queued", 300_000, |size, input, _| {
        (0..size).for_each(|at| _ = writeln!(input, "file{at}"));
        "submit --hold --each-line input -- true".into()
    }),
    ("gang, members", 100, |size, _, _| format!("run --cpus 0.001 --gang {size} -- true")),
    ("dependency chain, jobs", 100, |size, input, _| {
        input.push_str("jobs.0.command = 'true'\n");
        (1..size).for_each(|at| {
            _ = writeln!(input, "jobs.{at} = {{ command = 'true', after = '{}' }}", at - 1)
        });
        "submit --file input".into()
    }),
    ("pool depth", 3, |size, _, config| {
        let pool = vec!["p"; size].join(".");
        *config = format!("[pools.'{pool}']");
        format!("run --pool {pool} --array 1-500 -- true")
    }),
    ("reservation, stages", 25, |size, input, _| {
        *input = "by = '+1d'\n".to_owned() + &"[[stages]]\nduration = '1m'\n".repeat(size);
        "reserve --file input".into()
    }),
    ("folder that is sent, bytes", 4_000_000, |size, input, _| {
        *input = std::iter::repeat_with(fastrand::alphanumeric).take(size).collect();
        "run --send folder -- true".into()
    }),
];

#[derive(Serialize)]
struct Row {
    input: &'static str,
    size: usize,
    /// At that size, and at ten times it.
    seconds: [f64; 2],
    manager_added_mib: [f64; 2],
}

pub(super) async fn run(format: Format) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (input, size, prepare) in KINDS {
        let (small, large) = (
            measure(size, prepare).await.context(input)?,
            measure(10 * size, prepare).await.context(input)?,
        );
        rows.push(Row {
            input,
            size,
            seconds: [small.0, large.0],
            manager_added_mib: [small.1, large.1],
        });
    }
    let row =
        |Row { input, size, seconds: [small, large], manager_added_mib: [less, more] }: &Row| {
            [
                input.to_string(),
                size.to_string(),
                format!("{small:.3} s"),
                format!("{large:.3} s"),
                format!("{less:.1} MiB"),
                format!("{more:.1} MiB"),
            ]
        };
    format.print(&rows, |rows| {
        table(
            Some(["INPUT", "SIZE", "TIME", "AT TEN TIMES", "MEMORY", "AT TEN TIMES"]),
            rows.iter().map(row),
        )
    })
}

async fn measure(size: usize, prepare: Prepare) -> anyhow::Result<(f64, f64)> {
    let (sandbox, mut input, mut config) = (Sandbox::new()?, String::new(), String::new());
    let arguments = prepare(size, &mut input, &mut config);
    fs::create_dir(sandbox.path().join("folder"))?;
    for (name, content) in [("input", &input), ("folder/input", &input), ("rota.toml", &config)] {
        fs::write(sandbox.path().join(name), content)?;
    }
    time(&mut sandbox.rota("up --detach --cpus 2"))?;
    let before = memory_mib(sandbox.manager().await?, "VmHWM")?;
    let mut took = time(&mut sandbox.rota(&arguments))?;
    if arguments.starts_with("submit --file") {
        took += time(&mut sandbox.rota("wait last"))?;
    }
    Ok((took.as_secs_f64(), memory_mib(sandbox.manager().await?, "VmHWM")? - before))
}
