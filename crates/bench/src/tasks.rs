//! The same real processes through Rota, through a floor, and through each peer found on `PATH`.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use rota_client::State;
use rota_protocol::calls::GetStatus;

use crate::figure::Figure;
use crate::process::{cpu_percent, cpu_time, kill, rss_mib, run_timed, shell};
use crate::queue::submit_jobs;
use crate::samples::Samples;
use crate::sandbox::Sandbox;
use crate::setups::Setup;

/// Quick commands are run this many times for each of `--rounds`.
const SINGLE_TASK_RUNS: u32 = 40;
const LARGE_ARRAY_RUNS: u32 = 10;
/// Listings are run this many times in all.
const LISTING_RUNS: u32 = 9;
const SMALL_ARRAY: u64 = 10;
const LARGE_ARRAY: u64 = 10_000_000;
/// More than the cluster has, so a task of this size reaches the scheduler and stays there.
const TOO_MANY_CPUS: u64 = 3;
/// The supervisor, the manager, the agent and the keeper.
const DAEMONS: usize = 4;
const IDLE_TIME: Duration = Duration::from_secs(6);
const RESTART_TIME: Duration = Duration::from_secs(120);

/// The options of `rota bench tasks`.
#[derive(clap::Args)]
pub struct Options {
    /// How many tasks each contender runs in a round
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(2..))]
    tasks: u32,
    /// Each contender runs this often, in turn with the others
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Jobs to submit one by one, for the figures on a long queue
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    queue: u32,
    /// Also run the tasks on a cluster that is stored in this etcd on loopback, under a new prefix
    #[arg(long, value_name = "URLS")]
    etcd: Option<String>,
    /// Leave out the peers
    #[arg(long)]
    alone: bool,
}

/// Another scheduler. Slurm and HyperQueue need a cluster of two CPUs that is already up.
struct Peer {
    name: &'static str,
    /// A line of shell that succeeds if the peer is ready.
    probe: &'static str,
    /// A line of shell that runs `$N` tasks, and waits for them.
    script: &'static str,
}

const PEERS: [Peer; 3] = [
    Peer {
        name: "GNU parallel",
        probe: "parallel --version",
        script: "seq $N | parallel -j2 /bin/true",
    },
    Peer {
        name: "HyperQueue",
        probe: "hq worker list",
        script: "hq submit --wait --array 1-$N --stdout none --stderr none /bin/true",
    },
    Peer {
        name: "Slurm",
        probe: "test -n \"$SLURM_CONF\" && sinfo",
        // `sbatch --wait` looks only every 32 seconds in the end, which would be unfair to it.
        script: "job=$(sbatch --parsable --array 1-$N -o /dev/null --wrap /bin/true) && \
                 while squeue -h -j $job | grep -q .; do sleep 0.5; done",
    },
];

/// Fails unless every task succeeds, and the whole queue outlives a killed manager.
pub async fn run(options: Options) -> anyhow::Result<Vec<Figure>> {
    let mut bench = Bench { home: Sandbox::new()?, figures: Vec::new() };
    bench.home.run("up --detach --cpus 2")?;
    bench.throughput(&options).await?;
    bench.single_task(SINGLE_TASK_RUNS * options.rounds)?;
    bench.queue_arrays(LARGE_ARRAY_RUNS * options.rounds).await?;
    bench.cancel_arrays().await?;
    bench.idle().await?;
    bench.long_queue(options.queue).await?;
    bench.restart(options.queue).await?;
    Ok(bench.figures)
}

/// A cluster of two CPUs, and what has been measured on it so far.
struct Bench {
    home: Sandbox,
    figures: Vec<Figure>,
}

/// A command that is timed in turn with others.
struct Contender {
    name: &'static str,
    command: Command,
    samples: Samples,
}

impl Contender {
    fn new(name: &'static str, command: Command) -> Self {
        Self { name, command, samples: Samples::default() }
    }
}

impl Bench {
    async fn throughput(&mut self, options: &Options) -> anyhow::Result<()> {
        let count = options.tasks;
        let array = |home: &Sandbox| {
            let mut command = home.command(&format!("run --array 1-{count} -- /bin/true"));
            // Any account can work there.
            command.current_dir("/");
            command
        };
        let routed = Setup::behind_router(&[("only", 2)])?;
        let on_etcd = options.etcd.as_deref().map(Setup::on_etcd).transpose()?;
        let mut contenders = vec![
            Contender::new("xargs -P2", shell(&format!("seq {count} | xargs -P2 -n1 /bin/true"))),
            Contender::new("rota run --array", array(&self.home)),
            Contender::new("through a router", array(&routed.front)),
        ];
        if let Some(setup) = &on_etcd {
            contenders.push(Contender::new("on etcd", array(&setup.front)));
        }
        if !options.alone {
            contenders.extend(ready_peers(count));
        }
        self.race(options.rounds, contenders)?;

        let tasks = u64::from(count) * u64::from(options.rounds);
        let micros_per_task = |pid| cpu_time(pid).as_secs_f64() * 1e6 / tasks as f64;
        let manager = self.home.manager_pid().await?;
        self.record("manager's CPU for a task", micros_per_task(manager), "µs");
        self.record("router's CPU for a task", micros_per_task(routed.server_pid()), "µs");

        let jobs = self.home.client().jobs(&[State::Succeeded], usize::MAX).await?;
        let succeeded: u64 = jobs.iter().map(|job| job.tasks.succeeded).sum();
        ensure!(succeeded == tasks, "only {succeeded} tasks succeeded");
        Ok(())
    }

    fn single_task(&mut self, rounds: u32) -> anyhow::Result<()> {
        let contenders = vec![
            Contender::new("/bin/true", Command::new("/bin/true")),
            Contender::new("rota run", self.home.command("run -- /bin/true")),
        ];
        self.race(rounds, contenders)
    }

    async fn queue_arrays(&mut self, rounds: u32) -> anyhow::Result<()> {
        let submit = |tasks| {
            self.home.command(&format!(
                "submit --wait-for-node --cpus {TOO_MANY_CPUS} --array 1-{tasks} -- /bin/true"
            ))
        };
        let contenders = vec![
            Contender::new("queue 10 tasks", submit(SMALL_ARRAY)),
            Contender::new("queue 10,000,000", submit(LARGE_ARRAY)),
        ];
        let before_mib = self.manager_mib().await?;
        self.race(rounds, contenders)?;
        let added_mib = self.manager_mib().await? - before_mib;
        self.record("memory for each such pair", added_mib / f64::from(rounds), "MiB");
        Ok(())
    }

    /// Cancels what [`Bench::queue_arrays`] left.
    async fn cancel_arrays(&mut self) -> anyhow::Result<()> {
        let mut small = Samples::default();
        let mut large = Samples::default();
        for job in self.home.client().jobs(&[State::Pending], usize::MAX).await? {
            let samples = if job.tasks.pending > SMALL_ARRAY { &mut large } else { &mut small };
            samples.add(self.home.run(&format!("cancel {}", job.id))?);
        }
        let floor_ms = small.median_ms();
        self.record("cancel 10 tasks", floor_ms, "ms");
        self.record_beside_floor("cancel 10,000,000", large.median_ms(), floor_ms);
        Ok(())
    }

    async fn idle(&mut self) -> anyhow::Result<()> {
        let daemons = self.home.processes();
        ensure!(daemons.len() == DAEMONS, "found {} daemons, and not {DAEMONS}", daemons.len());
        let percent = cpu_percent(&daemons, IDLE_TIME).await;
        self.record("idle daemons", percent, "% of a CPU");
        Ok(())
    }

    async fn long_queue(&mut self, jobs: u32) -> anyhow::Result<()> {
        submit_jobs(&self.home, jobs, |_, job| {
            job.spec.shape.resources.amount.cpu_milli = TOO_MANY_CPUS * 1000;
        })
        .await?;

        let memory_mib = self.manager_mib().await?;
        self.record(&format!("manager with {jobs} jobs waiting"), memory_mib, "MiB");
        let contenders = vec![
            Contender::new("rota status", self.home.command("status")),
            Contender::new("rota jobs", self.home.command("jobs")),
        ];
        self.race(LISTING_RUNS, contenders)
    }

    /// Kills the manager, and waits until the next one has all the waiting `jobs`.
    async fn restart(&mut self, jobs: u32) -> anyhow::Result<()> {
        let old_manager = self.home.manager_pid().await?;
        let began = Instant::now();
        kill(old_manager, Signal::SIGKILL)?;
        loop {
            if let Ok(status) = self.home.client().call(GetStatus {}).await
                && status.manager.pid != old_manager
                && status.jobs.pending >= jobs.into()
            {
                break;
            }
            ensure!(began.elapsed() < RESTART_TIME, "the queue did not come back");
        }
        self.record("restart after kill -9", began.elapsed().as_secs_f64(), "s");
        Ok(())
    }

    /// Runs the contenders in turn, and records each one's median. The first is the floor.
    fn race(&mut self, rounds: u32, mut contenders: Vec<Contender>) -> anyhow::Result<()> {
        for _ in 0..rounds {
            for Contender { name, command, samples } in &mut contenders {
                samples.add(run_timed(command).with_context(|| format!("{name} failed"))?);
            }
        }
        let floor_ms = contenders[0].samples.median_ms();
        for mut contender in contenders {
            self.record_beside_floor(contender.name, contender.samples.median_ms(), floor_ms);
        }
        Ok(())
    }

    fn record(&mut self, name: &str, value: f64, unit: &'static str) {
        self.figures.push(Figure::new(name, value, unit));
    }

    fn record_beside_floor(&mut self, name: &str, time_ms: f64, floor_ms: f64) {
        self.figures.push(Figure::beside(name, time_ms, floor_ms));
    }

    async fn manager_mib(&self) -> anyhow::Result<f64> {
        rss_mib(self.home.manager_pid().await?)
    }
}

fn ready_peers(tasks: u32) -> Vec<Contender> {
    let mut contenders = Vec::new();
    for peer in PEERS {
        let probed = run_timed(&mut shell(peer.probe));
        if probed.is_ok() {
            let command = shell(&format!("N={tasks}; {}", peer.script));
            contenders.push(Contender::new(peer.name, command));
        }
    }
    contenders
}
