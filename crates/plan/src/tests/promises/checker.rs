//! Judges a record against its scenario, by brute force and with its own arithmetic.

use super::scenario::{Attempt, End, Job, Record, Scenario};

/// Every way in which the record breaks a rule, in words.
pub(super) fn faults(scenario: &Scenario, record: &Record) -> Vec<String> {
    let mut faults = Vec::new();
    for attempt in &record.attempts {
        let job = &record.jobs[attempt.job];
        let at_start =
            record.attempts.iter().filter(|other| other.span.contains(&attempt.span.start));
        let at_start: Vec<&Attempt> = at_start.collect();
        let mut check = |holds: bool, fault: &str| {
            if !holds {
                faults.push(format!("{fault}: {attempt:?}"));
            }
        };
        check(is_on_allowed_nodes(scenario, job, attempt), "on a node that it may not use");
        check(has_its_devices(scenario, job, attempt), "wrong devices");
        check(is_spread_as_asked(job, attempt), "wrongly spread");
        check(nodes_hold(scenario, record, &at_start), "a node is overcommitted");
        check(pool_holds(scenario, record, &at_start), "the pool is past a limit");
        check(!meets_maintenance(scenario, record, attempt), "runs in maintenance");
        let is_protected = job.no_requeue && job.limit.is_some();
        check(
            !(is_protected && attempt.end == End::Preempted),
            "preempted though it cannot run again",
        );
    }
    for promise in &record.promises {
        let attempts =
            || record.attempts.iter().filter(|attempt| promise.jobs.contains(&attempt.job));
        let has_failed_itself =
            record.jobs[promise.jobs.clone()].iter().any(|job| Some(job.run) > job.limit);
        let in_time = attempts()
            .filter(|attempt| attempt.end == End::Succeeded && attempt.span.end <= promise.by);
        let tasks: u64 = record.jobs[promise.jobs.clone()].iter().map(|job| job.tasks).sum();
        let has_lost_a_node = scenario
            .events
            .iter()
            .any(|(_, event)| matches!(event, super::scenario::Event::Lose(_)));
        if promise.was_warned && !has_lost_a_node {
            faults.push(format!("at risk with no node lost: {promise:?}"));
        }
        if (in_time.count() as u64) < tasks && !has_failed_itself && !promise.was_warned {
            faults.push(format!("missed: {promise:?}"));
        }
    }
    faults
}

fn is_on_allowed_nodes(scenario: &Scenario, job: &Job, attempt: &Attempt) -> bool {
    attempt.ranks.iter().all(|&(node, _)| {
        job.excluded_node != Some(node)
            && job.kind.is_none_or(|kind| kind == scenario.nodes[node].kind)
    })
}

fn has_its_devices(scenario: &Scenario, job: &Job, attempt: &Attempt) -> bool {
    attempt.ranks.iter().all(|&(node, devices)| {
        let exist = devices >> (scenario.nodes[node].size.gpu_milli / 1000) == 0;
        exist && u64::from(devices.count_ones()) == job.size.gpu_milli.div_ceil(1000)
    })
}

fn is_spread_as_asked(job: &Job, attempt: &Attempt) -> bool {
    let mut nodes: Vec<usize> = attempt.ranks.iter().map(|&(node, _)| node).collect();
    nodes.sort_unstable();
    let counts: Vec<usize> =
        nodes.chunk_by(|node, next| node == next).map(<[usize]>::len).collect();
    let has_shares = job.per_node.is_none_or(|each| {
        let each = each as usize;
        counts.iter().all(|&count| count <= each) && counts.len() == nodes.len().div_ceil(each)
    });
    nodes.len() == job.ranks as usize && has_shares
}

fn nodes_hold(scenario: &Scenario, record: &Record, running: &[&Attempt]) -> bool {
    scenario.nodes.iter().enumerate().all(|(index, node)| {
        let mut cpus = 0;
        let mut memory_gib = 0;
        let mut licences = 0;
        let mut devices = [0; 8];
        for attempt in running {
            let size = record.jobs[attempt.job].size;
            for &(_, bits) in attempt.ranks.iter().filter(|&&(node, _)| node == index) {
                cpus += size.cpus;
                memory_gib += size.memory_gib;
                licences += size.licences;
                for (device, used) in devices.iter_mut().enumerate() {
                    *used += (bits >> device & 1) * size.gpu_milli.min(1000);
                }
            }
        }
        cpus <= node.size.cpus
            && memory_gib <= node.size.memory_gib
            && licences <= node.size.licences
            && devices.iter().all(|&used| used <= 1000)
    })
}

fn pool_holds(scenario: &Scenario, record: &Record, running: &[&Attempt]) -> bool {
    let Some((max, max_per_user)) = scenario.pool_limits else { return true };
    let mut by_user = [0; 256];
    for attempt in running {
        let job = &record.jobs[attempt.job];
        if job.is_in_limited_pool {
            by_user[usize::from(job.user)] += job.size.cpus * attempt.ranks.len() as u64;
        }
    }
    by_user.iter().sum::<u64>() <= max && by_user.iter().all(|&cpus| cpus <= max_per_user)
}

/// A task that ran when the maintenance was planned may take its grace period to stop.
fn meets_maintenance(scenario: &Scenario, record: &Record, attempt: &Attempt) -> bool {
    let grace = record.jobs[attempt.job].grace.unwrap_or(scenario.grace);
    record.maintenance.iter().any(|(planned_at, nodes, span)| {
        let is_there =
            attempt.ranks.iter().any(|(node, _)| nodes.is_empty() || nodes.contains(node));
        let ran_already = attempt.span.start <= *planned_at;
        let clear_from = if ran_already { span.start.max(planned_at + grace) } else { span.start };
        is_there
            && attempt.span.start < span.end
            && attempt.span.end > clear_from
            && clear_from < span.end
    })
}
