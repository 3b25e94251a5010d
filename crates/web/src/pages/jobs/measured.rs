//! What a job's tasks use, against what they asked for.

use maud::{Markup, html};
use rota_model::efficiency::Efficiency;
use rota_model::live::JobUse;
use rota_model::units::{MILLI_PER_UNIT, Milli};
use rota_model::view::JobView;
use rota_protocol::Failure;
use rota_protocol::calls::{GetEfficiency, ListUse};

use super::shared::{chosen_job, name_of};
use crate::pages::kit::parts::{card, fact, fact_if, meter, percent, size, span};
use crate::pages::kit::plot::figure;
use crate::pages::kit::{Answer, Page, Request, Viewer, job_path};

/// A job with more tasks than this has its use on a page of its own, which does not refresh. Each
/// running task's node must be asked, and each ended task read from the store.
const MOST_RUNNING_INLINE: u64 = 100;
const MOST_ENDED_INLINE: u64 = 2000;

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let job = chosen_job(request).await?;
    let (now, so_far) = tokio::join!(use_now(viewer, &job), use_so_far(viewer, &job));
    let body = html! {
        p.actions { a href=(job_path(job.id)) { "Back to the job" } }
        @if job.started_at.is_none() { p.empty { "None of its tasks has started." } }
        .grid.halves { (now?) (so_far?) }
    };
    Ok(Page::still(format!("Use of job {}: {}", job.id, name_of(&job)), body).into())
}

/// The cards for the job's own page.
pub(super) async fn cards(viewer: &Viewer, job: &JobView) -> Markup {
    if job.tasks.running > MOST_RUNNING_INLINE || job.tasks.finished() > MOST_ENDED_INLINE {
        let link = html! { a href={ (job_path(job.id)) "/use" } { "Measure its tasks" } };
        return card("use", "Use against what it asked for", link);
    }
    let (now, so_far) =
        tokio::join!(Viewer::briefly(use_now(viewer, job)), use_so_far(viewer, job));
    let excuse = |failure: Failure| card("use", "Use", html! { p.sentence { (failure) "." } });
    html! { (now.unwrap_or_else(excuse)) (so_far.unwrap_or_else(excuse)) }
}

async fn use_now(viewer: &Viewer, job: &JobView) -> Result<Markup, Failure> {
    if job.tasks.running == 0 {
        return Ok(html! {});
    }
    let Some(JobUse { running, asked, used, .. }) =
        viewer.call(ListUse { job: Some(job.id) }).await?.pop()
    else {
        return Ok(html! {});
    };
    let facts = html! {
        dl {
            (fact("CPUs now", cpus(f64::from(used.cpu_percent) / 100.0, asked.cpus)))
            (fact("Memory now", memory(used.rss_mib, asked.memory_mib)))
            (fact_if("GPUs now", used.gpu_percent.map(|busy| gpus(busy, used.gpu_memory_mib))))
        }
    };
    let title =
        html! { "Use against what it asked for" @if running > 1 { ", over " (running) " tasks" } };
    Ok(card("use-now", title, facts))
}

async fn use_so_far(viewer: &Viewer, job: &JobView) -> Result<Markup, Failure> {
    if job.tasks.finished() == 0 {
        return Ok(html! {});
    }
    let efficiency = viewer.call(GetEfficiency { job: job.id }).await?;
    Ok(efficiency.as_ref().map(efficiency_card).unwrap_or_default())
}

fn efficiency_card(ended: &Efficiency) -> Markup {
    let longest = span(ended.longest_s);
    let time = match ended.time_limit_s {
        Some(limit) => {
            meter(percent(ended.longest_s, limit), format!("{longest} of {}", span(limit)))
        }
        None => html! { (longest) ", with no limit" },
    };
    let facts = html! {
        dl {
            (fact("Mean CPUs", cpus(ended.mean_cpus, ended.asked.cpus)))
            (fact("Peak memory", memory(ended.max_rss_mib, ended.asked.memory_mib)))
            (fact_if("Mean GPUs", ended.gpu_percent.map(|busy| gpus(busy, ended.max_gpu_memory_mib))))
            (fact("Longest run", time))
            (fact_if("Next time", ended.next_time.as_ref().map(|options| html! { code { (options) } })))
        }
    };
    card("use-ended", "What its ended tasks used, against what each asked for", facts)
}

pub(crate) fn cpus(used: f64, asked: Milli) -> Markup {
    let whole = asked.0 as f64 / MILLI_PER_UNIT as f64;
    meter(percent(used, whole), format!("{} of {asked}", figure(used)))
}

pub(crate) fn memory(used_mib: u64, asked_mib: u64) -> Markup {
    match asked_mib {
        0 => html! { (size(used_mib)) ", with no limit" },
        _ => {
            let words = format!("{} of {}", size(used_mib), size(asked_mib));
            meter(percent(used_mib as f64, asked_mib as f64), words)
        }
    }
}

fn gpus(busy_percent: u32, memory_mib: Option<u64>) -> Markup {
    let words =
        html! { (busy_percent) "% busy" @if let Some(mib) = memory_mib { ", " (size(mib)) } };
    meter(f64::from(busy_percent.min(100)), words)
}
