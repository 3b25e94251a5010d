use rota_model::Invalid;
use rota_model::ask::Gang;
use rota_model::job::JobSpec;

use super::from_script;

fn spec(directives: &str) -> Result<JobSpec, Invalid> {
    let script = format!("#!/bin/sh\n\n#SBATCH {directives}\ntrue\n#SBATCH --late");
    Ok(from_script(script.as_bytes(), &[])?.unwrap().spec)
}

#[test]
fn each_way_to_size_a_job_gives_its_gang() {
    let anywhere = |size| Some(Gang { size, per_node: None });
    let on_nodes = |size| Some(Gang { size, per_node: Some(1) });
    for (directives, gang, amount) in [
        ("-c4 --mem 300 # a comment", None, [4000, 300, 0]),
        ("-n 3 --mem-per-cpu=1G", anywhere(3), [1000, 1024, 0]),
        ("--ntasks=2 --mem=1G", None, [2000, 1024, 0]),
        ("-N2 --ntasks-per-node=2 -c 3 --gres=gpu:a100:2", on_nodes(2), [6000, 0, 2000]),
        ("-n5 --ntasks-per-node=2 --gpus-per-task=1", on_nodes(3), [2000, 0, 2000]),
        ("-w n[1-2] --gpus=3 --cpus-per-gpu=4 --mem-per-gpu=10", on_nodes(2), [8000, 20, 2000]),
    ] {
        let spec = spec(directives).unwrap();
        assert_eq!(spec.gang, gang, "{directives}");
        assert_eq!(spec.shape.resources.amount.to_array(), amount, "{directives}");
    }
}

#[test]
fn what_would_change_the_result_is_refused_by_name() {
    for (directives, name) in [
        ("--begin=now+1hour", "--begin"),
        ("-d afternotok:3", "afternotok"),
        ("--mem=2.5G", "2.5G"),
        ("-J a b", "\"b\""),
        ("--nodelist=", "--nodelist names no host"),
        ("-w n[5-1]", "--nodelist names no host"),
    ] {
        assert!(spec(directives).unwrap_err().0.contains(name), "{directives}");
    }
}
