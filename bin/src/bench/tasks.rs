//! The same real processes through Rota, through a floor, and through each peer found on `PATH`.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rota_client::{JobSpec, State, Submission};
use serde::Serialize;

use super::sandbox::{Sandbox, cpu_time, kill, memory_mib, time};
use super::setups::Setup;
use crate::output::{self, Format, table};

#[derive(clap::Args)]
pub(crate) struct Tasks {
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
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    /// To the floor that was measured beside it.
    ratio: Option<f64>,
}

/// A cluster of its own, with two CPUs, that ends with the benchmark.
struct Bench {
    home: Sandbox,
    figures: Vec<Figure>,
}

/// Each is used as it stands, so Slurm and HyperQueue need a cluster of two CPUs that is up.
struct Peer {
    name: &'static str,
    /// Succeeds if the peer is ready.
    probe: &'static str,
    /// Runs `$N` tasks, and waits for them.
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

impl Tasks {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut bench = Bench { home: Sandbox::new()?, figures: Vec::new() };
        time(&mut bench.home.rota("up --detach --cpus 2"))?;
        self.throughput(&mut bench).await?;
        bench.race(
            40 * self.rounds,
            [
                ("/bin/true", Command::new("/bin/true")),
                ("rota run", bench.home.rota("run -- /bin/true")),
            ],
        )?;
        bench.large_array(10 * self.rounds).await?;
        bench.idle()?;
        bench.long_queue(self.queue).await?;
        let row = |it: &Figure| {
            [
                it.name.clone(),
                format!("{:.2} {}", it.value, it.unit),
                output::or_dash(it.ratio.map(|it| format!("{it:.2}"))),
            ]
        };
        self.format.print(&bench.figures, |all| {
            table(Some(["WHAT", "MEDIAN", "RATIO"]), all.iter().map(row))
        })
    }

    async fn throughput(&self, bench: &mut Bench) -> anyhow::Result<()> {
        let count = self.tasks;
        let array = |home: &Sandbox| {
            let mut command = home.rota(&format!("run --array 1-{count} -- /bin/true"));
            // Any account can work there.
            command.current_dir("/");
            command
        };
        let mut setups = vec![("through a router", Setup::behind_router()?)];
        if let Some(urls) = &self.etcd {
            setups.push(("on etcd", Setup::on_etcd(urls)?));
        }
        let own = [
            ("xargs -P2", shell(&format!("seq {count} | xargs -P2 -n1 /bin/true"))),
            ("rota run --array", array(&bench.home)),
        ];
        let others = setups.iter().map(|(name, setup)| (*name, array(&setup.front)));
        let peers = (PEERS.iter().filter(|it| !self.alone && time(&mut shell(it.probe)).is_ok()))
            .map(|it| (it.name, shell(&format!("N={count}; {}", it.script))));
        bench.race(self.rounds, own.into_iter().chain(others).chain(peers))?;

        let tasks = u64::from(count) * u64::from(self.rounds);
        for (name, pid) in [("manager", bench.home.manager().await?), ("router", setups[0].1.pid())]
        {
            let each = cpu_time(pid).as_secs_f64() * 1e6 / tasks as f64;
            bench.note(format!("{name}'s CPU for a task"), each, "µs");
        }
        let jobs = bench.home.client().jobs(&[State::Succeeded], usize::MAX).await?;
        let succeeded: u64 = jobs.iter().map(|job| job.tasks.succeeded).sum();
        ensure!(succeeded == tasks, "only {succeeded} tasks succeeded");
        Ok(())
    }
}

impl Bench {
    fn note(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        self.figures.push(Figure { name: name.into(), value, unit, ratio: None });
    }

    /// The first contender is the floor.
    fn race<'a>(
        &mut self,
        rounds: u32,
        contenders: impl IntoIterator<Item = (&'a str, Command)>,
    ) -> anyhow::Result<()> {
        let mut contenders: Vec<_> =
            contenders.into_iter().map(|(name, command)| (name, command, Vec::new())).collect();
        for _ in 0..rounds {
            for (name, command, samples) in &mut contenders {
                samples.push(time(command).with_context(|| format!("{name} failed"))?);
            }
        }
        let mut floor = None;
        for (name, _, mut samples) in contenders {
            let value = super::percentile(&mut samples, 50);
            self.figures.push(Figure {
                name: name.to_owned(),
                value,
                unit: "ms",
                ratio: Some(value / *floor.get_or_insert(value)),
            });
        }
        Ok(())
    }

    /// The tasks want a node that does not exist, so they reach the scheduler and stay there.
    async fn large_array(&mut self, rounds: u32) -> anyhow::Result<()> {
        let submit =
            |count| format!("submit --wait-for-node --cpus 3 --array 1-{count} -- /bin/true");
        let before = self.manager_mib().await?;
        self.race(
            rounds,
            [
                ("queue 10 tasks", self.home.rota(&submit(10))),
                ("queue 10,000,000", self.home.rota(&submit(10_000_000))),
            ],
        )?;
        let added = (self.manager_mib().await? - before) / f64::from(rounds);
        self.note("memory for each such pair", added, "MiB");

        let mut samples = [Vec::new(), Vec::new()];
        for job in self.home.client().jobs(&[State::Pending], usize::MAX).await? {
            samples[usize::from(job.tasks.pending > 10)]
                .push(time(&mut self.home.rota(&format!("cancel {}", job.id)))?);
        }
        let [few, many] = samples.map(|mut samples| super::percentile(&mut samples, 50));
        self.note("cancel 10 tasks", few, "ms");
        self.figures.push(Figure {
            name: "cancel 10,000,000".to_owned(),
            value: many,
            unit: "ms",
            ratio: Some(many / few),
        });
        Ok(())
    }

    fn idle(&mut self) -> anyhow::Result<()> {
        const PERIOD: Duration = Duration::from_secs(6);
        let daemons = self.home.processes();
        ensure!(daemons.len() == 4, "found {} daemons, and not 4", daemons.len());
        let pids = || daemons.iter().filter_map(|it| Some(it.file_name()?.display()));
        let used = || pids().map(cpu_time).sum::<Duration>();
        let before = used();
        std::thread::sleep(PERIOD);
        let percent = 100.0 * used().saturating_sub(before).div_duration_f64(PERIOD);
        self.note("idle daemons", percent, "% of a CPU");
        Ok(())
    }

    async fn long_queue(&mut self, count: u32) -> anyhow::Result<()> {
        const CLIENTS: u32 = 32;
        let mut job = Submission {
            command: rota_client::command(["/bin/true"]),
            spec: JobSpec { wait_for_node: true, ..JobSpec::default() },
            ..Submission::default()
        };
        job.spec.shape.resources.amount.cpu_milli = 3000;
        let submit = async |first: u32| {
            let mut client = self.home.client();
            for _ in (first..count).step_by(CLIENTS as usize) {
                client.submit(job.clone()).await?;
            }
            anyhow::Ok(())
        };
        futures_util::future::try_join_all((0..CLIENTS).map(submit)).await?;
        let memory = self.manager_mib().await?;
        self.note(format!("manager with {count} jobs waiting"), memory, "MiB");
        self.race(
            9,
            [("rota status", self.home.rota("status")), ("rota jobs", self.home.rota("jobs"))],
        )?;

        let (manager, began) = (self.home.manager().await?, Instant::now());
        kill(manager, nix::sys::signal::SIGKILL)?;
        while self
            .home
            .client()
            .call(rota_protocol::calls::GetStatus {})
            .await
            .map_or(true, |it| it.manager.pid == manager || it.jobs.pending < count.into())
        {
            ensure!(began.elapsed().as_secs() < 120, "the queue did not come back");
        }
        self.note("restart after kill -9", began.elapsed().as_secs_f64(), "s");
        Ok(())
    }

    async fn manager_mib(&self) -> anyhow::Result<f64> {
        memory_mib(self.home.manager().await?, "VmRSS")
    }
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}
