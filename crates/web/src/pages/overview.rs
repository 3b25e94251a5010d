use actix::Addr;
use actix_web::web::Data;
use maud::{Markup, html};
use rota_model::units::{Mib, Milli};
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListJobs};

use super::history::{GetSamples, Sample};
use super::{HistoryActor, Page, Visit, percent, time};

pub(super) async fn show(visit: &Visit, (): ()) -> Result<Page, Failure> {
    let history =
        visit.request.app_data::<Data<Addr<HistoryActor>>>().expect("the app is given the history");
    let (status, now) =
        (visit.visitor.call(GetStatus {}).await?, Sample::take(&visit.visitor.cluster).await?);
    let samples = [history.send(GetSamples).await.unwrap_or_default(), vec![now]].concat();
    let jobs = visit.visitor.call(ListJobs { limit: 8, ..ListJobs::default() }).await?;
    let (used, all, nodes) = (now.used, now.capacity, status.nodes);
    let share = |used: u64, all: u64| format!("{:.0}%", percent(used as f64, all as f64));
    let figures = [
        (
            "CPUs",
            share(used.cpu_milli, all.cpu_milli),
            format!("{} of {}", Milli(used.cpu_milli), Milli(all.cpu_milli)),
        ),
        (
            "Memory",
            share(used.memory_mib, all.memory_mib),
            format!("{} of {}", Mib(used.memory_mib), Mib(all.memory_mib)),
        ),
        (
            "GPUs",
            share(used.gpu_milli, all.gpu_milli),
            format!("{} of {}", Milli(used.gpu_milli), Milli(all.gpu_milli)),
        ),
        (
            "Jobs running",
            status.jobs.running.to_string(),
            format!("{} waiting", status.jobs.pending),
        ),
        (
            "Nodes up",
            nodes.up.to_string(),
            format!("{} draining, {} lost", nodes.draining, nodes.lost),
        ),
    ];
    let longest_queue = samples.iter().map(|sample| sample.waiting_jobs).fold(1, u64::max);
    let body = html! {
        div #overview data-live {
            @if status.manager.safe_mode { p.empty { "The manager is in safe mode, or is waiting for its nodes to report." } }
            .grid { @for (name, figure, detail) in figures { .card { h2 { (name) } .figure { (figure) } small { (detail) } } } }
            .grid style="--least:20rem" {
                (plot("CPUs in use, from 0 to 100%", "running", &samples, |it| percent(it.used.cpu_milli as f64, it.capacity.cpu_milli as f64)))
                (plot(&format!("Jobs waiting, from 0 to {longest_queue}"), "pending", &samples, |it| percent(it.waiting_jobs as f64, longest_queue as f64)))
            }
            (super::jobs::table(&jobs))
        }
    };
    Ok(Page::Show("Overview".to_owned(), body))
}

fn plot(title: &str, tone: &str, samples: &[Sample], height: impl Fn(&Sample) -> f64) -> Markup {
    let (first, last) = (samples[0].at, samples[samples.len() - 1].at);
    let point = |it: &Sample| {
        format!(
            "{:.2},{:.1} ",
            percent((it.at.0 - first.0) as f64, (last.0 - first.0) as f64),
            100.0 - height(it)
        )
    };
    let points: String = samples.iter().map(point).collect();
    html! {
        .card {
            h2 { (title) }
            svg class=(tone) viewBox="0 -2 100 103" preserveAspectRatio="none" role="img" aria-label=(title) {
                polygon points={ "0,100 " (points) "100,100" } stroke="none" {}
                polyline points=(points) fill="none" stroke-width="2" vector-effect="non-scaling-stroke" {}
            }
            small.ends { (time(Some(first))) "now" }
        }
    }
}
