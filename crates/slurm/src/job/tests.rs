use std::time::Duration;

use rota_client::NodeView;
use rota_model::ask::Gang;
use rota_model::job::{JobSpec, MailEvent, Need, Parent, Submission};
use rota_model::{Amount, Invalid, JobId};

use super::nodes::Candidates;
use super::submission::Draft;
use super::{SBATCH_SYNTAX, ScriptOutput, directives, from_script};
use crate::options::Options;

/// The job of a script with these lines, on a large node with GPUs and two small ones.
fn job(lines: &str) -> Result<Submission, Invalid> {
    let node = |name: &str, cpus, gpus: u64, feature: &str| NodeView {
        name: name.into(),
        total: Amount { gpu_milli: gpus * 1000, ..Amount::cpus(cpus).with_memory_mib(8192) }.into(),
        labels: [(feature.into(), "true".into())].into(),
        ..NodeView::default()
    };
    let nodes = [node("n1", 16, 4, "new"), node("n2", 8, 0, "old"), node("n3", 8, 0, "odd")];
    let script = format!("#!/bin/sh\n\n#SBATCH {lines}\ntrue\n#SBATCH --late");
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, directives(script.as_bytes())?)?;
    let output = ScriptOutput::SlurmFile;
    Draft { options: &options, script: b"", words: Vec::new(), output }
        .submission(None, Some(&nodes))
}

fn spec(lines: &str) -> JobSpec {
    job(lines).unwrap().spec
}

#[test]
fn each_way_to_size_a_job_gives_its_gang() {
    let anywhere = |size| Some(Gang { size, per_node: None });
    let on_nodes = |size| Some(Gang { size, per_node: Some(1) });
    for (lines, gang, amount) in [
        ("-c4 --mem 300 # a comment", None, [4000, 300, 0]),
        ("-c 2# two\n#SBATCH-n3 --mem-per-cpu=1G", anywhere(3), [2000, 2048, 0]),
        ("--mem=100M\n#SBATCH --mem-per-cpu=2G", None, [1000, 2048, 0]),
        ("--ntasks=2 --mem=1G", None, [2000, 1024, 0]),
        ("--ntasks=24 --mem=1G", on_nodes(2), [12_000, 1024, 0]),
        ("-N2 --tasks-per-node=2 -c 3 --gres=gpu:a100:2", on_nodes(2), [6000, 0, 2000]),
        ("-n5 --ntasks-per-node=2 --gpus-per-task=1", on_nodes(3), [2000, 0, 2000]),
        ("-w n[1-2] --gpus=3 --cpus-per-gpu=4 --mem-per-gpu=10", on_nodes(2), [8000, 20, 2000]),
        ("--gpus=8", on_nodes(2), [1000, 0, 4000]),
        ("--gpus=2 --ntasks-per-gpu=3", None, [6000, 0, 2000]),
        ("-N1-3 -n 40", on_nodes(3), [14_000, 0, 0]),
        ("-n 50 --overcommit --gpus-per-task=0", None, [1000, 0, 0]),
        ("--exclusive", None, [16_000, 0, 4000]),
        ("--exclusive=exclusive", None, [16_000, 0, 4000]),
        ("--exclusive -w n2 --mem=0", None, [8000, 8192, 0]),
        ("--exclusive=user -n 2", anywhere(2), [1000, 0, 0]),
    ] {
        let spec = spec(lines);
        assert_eq!(spec.gang, gang, "{lines}");
        assert_eq!(spec.shape.resources.amount.to_array(), amount, "{lines}");
    }
    assert_eq!(spec("-n 4 -L lic:1").shape.resources.named["lic"], 1);
}

#[test]
fn features_and_hosts_become_labels() {
    for (lines, labels) in [
        ("-C new&disk=ssd|nvme", "disk=ssd|nvme new=true"),
        ("-C k=a|b&k=b|c", "k=b"),
        ("-C (k=a|k=b)&k=a", "k=a"),
        ("-C gpu=A100|H100 --gres=gpu:a100:1", "gpu=a100"),
        ("-C old|odd -w n3", "node=n3"),
        ("-C old|odd", "node=n2|n3"),
        ("-C [none|old|odd]", "old=true"),
        ("-C '(none|odd),odd'", "odd=true"),
        ("-N2 -C [odd*1&new*1]", "node=n3|n1"),
        ("-N2 -w n2 -x n1", "node=n2|n3"),
    ] {
        let required = spec(lines).shape.require;
        let required: Vec<_> =
            required.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(required.join(" "), labels, "{lines}");
    }
}

#[test]
fn hosts_that_are_too_many_for_a_label_exclude_the_others() {
    let node = |number: u32| NodeView { name: format!("n{number}").into(), ..NodeView::default() };
    let nodes: Vec<_> = (1..=1000).map(node).collect();
    let words = ["--nodelist=n[3-999]", "--exclude=n2"].map(std::ffi::OsString::from);
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, words).unwrap();
    let mut spec = JobSpec::default();
    let mut candidates = Candidates::read(&options, Some(&nodes[..]), &mut spec).unwrap();
    candidates.place(997, &mut spec).unwrap();
    assert_eq!(spec.exclude.join(" "), "n2 n1 n1000");
}

#[test]
fn every_kind_of_dependency_is_read() {
    let parents = |lines| spec(lines).parents().collect::<Vec<_>>();
    let whole = |job, need| Parent::whole(JobId(job), need);
    assert_eq!(
        parents("-d afterok:1:2,3,afternotok:4_7,aftercorr:5,after:6+2"),
        [
            whole(1, Need::Succeeds),
            whole(2, Need::Succeeds),
            whole(3, Need::Ends),
            Parent { task: Some(7), ..whole(4, Need::Fails) },
            whole(5, Need::EachTask),
            whole(6, Need::Starts(Duration::from_secs(120))),
        ]
    );
    assert!(spec("-d afterok:1?afterany:2").conditions().unwrap().any_parent);
    assert!(spec("-d singleton").conditions().unwrap().singleton);
}

#[test]
fn mail_needs_a_type() {
    assert_eq!(spec("--mail-user=ann@example.org").mail, None);
    let mail = spec("--mail-type=begin --mail-type=FAIL --mail-user=ann").mail.unwrap();
    assert_eq!(mail.on, [MailEvent::Begin, MailEvent::Fail].into());
    assert_eq!(mail.to, ["ann"]);
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    for (lines, name) in [
        ("--begin=soon", "--begin"),
        ("--bb=fast", "--bb"),
        ("--exclusive=always", "--exclusive"),
        ("-d afterall:3", "afterall"),
        ("-d afterok:1,afterok:2?afterok:3", "not with both"),
        ("--mem=2.5G", "2.5G"),
        ("-J a b", "\"b\""),
        ("hetjob", "heterogeneous"),
        ("-C (a|b", "not closed"),
        ("-C k=a&k=b", "two values of one label"),
        ("-C old|odd -w n1", "n1 does not meet --constraint"),
        ("-C gpu=v100 --gres=gpu:a100:1", "both v100 and a100"),
        ("--gres=gpu:a100:1,gpu:v100:1", "both a100 and v100"),
        ("-C odd*2", "counts 2 nodes"),
        ("--nodelist=", "--nodelist names no host"),
        ("-w n[5-1]", "--nodelist names no host"),
    ] {
        assert!(job(lines).unwrap_err().0.contains(name), "{lines}");
    }
    assert!(from_script(b"#SBATCH --exclusive", &[]).unwrap_err().0.contains("needs sbatch"));
}
