//! Nodes whose GPUs are of several models.

use std::time::Duration;

use fastrand::Rng;
use rota_model::Amount;
use rota_model::node::NodeSpec;

use super::cluster::{Cluster, lasting, request};

const MODELS: [&str; 3] = ["T400", "A100", "H100"];
const PREEMPTING: &str = "[pools.a]\npreempt_after = '1s'\n[pools.b]\npreempt_after = '1s'";

#[test]
fn each_job_gets_only_the_model_that_it_requires_and_all_run_in_the_end() {
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(PREEMPTING, &[]);
        let mut nodes = Vec::new();
        for number in 0..3 {
            let models: Vec<_> = (0..4).map(|_| rng.choice(MODELS).unwrap()).collect();
            let label: Vec<_> = models.iter().map(|model| format!("NVIDIA {model}")).collect();
            let key = cluster.add(NodeSpec {
                name: format!("n{number}").into(),
                resources: Amount { gpu_milli: 4000, ..Amount::cpus(8) }.into(),
                labels: [("gpu".into(), label.join(",").into())].into(),
                ..NodeSpec::default()
            });
            nodes.push((key, models));
        }

        let mut jobs = Vec::new();
        for round in 0..400 {
            if round < 20 {
                // As many of one model as some node has, or a share of one.
                let (_, models) = rng.choice(&nodes).unwrap();
                let model = models[rng.usize(..4)];
                let most = models.iter().filter(|&&other| other == model).count() as u64;
                let gpu_milli = rng.choice([400, 1000, 1000 * most]).unwrap();
                let mut wanted = request(Amount { gpu_milli, ..Amount::cpus(1) });
                let required = (rng.u8(..4) > 0).then_some(model);
                wanted
                    .shape
                    .require
                    .extend(required.map(|model| ("gpu".into(), model.to_lowercase().into())));
                let who = rng.choice(["a/u", "a/v", "b/u"]).unwrap();
                let session = cluster.submit(who, lasting(wanted, rng.u64(1..20)), rng.u64(1..4));
                jobs.push((session, required, gpu_milli.div_ceil(1000)));
            }
            cluster.now = cluster.now + Duration::from_millis(700);
            for grant in cluster.run() {
                let (_, required, count) = jobs.iter().find(|job| job.0 == grant.session).unwrap();
                let (_, models) = nodes.iter().find(|node| node.0 == grant.node).unwrap();
                let suits = |&device: &usize| required.is_none_or(|model| models[device] == model);
                assert_eq!(grant.gpus.iter().filter(suits).count() as u64, *count, "seed {seed}");
            }
            cluster.scheduler.check_invariants();
            cluster.obey();
            cluster.release_where(|_| rng.u8(..6) == 0);
        }
        for (session, ..) in jobs {
            assert_eq!(
                cluster.scheduler.session_counts(session).0,
                0,
                "seed {seed}: {}",
                cluster.why(session)
            );
        }
    }
}
