//! The first page: how busy the cluster is and has been, and its latest jobs.

use std::fmt::Display;

use actix::Addr;
use actix_web::web::Data;
use maud::{Markup, html};
use rota_model::units::{Mib, Milli};
use rota_protocol::Failure;
use rota_protocol::calls::{GetStatus, ListJobs, Status};

use super::history::{GetSamples, HistoryActor, Sample};
use super::jobs;
use super::page::{Page, PageRequest};
use super::parts::{percent, time};

const LATEST_JOBS: usize = 8;

pub(super) async fn show(request: PageRequest<()>) -> Result<Page, Failure> {
    let visitor = &request.visitor;
    let history: &Data<Addr<HistoryActor>> =
        request.http.app_data().expect("the app is given the history");
    let status = visitor.call(GetStatus {}).await?;
    let now = Sample::take(&visitor.manager).await?;
    let mut samples = history.send(GetSamples).await.unwrap_or_default();
    samples.push(now);
    let jobs = visitor.call(ListJobs { limit: LATEST_JOBS, ..ListJobs::default() }).await?;
    let body = html! {
        div #overview data-live {
            @if status.manager.safe_mode {
                p.empty { "The manager is in safe mode, or is waiting for its nodes to report." }
            }
            .grid { (figures(&status, &now)) }
            .grid style="--least:20rem" {
                (cpu_plot(&samples))
                (queue_plot(&samples))
            }
            (jobs::table(&jobs))
        }
    };
    Ok(Page::titled("Overview", body))
}

fn figures(status: &Status, now: &Sample) -> Markup {
    let Sample { used, capacity, .. } = now;
    let Status { jobs, nodes, .. } = status;
    html! {
        (resource_card("CPUs", used.cpu_milli, capacity.cpu_milli, Milli))
        (resource_card("Memory", used.memory_mib, capacity.memory_mib, Mib))
        (resource_card("GPUs", used.gpu_milli, capacity.gpu_milli, Milli))
        (card("Jobs running", jobs.running, format!("{} waiting", jobs.pending)))
        (card("Nodes up", nodes.up, format!("{} draining, {} lost", nodes.draining, nodes.lost)))
    }
}

fn resource_card<Unit: Display>(name: &str, used: u64, all: u64, unit: fn(u64) -> Unit) -> Markup {
    let share = format!("{:.0}%", percent(used as f64, all as f64));
    card(name, share, format!("{} of {}", unit(used), unit(all)))
}

fn card(name: &str, figure: impl Display, detail: String) -> Markup {
    html! {
        .card {
            h2 { (name) }
            .figure { (figure) }
            small { (detail) }
        }
    }
}

fn cpu_plot(samples: &[Sample]) -> Markup {
    plot("CPUs in use, from 0 to 100%", "running", samples, |sample| {
        percent(sample.used.cpu_milli as f64, sample.capacity.cpu_milli as f64)
    })
}

fn queue_plot(samples: &[Sample]) -> Markup {
    let longest = samples.iter().map(|sample| sample.waiting_jobs).fold(1, u64::max);
    plot(&format!("Jobs waiting, from 0 to {longest}"), "pending", samples, |sample| {
        percent(sample.waiting_jobs as f64, longest as f64)
    })
}

/// Plots at least one sample, in the colour of a CSS `class`. Both axes run from 0 to 100.
fn plot(title: &str, class: &str, samples: &[Sample], height: impl Fn(&Sample) -> f64) -> Markup {
    let first = samples[0].at;
    let last = samples[samples.len() - 1].at;
    let mut points = String::new();
    for sample in samples {
        let x = percent((sample.at.0 - first.0) as f64, (last.0 - first.0) as f64);
        let y = 100.0 - height(sample);
        points.push_str(&format!("{x:.2},{y:.1} "));
    }
    html! {
        .card {
            h2 { (title) }
            svg class=(class) viewBox="0 -2 100 103" preserveAspectRatio="none" role="img" aria-label=(title) {
                polygon points={ "0,100 " (points) "100,100" } stroke="none" {}
                polyline points=(points) fill="none" stroke-width="2" vector-effect="non-scaling-stroke" {}
            }
            small.ends { (time(first)) "now" }
        }
    }
}
