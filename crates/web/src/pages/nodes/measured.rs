//! What a node says of itself now: its tasks, and its GPUs with who has each.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rota_model::JobId;
use rota_model::live::{GpuUse, NodeUse, TaskUse};
use rota_protocol::calls::GetJob;

use crate::pages::jobs::measured::{cpus, memory};
use crate::pages::kit::parts::{card, maybe, meter};
use crate::pages::kit::table::{Paged, Row, table};
use crate::pages::kit::{Viewer, address, job_path, node_path};

const ROWS: usize = 100;

pub(super) async fn tasks_card(
    viewer: &Viewer,
    node: &str,
    measured: &NodeUse,
    page: Option<usize>,
) -> Markup {
    let paged = Paged::of(&measured.tasks, page, ROWS);
    let mut names = BTreeMap::<JobId, String>::new();
    for task in paged.rows {
        // A node may still be ending the tasks of a job that has been forgotten.
        if !names.contains_key(&task.job)
            && let Ok(job) = viewer.call(GetJob { job: task.job }).await
        {
            names.insert(job.id, job.name);
        }
    }
    let row = |(place, task): (usize, &TaskUse)| {
        let cells = [
            html! { .name { (task_link(task)) " " (maybe(names.get(&task.job))) } },
            html! { (task.user) },
            cpus(f64::from(task.used.cpu_percent) / 100.0, task.asked.cpus),
            memory(task.used.rss_mib, task.asked.memory_mib),
            maybe(Some(task.asked.gpus).filter(|gpus| gpus.0 > 0).map(|gpus| gpus.to_string())),
        ];
        // A task may hold several grants on one node.
        let repeats = paged.rows[..place]
            .iter()
            .filter(|other| (other.job, other.task) == (task.job, task.task));
        Row { id: format!("task-{}-{}-{}", task.job, task.task, repeats.count()), cells }
    };
    let body = html! {
        @if measured.tasks.is_empty() {
            p.empty { "Nothing runs here." }
        } @else {
            (table("Tasks", ["Task", "User", "CPUs", "Memory", "GPUs"], paged.rows.iter().enumerate().map(row)))
            (paged.links("tasks", |page| address(&node_path(node), [("page", page)])))
        }
    };
    card("tasks", "Its tasks, with their use against what they asked for", body)
}

pub(super) fn gpus_card(measured: &NodeUse) -> Markup {
    let row = |(index, gpu): (usize, &GpuUse)| {
        let holds_it = |task: &&TaskUse| task.gpu_indexes.contains(&(index as u32));
        let holders: Vec<_> = measured.tasks.iter().filter(holds_it).collect();
        let cells = [
            html! { .name { (gpu.id) @if let Some(model) = &gpu.model { " " small { (model) } } } },
            html! {
                @if holders.is_empty() { small { "nobody" } }
                @for task in holders { div { (task.user) ", in " (task_link(task)) } }
            },
            maybe(gpu.percent.map(|busy| meter(f64::from(busy.min(100)), format!("{busy}%")))),
            maybe(gpu.memory_mib.map(|used| memory(used, gpu.total_memory_mib.unwrap_or(0)))),
        ];
        Row { id: format!("gpu-{index}"), cells }
    };
    let rows = measured.gpus.iter().enumerate().map(row);
    card("gpus", "GPUs", table("GPUs", ["GPU", "Held by", "Busy", "Memory"], rows))
}

fn task_link(task: &TaskUse) -> Markup {
    html! { a href=(job_path(task.job)) { (task.job) "." (task.task) } }
}
