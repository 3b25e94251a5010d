//! A pipeline, or a job and those that it waits for, as boxes and arrows from left to right.

use std::collections::HashMap;

use maud::{Markup, html};
use rota_model::JobId;
use rota_model::graph::GraphJob;

use super::shared::{name_of, standing};
use crate::pages::kit::job_path;
use crate::pages::kit::parts::card;

/// In pixels.
const BOX_HEIGHT: usize = 44;
const ROW_GAP: usize = 12;
const COLUMN_GAP: usize = 48;
const LETTER_WIDTH: usize = 8;
const PADDING: usize = 10;
const LEAST_LETTERS: usize = 18;
/// A longer name loses its middle, since names that are alike tend to differ at an end.
const MOST_LETTERS: usize = 32;

/// Where a job's box is.
#[derive(Clone, Copy)]
struct Spot {
    column: usize,
    row: usize,
}

/// `jobs` are in the order of their ids, so parents come first.
pub(super) fn graph(jobs: &[GraphJob], current: JobId) -> Markup {
    let spots = lay_out(jobs);
    let longest = jobs.iter().map(|one| one.job.name.chars().count()).max().unwrap_or(0);
    let box_width = longest.clamp(LEAST_LETTERS, MOST_LETTERS) * LETTER_WIDTH + 2 * PADDING;
    let corner = |job: JobId| {
        let Spot { column, row } = spots[&job];
        (1 + column * (box_width + COLUMN_GAP), 1 + row * (BOX_HEIGHT + ROW_GAP))
    };
    let corners = || jobs.iter().map(|one| corner(one.job.id));
    let width = corners().map(|(left, _)| left).max().unwrap_or(0) + box_width + 1;
    let height = corners().map(|(_, top)| top).max().unwrap_or(0) + BOX_HEIGHT + 1;

    let drawing = html! {
        .scroll { svg.graph width=(width) height=(height) {
            @for one in jobs {
                @for &parent in &one.after {
                    @let (left, top) = corner(parent);
                    (arrow((left + box_width, top), corner(one.job.id)))
                }
            }
            @for one in jobs { (job_box(one, corner(one.job.id), box_width, current)) }
        } }
    };
    let pipeline =
        jobs.iter().find(|one| one.job.id == current).and_then(|one| one.job.pipeline.as_ref());
    let title = pipeline.map_or("What it waits for".to_owned(), |name| format!("Pipeline {name}"));
    card("graph", title, drawing)
}

/// Each job goes in the column after its last parent's, and as near to that parent's row as is free.
fn lay_out(jobs: &[GraphJob]) -> HashMap<JobId, Spot> {
    let mut spots = HashMap::<JobId, Spot>::new();
    let mut first_free_rows = Vec::new();
    for one in jobs {
        let last_parent = one
            .after
            .iter()
            .map(|parent| spots[parent])
            .min_by_key(|spot| (usize::MAX - spot.column, spot.row));
        let column = last_parent.map_or(0, |spot| spot.column + 1);
        first_free_rows.resize(first_free_rows.len().max(column + 1), 0);
        let row = first_free_rows[column].max(last_parent.map_or(0, |spot| spot.row));
        first_free_rows[column] = row + 1;
        spots.insert(one.job.id, Spot { column, row });
    }
    spots
}

/// From the side of one box to that of another, given by the tops of those sides.
fn arrow((from_x, from_top): (usize, usize), (to_x, to_top): (usize, usize)) -> Markup {
    let from_y = from_top + BOX_HEIGHT / 2;
    let to_y = to_top + BOX_HEIGHT / 2;
    let bend = to_x - COLUMN_GAP / 2;
    let start_of_bend = to_x - COLUMN_GAP;
    let line =
        format!("M{from_x},{from_y}H{start_of_bend}C{bend},{from_y} {bend},{to_y} {to_x},{to_y}");
    html! { path d={ (line) "l-6,-4m6,4l-6,4" } {} }
}

fn job_box(one: &GraphJob, (left, top): (usize, usize), width: usize, current: JobId) -> Markup {
    let job = &one.job;
    let state = standing(job);
    let parents: Vec<_> = one.after.iter().map(JobId::to_string).collect();
    html! {
        a id={ "box-" (job.id) } class=(state) href=(job_path(job.id))
            aria-current=[(job.id == current).then_some("page")] {
            title {
                "Job " (job.id) ", " (name_of(job)) ", " (state)
                @if !parents.is_empty() { ", after " (parents.join(", ")) }
            }
            rect x=(left) y=(top) width=(width) height=(BOX_HEIGHT) rx="6" {}
            text x=(left + PADDING) y=(top + 18) { (shortened(name_of(job))) }
            text.state x=(left + PADDING) y=(top + 35) {
                (state)
                @if job.tasks.total() > 1 { " " (job.tasks.finished()) "/" (job.tasks.total()) }
            }
        }
    }
}

fn shortened(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= MOST_LETTERS {
        return name.to_owned();
    }
    let start = &letters[..MOST_LETTERS / 2 - 1];
    let end = &letters[letters.len() - MOST_LETTERS / 2..];
    start.iter().chain(&['…']).chain(end).collect()
}
