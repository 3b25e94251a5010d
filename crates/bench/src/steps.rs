//! Many short steps in one job, and the start of an MPI program, beside a real Slurm if there is one.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;

use crate::figure::Figure;
use crate::process::{run_timed, shell};
use crate::samples::{Samples, milliseconds};
use crate::sandbox::Sandbox;

const MPI_RUNS: usize = 9;
/// Each rank of two prints the sum of one from each.
const MPI_PROGRAM: &str = r#"#include <mpi.h>
#include <stdio.h>
int main(void) {
    int one = 1, sum;
    MPI_Init(NULL, NULL);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    return sum != 2;
}"#;

/// The options of `rota bench steps`.
#[derive(clap::Args)]
pub struct Options {
    /// How many steps run, one after another
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// The compiler of an MPI that speaks PMI-2, as MPICH does. Without one, no MPI is timed
    #[arg(long, value_name = "PROGRAM", default_value = "mpicc.mpich")]
    mpicc: String,
}

/// Fails unless every step succeeds, and each MPI program is one world.
pub fn run(options: &Options) -> anyhow::Result<Vec<Figure>> {
    let home = Sandbox::new()?;
    home.run("up --detach --cpus 2")?;
    home.install_links()?;
    let has_slurm = run_timed(&mut shell("test -n \"$SLURM_CONF\" && sinfo")).is_ok();
    let outside_rota = |line: &str| in_folder(home.path(), line);
    let on_rota = |line: &str| home.shell(line);

    let repeat =
        |what| format!("for n in $(seq {}); do {what} /bin/true || exit; done", options.steps);
    let steps = format!("salloc -n1 sh -c '{}'", repeat("srun"));
    let mut times = vec![("bare processes", run_timed(&mut shell(&repeat("")))?)];
    times.push(("steps on Rota", run_timed(&mut on_rota(&steps)).context("Rota's steps failed")?));
    if has_slurm {
        times.push(("steps on Slurm", run_timed(&mut outside_rota(&steps))?));
    }
    let mut figures = beside_the_first(&times);

    std::fs::write(home.path().join("two.c"), MPI_PROGRAM)?;
    if run_timed(&mut outside_rota(&format!("{} two.c -o two", options.mpicc))).is_ok() {
        let job = "srun -N1 -n2 --mpi=pmi2 ./two";
        let mpirun =
            format!("{} -launcher fork -n 2 ./two", options.mpicc.replace("mpicc", "mpirun"));
        let mut times = vec![("two ranks by mpirun alone", median(outside_rota(&mpirun))?)];
        times.push(("as a job on Rota", median(on_rota(job))?));
        if has_slurm {
            times.push(("as a job on Slurm", median(outside_rota(job))?));
        }
        figures.extend(beside_the_first(&times));
    }
    Ok(figures)
}

fn in_folder(folder: &Path, line: &str) -> Command {
    let mut command = shell(line);
    command.current_dir(folder);
    command
}

fn median(mut command: Command) -> anyhow::Result<Duration> {
    let mut samples = Samples::default();
    for _ in 0..MPI_RUNS {
        samples.add(run_timed(&mut command).with_context(|| format!("{command:?} failed"))?);
    }
    Ok(Duration::from_secs_f64(samples.median_ms() / 1e3))
}

fn beside_the_first(times: &[(&str, Duration)]) -> Vec<Figure> {
    let floor_ms = milliseconds(times[0].1);
    let figure =
        |&(name, time): &(&str, Duration)| Figure::beside(name, milliseconds(time), floor_ms);
    times.iter().map(figure).collect()
}
