//! The first page: how busy the cluster is and has been, and its latest jobs.

use std::fmt::Display;

use actix::Addr;
use actix_web::web::Data;
use maud::{Markup, Render, html};
use rota_model::Amount;
use rota_model::units::Milli;
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListJobs, Status};

use super::history::{GetSamples, HistoryActor, Sample};
use super::jobs::list::job_table;
use super::kit::parts::{card, percent, size};
use super::kit::plot::line_plot;
use super::kit::{Answer, Page, Request, Viewer};

const LATEST_JOBS: usize = 8;

pub(super) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let history: &Data<Addr<HistoryActor>> =
        request.http.app_data().expect("the app is given the history");
    let status = viewer.call(GetStatus {}).await?;
    let now = Sample::take(&viewer.visitor.manager).await?;
    let mut samples = history.send(GetSamples).await.unwrap_or_default();
    samples.push(now);
    let jobs = viewer.call(ListJobs { limit: LATEST_JOBS, ..ListJobs::default() }).await?;
    let body = html! {
        @if status.manager.safe_mode {
            p #safe-mode.notice.pending {
                "The manager is in safe mode, or is waiting for its nodes to report."
            }
        }
        .grid #figures { (figures(&status, &now)) }
        .grid.halves #plots {
            (cpu_plot(viewer, &samples))
            (queue_plot(viewer, &samples))
        }
        (card("latest", "Latest jobs", job_table(viewer, &jobs)))
    };
    Ok(Page::live("Overview", body).into())
}

fn figures(status: &Status, now: &Sample) -> Markup {
    let Status { jobs, nodes, .. } = status;
    let resource = |name, part: fn(Amount) -> u64, unit: fn(u64) -> String| {
        let used = part(now.used);
        let all = part(now.capacity);
        let draining = part(status.draining_capacity.amount());
        let detail = html! {
            (unit(used)) " of " (unit(all))
            @if draining > 0 { ", with " (unit(draining)) " on draining nodes" }
        };
        figure(name, format!("{:.0}%", percent(used as f64, all as f64)), detail)
    };
    let count = |milli| Milli(milli).to_string();
    html! {
        (resource("CPUs", |amount| amount.cpu_milli, count))
        (resource("Memory", |amount| amount.memory_mib, size))
        @if now.capacity.gpu_milli > 0 { (resource("GPUs", |amount| amount.gpu_milli, count)) }
        (figure("Jobs running", jobs.running, html! {
            a href="/jobs?state=pending" { (jobs.pending) " waiting" }
        }))
        (figure("Nodes up", nodes.up, html! {
            a href="/nodes?state=draining" { (nodes.draining) " draining" } ", "
            a href="/nodes?state=lost" { (nodes.lost) " lost" }
        }))
    }
}

fn figure(name: &str, figure: impl Display, detail: impl Render) -> Markup {
    let id = name.to_lowercase().replace(' ', "-");
    card(&id, name, html! { .figure { (figure) } small { (detail) } })
}

fn cpu_plot(viewer: &Viewer, samples: &[Sample]) -> Markup {
    let title = "CPUs granted";
    let point = |sample: &Sample| {
        (sample.at, percent(sample.used.cpu_milli as f64, sample.capacity.cpu_milli as f64))
    };
    let points: Vec<_> = samples.iter().map(point).collect();
    let plot = line_plot(viewer, title, "running", (100.0, "100%"), &points);
    card("cpu-plot", title, html! { (plot) small { a href="/usage" { "Usage over weeks" } } })
}

fn queue_plot(viewer: &Viewer, samples: &[Sample]) -> Markup {
    let title = "Jobs waiting";
    let longest = samples.iter().map(|sample| sample.waiting_jobs).fold(1, u64::max);
    let points: Vec<_> =
        samples.iter().map(|sample| (sample.at, sample.waiting_jobs as f64)).collect();
    let top = (longest as f64, &*longest.to_string());
    card("queue-plot", title, line_plot(viewer, title, "pending", top, &points))
}
