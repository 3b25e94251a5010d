//! Each parser that is Rota's own, on seeded mutations of a good input. None may panic or run away.
//! `ROTA_FUZZ=100` tries a hundred times as many.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use rota_model::config::Config;
use rota_model::schedule::{Calendar, Timetable};
use rota_model::units::{Mib, Milli, Span, parse_time};
use rota_model::{Invalid, TaskSet, Timestamp, text};
use rota_sim::{Trace, what_if};
use serde_json::{Value, json};

use crate::support::{Rota, scale};

/// Bytes that mean something to some parser, and two that are not UTF-8 by themselves.
const SYNTAX: &[u8] = b"\0\n\r \t\"'#%,-.:;<=>[\\]{|}\xc3\xff";
/// Numbers at the edges of what some type can hold.
const NUMBERS: [&str; 14] = [
    "0",
    "1",
    "-1",
    "0.0001",
    "1e308",
    "NaN",
    "inf",
    "65536",
    "2147483648",
    "4294967295",
    "9007199254740993",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
];

/// Makes one random change: it deletes, repeats or inserts some text, or replaces a number.
fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let end = input.len();
    let at = rng.usize(..=end);
    let span = at..end.min(at + rng.usize(..12));
    let (replaced, replacement) = match rng.u8(..8) {
        0 => (span, Vec::new()),
        1 => (at..at, input[span].repeat(rng.usize(1..4))),
        2 => (at..at, vec![*rng.choice(SYNTAX).unwrap()]),
        3 => (at..at, "é".into()),
        // Most faults lie past the syntax, in arithmetic.
        _ => {
            let start = (at..end).find(|&index| input[index].is_ascii_digit()).unwrap_or(at);
            let stop = (start..end).find(|&index| !input[index].is_ascii_digit()).unwrap_or(end);
            (start..stop, rng.choice(NUMBERS).unwrap().into())
        }
    };
    input.splice(replaced, replacement);
}

/// `accepts` parses an input, and says whether it was valid.
fn fuzz(rounds: usize, sample: &str, accepts: impl Fn(&[u8]) -> bool) {
    assert!(accepts(sample.as_bytes()), "the sample itself is refused: {sample}");
    for seed in 0..rounds * scale("ROTA_FUZZ") {
        let mut rng = Rng::with_seed(seed as u64);
        let mut input = sample.as_bytes().to_vec();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, &mut rng);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| accepts(&input)));
        assert!(outcome.is_ok(), "on {}", input.escape_ascii());
    }
}

#[test]
fn values() {
    /// What is accepted is also printed, since that may panic too.
    fn parses<T: std::str::FromStr + ToString>(input: &[u8]) -> bool {
        text::decode(input).parse::<T>().map(|value| value.to_string()).is_ok()
    }
    let zone = jiff::tz::TimeZone::get("Europe/Berlin").unwrap();
    fuzz(1000, "1-10,5-30:5,77", parses::<TaskSet>);
    fuzz(1000, "1.5GiB", parses::<Mib>);
    fuzz(1000, "0.5", parses::<Milli>);
    fuzz(1000, "2d1h30m", parses::<Span>);
    for sample in ["+2h", "06:00", "2027-01-31 06:00", "2027-01-31T06:00:00Z"] {
        fuzz(1000, sample, |input| {
            let parsed = parse_time(&text::decode(input), Timestamp(1 << 40), &zone);
            parsed.map(|time| time.to_string()).is_ok()
        });
    }
    fuzz(500, "*/15 1-5 1,15 * 1-5", |input| {
        let timetable = Timetable { cron: text::decode(input), ..Default::default() };
        Calendar::new(&timetable, zone.clone()).is_ok()
    });
    fuzz(1000, "-server -Xmx3g -Xms512m", |input| {
        rota_sim::capacity::java_heap_mib(&text::decode(input)).is_ok()
    });
}

#[test]
fn configurations() {
    let toml = "node_timeout = '30s'\nkeep_logs = '10G'\nmembers.m.ticket = ''\nfederation.weights.m = 2\n\
                [slots.by_cpus]\n1 = { map = 2 }\n[reservations]\nstep = '1s'\n\
                [pools.a]\nweight = 2\nmin = { cpus = 8 }\nmax = { memory = '9G' }\n[pools.'a.b']\nhalf_life = '1h'\npriority = 1";
    fuzz(2000, toml, |input| Config::from_bytes(input).is_ok());
    let fair = "<allocations><queue name='a'><weight>2</weight><minResources>1024 mb, 4 vcores</minResources>\
                <fairSharePreemptionTimeout>30</fairSharePreemptionTimeout><queue name='b'><maxResources>50%</maxResources></queue></queue></allocations>";
    let property = |(name, value)| {
        format!(
            "<property><name>yarn.scheduler.capacity.root.{name}</name><value>{value}</value></property>"
        )
    };
    let queues = [
        ("queues", "a,b"),
        ("a.capacity", "30"),
        ("a.queues", "c"),
        ("a.c.capacity", "[memory=1024,vcores=2]"),
        ("b.capacity", "7w"),
    ];
    let capacity = format!("<configuration>{}</configuration>", queues.map(property).concat());
    for xml in [fair, &capacity] {
        fuzz(1500, xml, |input| rota_yarn::import(input).is_ok());
    }
}

#[test]
fn traces_are_read_and_replayed() {
    for trace in [
        "; MaxProcs: 8\n1 0 5 100 4 -1 -1 4 200 -1 1 1 1 -1 -1 -1 -1 -1\n2 10 0 50 8 -1 -1 8 60 -1 1 2 1 -1 -1 -1 -1 -1\n",
        "JobID|Submit|NCPUS|Elapsed|Timelimit|ReqMem|User\n1|2026-01-01T00:00:00|4|00:10:00|1-00:00:00|4Gn|a\n2|2026-01-01T00:01:00|2|05:00|UNLIMITED|100Mc|b\n",
        r#"{"num.nodes": 2} {"job.start.ms": 5, "job.user": "a", "job.tasks": [{"count": 2, "container.start.ms": 10, "container.end.ms": 900, "container.vcores": 1}]}"#,
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\np,1000,512,1,500,,0,90,1\nq,2000,512,2,1000,,5,50,6\n",
    ] {
        fuzz(500, trace, |input| {
            let Ok(mut trace) = Trace::read(input) else { return false };
            trace.ensure_nodes();
            rota_sim::replay(&trace, &Config::default(), None, &mut |_, _| {});
            true
        });
    }
    fuzz(1000, "name,cpus,memory_mib,gpus\na,4,10000,2\n", |input| {
        rota_sim::read_nodes(input).is_ok()
    });
}

#[test]
fn questions() {
    let block = json!({"start_ms": 1000, "end_ms": 3000, "cpus": 3, "memory_mib": 1, "user": "a"});
    let stages = json!([{"cpus": 3, "count": 2, "gang": 1, "duration_ms": 2500}]);
    let request = json!({"arrival_ms": 0, "deadline_ms": 9000, "stages": stages});
    let mut periodic = request.clone();
    periodic["period_ms"] = json!(60_000);
    let with_plan = |mut question: Value| {
        question["capacity"] = json!({"cpus": 4, "memory_mib": 9});
        question["step_ms"] = json!(500);
        question["policy"] = json!({
            "kind": "capacity-over-time",
            "window_ms": 60_000,
            "instant_max_percent": 90,
            "average_max_percent": 90,
        });
        question
    };

    let shares = json!({
        "total": {"cpus": 12},
        "pools": [
            {"name": "a", "weight": 2, "min": {"cpus": 1}},
            {"name": "a.x", "priority": 1, "demand": {"cpus": 50}, "max": {"cpus": 3}},
        ],
    });
    fuzz_question(what_if::shares, shares);

    let once = json!({"existing": [block], "request": request});
    fuzz_question(what_if::reservation, with_plan(once));
    let repeating = json!({"agent": "greedy-late", "existing": [block], "request": periodic});
    fuzz_question(what_if::reservation, with_plan(repeating));

    let replan = json!({
        "now_ms": 0,
        "enforcement_window_ms": 9000,
        "reservations": [
            {"id": "a", "allocation": [block]},
            {"id": "b", "accepted_ms": 1, "allocation": [block], "request": request},
        ],
    });
    fuzz_question(what_if::replan, with_plan(replan));

    let capacity = json!({
        "nodes": [{"cpus": 8, "memory_mib": 9000}],
        "min_alloc_mib": 512,
        "max_alloc_mib": 8192,
        "driver_mib": 512,
        "am_mib": 512,
        "task_mib": 1000,
        "overhead": 1.5,
    });
    fuzz_question(what_if::capacity, capacity);

    let split = json!({
        "members": [{"id": "a", "weight": 2, "headroom_mib": 9, "nodes": {"n": "r"}}],
        "home": "a",
        "headroom_alpha": 0.5,
        "asks": [{"id": 1, "place": "n", "count": 2}, {"id": 1, "place": "*", "count": 2}],
    });
    fuzz_question(what_if::split, split);
}

fn fuzz_question(answer: fn(&str) -> Result<Value, Invalid>, question: Value) {
    fuzz(1000, &question.to_string(), |input| answer(&text::decode(input)).is_ok());
}

#[test]
fn scripts_and_the_files_that_the_command_reads() {
    let slurm = "#!/bin/sh\n#SBATCH -J a -N 2 -n 4 -c 2 --mem-per-cpu=1G -t 1-02:03:04 --array=1-9:2%3\n\
                 #SBATCH --gres=gpu:a100:2 -x n[01-03,7] -d afterok:1:2 --signal=B:USR1@90 -o %x.%4a.out\ntrue";
    fuzz(1500, slurm, |input| rota_slurm::from_script(input, &["job.sh".into()]).is_ok());

    // With no manager there, an input that is accepted exits with 3.
    let rota = Rota::new();
    for (command, sample) in [
        (
            "submit",
            "#!/bin/sh\n#ROTA --cpus 2 --mem 4G --array 1-9:2 --time 1h --signal USR1@90 --env 'A=b c'\ntrue",
        ),
        (
            "submit --file",
            "deadline = '+1h'\n[jobs.a]\ncommand = 'x'\ncpus = 2\n[jobs.b]\ncommand = ['x']\nafter = 'a'\nenv = { A = 1 }",
        ),
        (
            "reserve --file",
            "by = 2030-01-01T06:00:00Z\nevery = '24h'\n[[stages]]\ncpus = 4\ncount = 50\ngang = 10\nduration = '1h'",
        ),
    ] {
        fuzz(60, sample, |input| {
            rota.write("input", input);
            let code = rota.run(&format!("ROTA_SOCKET=none rota {command} input")).code;
            assert!(matches!(code, 2 | 3));
            code == 3
        });
    }
}
