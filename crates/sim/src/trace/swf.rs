//! The Standard Workload Format: `;` lines are the header, and every other has 18 numbers.

use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::{Amount, Invalid, invalid};

use super::{Job, Trace, flat_node};

pub(super) fn read(text: &str) -> Result<Trace, Invalid> {
    let header = |key: &str| {
        let fields =
            text.lines().filter_map(|line| line.trim_start().strip_prefix(';')?.split_once(':'));
        let mut values = fields.filter(|(name, _)| name.trim().eq_ignore_ascii_case(key));
        values.find_map(|(_, value)| {
            value.split_whitespace().next()?.parse::<u64>().ok().filter(|&it| it > 0)
        })
    };
    let processors = header("MaxProcs").or_else(|| header("MaxNodes"));
    let mut trace = Trace {
        nodes: Vec::from_iter(processors.map(|it| flat_node(Amount::cpus(it)))),
        ..Trace::default()
    };
    let rows = text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with([';', '#']));
    for (line, number) in rows {
        let fields = line
            .split_whitespace()
            .map(|field| field.parse::<f64>().ok().filter(|it| it.abs() < 1e11));
        let Some(fields) = fields.collect::<Option<Vec<_>>>().filter(|fields| fields.len() >= 18)
        else {
            return Err(invalid!(
                "line {number}: an SWF row is 18 numbers; put `;` before a comment, or see docs/simulation.md for other formats"
            ));
        };
        let [id, submit, _, run, allocated, _, _, requested, estimate, _, _, user, ..] = fields[..]
        else {
            continue;
        };
        let width = if requested > 0.0 { requested } else { allocated };
        let estimate = if estimate > 0.0 { estimate } else { run };
        match () {
            () if run < 0.001 => trace.skip("no run time"),
            () if width < 1.0 => trace.skip("no processors"),
            () if submit < 0.0 => trace.skip("no submit time"),
            () if processors.is_some_and(|most| allocated.max(requested) > most as f64) => {
                trace.skip("wider than the machine")
            }
            () => trace.jobs.push(Job {
                name: id.to_string().into(),
                user: user.to_string().into(),
                submit: (submit * 1000.0) as i64,
                shape: Shape {
                    resources: Amount::cpus(width as u64).into(),
                    time_limit: Some(Duration::from_secs_f64(estimate)),
                    ..Shape::default()
                },
                runs: vec![(run.min(estimate) * 1000.0) as i64],
                spans_nodes: true,
                ..Job::default()
            }),
        }
    }
    Ok(trace)
}
