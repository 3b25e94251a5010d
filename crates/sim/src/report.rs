//! One self-contained HTML page that compares replays.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::replay::{Finished, Outcome};

const POINTS: usize = 120;
const USERS: usize = 12;
const COLOURS: [&str; 6] = ["#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2"];
const STYLE: &str = ":root{color-scheme:light dark}body{font:15px system-ui;max-width:56rem;margin:2rem auto;padding:0 1rem}\
    td,th{padding:.2rem .8rem;text-align:right}td:first-child{text-align:left}svg{width:100%;font-size:12px;fill:currentColor}";

pub fn report(title: &str, outcomes: &[Outcome]) -> String {
    let jobs = || outcomes.iter().flat_map(|outcome| &outcome.jobs);
    let origin = jobs().map(|job| job.submit).min().unwrap_or(0);
    let bucket = (jobs().map(Finished::end).max().unwrap_or(0) - origin) / POINTS as i64 + 1;
    let days: Vec<_> = (0..POINTS)
        .map(|at| format!("{:.3}", (at as i64 * bucket) as f64 / 86_400_000.0))
        .collect();
    let busy = |it: &Outcome| {
        let weight =
            |job: &Finished| 100.0 * job.cpu_milli as f64 / it.capacity.cpu_milli.max(1) as f64;
        over_time(
            it.jobs
                .iter()
                .flat_map(|job| job.runs.iter().map(move |run| (run.start, run.end, weight(job)))),
            origin,
            bucket,
        )
    };
    let queue = |it: &Outcome| {
        over_time(
            it.jobs.iter().map(|job| (job.submit, job.submit + job.wait(), 1.0)),
            origin,
            bucket,
        )
    };

    let size = |job: &Finished| job.cpu_milli.div_ceil(1000).next_power_of_two();
    let sizes: Vec<_> =
        jobs().map(size).collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let waits = |it: &Outcome| {
        sizes
            .iter()
            .map(|&class| mean_wait_hours(it.jobs.iter().filter(|job| size(job) == class)))
            .collect()
    };

    let mut work = BTreeMap::new();
    jobs().for_each(|job| *work.entry(job.user.as_str()).or_insert(0.0) += job.work());
    let mut users: Vec<_> = work.keys().copied().collect();
    users.sort_by(|a, b| work[b].total_cmp(&work[a]));
    users.truncate(USERS);
    let shares = |it: &Outcome| {
        let total: f64 = it.jobs.iter().map(Finished::work).sum();
        users
            .iter()
            .map(|&user| {
                it.jobs.iter().filter(|job| job.user == user).map(Finished::work).sum::<f64>()
                    * 100.0
                    / total.max(1.0)
            })
            .collect()
    };
    let user_waits = |it: &Outcome| {
        users
            .iter()
            .map(|&user| mean_wait_hours(it.jobs.iter().filter(|job| job.user == user)))
            .collect()
    };

    let each =
        |series: &dyn Fn(&Outcome) -> Vec<f64>| outcomes.iter().map(series).collect::<Vec<_>>();
    let page = html! {
        (DOCTYPE) meta charset="utf-8"; meta name="viewport" content="width=device-width"; title { (title) } style { (PreEscaped(STYLE)) }
        h1 { (title) }
        table {
            tr { @for name in ["", "Jobs", "Mean wait (s)", "Longest wait (s)", "Bounded slowdown", "Utilisation"] { th { (name) } } }
            @for (Outcome { summary: it, .. }, colour) in outcomes.iter().zip(COLOURS.iter().cycle()) {
                tr {
                    td { span style={ "color:" (colour) } { "■ " } (it.name) } td { (it.jobs) }
                    @for figure in [it.mean_wait_s, it.max_wait_s, it.mean_bounded_slowdown] { td { (format!("{figure:.1}")) } }
                    td { (format!("{:.1}%", 100.0 * it.utilization)) }
                }
            }
        }
        (plot("Utilisation (% of CPUs), by day", &days, &each(&busy), false))
        (plot("Jobs waiting, by day", &days, &each(&queue), false))
        (plot("Mean wait (hours), by job size (CPUs, up to)", &sizes, &each(&waits), true))
        (plot("Share of the work (%), by user", &users, &each(&shares), true))
        (plot("Mean wait (hours), by user", &users, &each(&user_waits), true))
    };
    page.into_string()
}

fn mean_wait_hours<'a>(jobs: impl Iterator<Item = &'a Finished>) -> f64 {
    let (count, total) =
        jobs.fold((0_u32, 0.0), |(count, total), job| (count + 1, total + job.wait() as f64));
    total / f64::from(count.max(1)) / 3_600_000.0
}

/// The mean, in each bucket, of the weights of the spans that are open.
fn over_time(spans: impl Iterator<Item = (i64, i64, f64)>, origin: i64, bucket: i64) -> Vec<f64> {
    let mut means = vec![0.0; POINTS];
    for (start, end, weight) in
        spans.map(|(start, end, weight)| (start - origin, end - origin, weight))
    {
        for at in start / bucket..=end / bucket {
            means[at as usize] += weight
                * (end.min((at + 1) * bucket) - start.max(at * bucket)) as f64
                / bucket as f64;
        }
    }
    means
}

fn plot(title: &str, labels: &[impl ToString], series: &[Vec<f64>], as_bars: bool) -> Markup {
    let top = series.iter().flatten().fold(1e-9, |top: f64, &value| top.max(value));
    let pitch = 740.0 / labels.len().max(1) as f64;
    let (x, y) = (|at: usize| 55.0 + pitch * at as f64, |value: f64| 190.0 - 180.0 * value / top);
    let bar = 0.8 * pitch / series.len() as f64;
    html! {
        h2 { (title) }
        svg viewBox="0 0 800 215" role="img" aria-label=(title) {
            @for value in [0.0, top / 2.0, top] {
                line x1="55" x2="795" y1=(y(value)) y2=(y(value)) stroke="#8884" {}
                text x="50" y=(y(value) + 4.0) text-anchor="end" { (format!("{value:.1}")) }
            }
            @for (at, label) in labels.iter().enumerate().step_by(labels.len() / 14 + 1) {
                text x=(x(at) + 0.4 * pitch) y="208" text-anchor="middle" { (label.to_string().chars().take(6).collect::<String>()) }
            }
            @for ((values, colour), number) in series.iter().zip(COLOURS.iter().cycle()).zip(0..) {
                @if as_bars {
                    @for (at, &value) in values.iter().enumerate() {
                        rect x=(x(at) + f64::from(number) * bar) y=(y(value)) width=(bar) height=(190.0 - y(value)) fill=(colour) {}
                    }
                } @else {
                    @let points: String = values.iter().enumerate().map(|(at, &it)| format!("{:.1},{:.1} ", x(at), y(it))).collect();
                    polyline points=(points) fill="none" stroke=(colour) stroke-width="1.5" {}
                }
            }
        }
    }
}
