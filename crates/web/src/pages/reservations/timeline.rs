//! Reservations and maintenance from now on, in a row for each node.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};
use rota_model::reservation::ReservationView;
use rota_model::{Name, Timestamp};

use super::shared::standing;
use crate::pages::kit::parts::{bar, node_link, place};
use crate::pages::kit::plot::time_axis;
use crate::pages::kit::table::Paged;
use crate::pages::kit::{Viewer, reservation_path};

const ROWS: usize = 25;
const LEAST_LENGTH: Duration = Duration::from_secs(3600);
/// What a timeline shows of a reservation that repeats, unless it is asked for more.
const LENGTH_WITH_REPEATS: Duration = Duration::from_secs(24 * 3600);
/// A gap of less than this part of the timeline cannot be seen, and is closed.
const FINEST_PART: i64 = 400;
/// The percent of the timeline that a reservation takes at least, so that its label can be pressed.
const LABEL_PERCENT: f64 = 12.0;
/// How many reservations of one node are drawn one below another.
const MOST_LANES: usize = 6;

/// One reservation on one node.
#[derive(Clone)]
struct Stay<'a> {
    view: &'a ReservationView,
    /// When it is there, or in its first repeat.
    times: Range<i64>,
}

/// Which reservations are on which nodes, within a span of time.
pub(crate) struct Timeline<'a> {
    track: Range<i64>,
    /// Maintenance of all nodes is under no name, and so comes first.
    by_node: BTreeMap<Option<&'a Name>, Vec<Stay<'a>>>,
}

impl<'a> Timeline<'a> {
    /// With no `length`, it is long enough for all of them.
    pub(crate) fn new(
        now: Timestamp,
        views: &'a [ReservationView],
        length: Option<Duration>,
    ) -> Self {
        let live = || views.iter().filter(|view| view.is_live());
        let last_shown = |view: &ReservationView| {
            let repeats_until = view.period_s.map(|_| now + LENGTH_WITH_REPEATS);
            view.end.max(repeats_until)
        };
        let fitted = live().filter_map(last_shown).fold(now + LEAST_LENGTH, Timestamp::max);
        let track = now.0..length.map_or(fitted, |length| now + length).0;

        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for view in live() {
            let (Some(start), Some(end)) = (view.start, view.end) else { continue };
            let mut add = |node, times: Range<i64>| {
                if times.start < track.end && (view.period_s.is_some() || track.start < times.end) {
                    by_node.entry(node).or_default().push(Stay { view, times });
                }
            };
            if view.maintenance && view.nodes.is_empty() {
                add(None, start.0..end.0);
            }
            for (place, node) in view.nodes.iter().enumerate() {
                let own = view.node_times.get(place).map(|times| times.start.0..times.end.0);
                add(Some(node), own.unwrap_or(start.0..end.0));
            }
        }
        Self { track, by_node }
    }

    pub(crate) fn of_node(mut self, name: &Name) -> Self {
        self.by_node.retain(|node, _| node.is_none_or(|node| node == name));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    /// Draws one page of its nodes.
    pub(crate) fn draw(
        &self,
        viewer: &Viewer,
        page: Option<usize>,
        address_of: impl Fn(usize) -> String,
    ) -> Markup {
        let rows = Vec::from_iter(&self.by_node);
        let paged = Paged::of(&rows, page, ROWS);
        html! {
            .timeline {
                div { small { (viewer.local(viewer.now()).strftime("%Z")) } (time_axis(viewer, &self.track)) }
                @for (node, stays) in paged.rows {
                    div id={ "line-" (node.map_or("", |node| node)) } {
                        .name { @if let Some(node) = node { (node_link(node)) } @else { "All nodes" } }
                        div { (self.lanes(viewer, stays)) }
                    }
                }
            }
            (paged.links("nodes", address_of))
        }
    }

    /// Each stay goes in the first lane that has room for it.
    fn lanes(&self, viewer: &Viewer, stays: &[Stay<'_>]) -> Markup {
        let mut stays = stays.to_vec();
        stays.sort_by_key(|stay| (!stay.view.maintenance, stay.times.start));
        let mut lanes: Vec<Vec<(Range<f64>, Markup)>> = Vec::new();
        let mut left_out = 0;
        for stay in &stays {
            let stretches = stay.stretches(&self.track);
            let (Some(first), Some(last)) = (stretches.first(), stretches.last()) else { continue };
            let left = place(first.start, &self.track).min(100.0 - LABEL_PERCENT);
            let extent = left..place(last.end, &self.track).max(left + LABEL_PERCENT);
            let is_clear = |(other, _): &(Range<f64>, _)| {
                other.end <= extent.start || extent.end <= other.start
            };
            let lane =
                lanes.iter().position(|lane| lane.iter().all(is_clear)).unwrap_or(lanes.len());
            if lane == MOST_LANES {
                left_out += 1;
                continue;
            }
            lanes.resize_with(lanes.len().max(lane + 1), Vec::new);
            let drawn = stay.draw(viewer, &stretches, &extent, &self.track);
            lanes[lane].push((extent, drawn));
        }
        html! {
            @for lane in lanes { .lane { @for (_, drawn) in lane { (drawn) } } }
            @if left_out > 0 { small { (left_out) " more are not drawn. A shorter time has room for more." } }
        }
    }
}

impl Stay<'_> {
    /// The times within `track` at which it holds anything, in order.
    fn stretches(&self, track: &Range<i64>) -> Vec<Range<i64>> {
        let finest = (track.end - track.start) / FINEST_PART;
        let mut once = Vec::new();
        for run in &self.view.allocation {
            join(&mut once, run.start.0..run.end.0, &self.times, finest);
        }
        if self.view.maintenance {
            once.push(self.times.clone());
        }
        let period = self.view.period_s.map(|period| ((period * 1000.0) as i64).max(1));
        // Repeats that are too close to be told apart are drawn as one stretch.
        if period.is_some_and(|period| period <= finest) {
            return vec![Range { start: self.times.start.max(track.start), end: track.end }];
        }
        let mut shift =
            period.map_or(0, |period| (track.start - self.times.end).max(0) / period * period);
        let mut all = Vec::new();
        while self.times.start + shift < track.end {
            for stretch in &once {
                join(&mut all, stretch.start + shift..stretch.end + shift, track, finest);
            }
            let Some(period) = period else { break };
            shift += period;
        }
        all
    }

    fn draw(
        &self,
        viewer: &Viewer,
        stretches: &[Range<i64>],
        extent: &Range<f64>,
        track: &Range<i64>,
    ) -> Markup {
        let view = self.view;
        let id = view.id.unwrap_or_default();
        let (class, kind) = match view.maintenance {
            true => ("maintenance".to_owned(), "Maintenance"),
            false => (standing(view), "Reservation"),
        };
        let time = |time| viewer.local(Timestamp(time)).strftime("%F %R %Z");
        let title = format!(
            "{kind} {id} {}, of {}, {}: {} to {}",
            view.name,
            view.user,
            standing(view),
            time(self.times.start),
            time(self.times.end)
        );
        let style = format!("left:{:.2}%;width:{:.2}%", extent.start, extent.end - extent.start);
        html! {
            @for stretch in stretches { (bar(stretch.clone(), track, &class)) }
            a href=(reservation_path(id)) style=(style) title=(title) aria-label=(title) { (id) " " (view.name) }
        }
    }
}

/// Adds the part of `next` that is `within`, and joins it to the last stretch if the gap is small.
fn join(stretches: &mut Vec<Range<i64>>, next: Range<i64>, within: &Range<i64>, finest: i64) {
    let next = next.start.max(within.start)..next.end.min(within.end);
    match stretches.last_mut() {
        _ if next.is_empty() => {}
        Some(last) if next.start <= last.end + finest => last.end = last.end.max(next.end),
        _ => stretches.push(next),
    }
}

#[cfg(test)]
mod tests {
    use rota_model::reservation::RunView;

    use super::*;

    fn stretches(period_s: Option<f64>, on_node: Range<i64>, track: Range<i64>) -> Vec<Range<i64>> {
        let run = |start, end| RunView {
            start: Timestamp(start),
            end: Timestamp(end),
            ..RunView::default()
        };
        let allocation = vec![run(0, 100), run(100, 200), run(300, 400)];
        let view = ReservationView { allocation, period_s, ..ReservationView::default() };
        Stay { view: &view, times: on_node }.stretches(&track)
    }

    #[test]
    fn a_node_shows_only_its_own_part_of_a_reservation() {
        assert_eq!(stretches(None, 0..400, 50..1000), [50..200, 300..400]);
        assert_eq!(stretches(None, 100..350, 0..1000), [100..200, 300..350]);
    }

    #[test]
    fn repeats_are_drawn_however_long_ago_the_first_was() {
        assert_eq!(stretches(Some(1.0), 0..400, 7350..8350), [7350..7400, 8000..8200, 8300..8350]);
    }
}
