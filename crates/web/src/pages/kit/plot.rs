//! Plots over time, and the axis that they share with timelines.

use std::ops::Range;

use jiff::{Span, ToSpan};
use maud::{Markup, html};
use rota_model::Timestamp;

use super::parts::{percent, place};
use super::viewer::Viewer;

/// As many labels as a phone has room for.
const MOST_TICKS: i64 = 5;
const MINUTES_PER_DAY: i64 = 24 * 60;
/// The minutes between ticks that people expect, up to half a day.
const SHORT_STEPS: [i64; 8] = [1, 5, 15, 30, 60, 180, 360, 720];
/// A label nearer to an end than this, in percent, would stick out.
const LABEL_MARGIN: f64 = 6.0;

/// One of the quantities in a stacked plot, with a value for each span of time.
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) values: Vec<f64>,
}

/// Labels at round times of the viewer's zone, along a range of wall-clock milliseconds.
pub(crate) fn time_axis(viewer: &Viewer, track: &Range<i64>) -> Markup {
    let step = tick_step(track.end.saturating_sub(track.start) / 60_000);
    let mut labels = Vec::new();
    let mut next = viewer.local(Timestamp(track.start)).start_of_day().ok();
    while let Some(tick) = next.filter(|tick| tick.timestamp().as_millisecond() < track.end) {
        let left = place(tick.timestamp().as_millisecond(), track);
        if (LABEL_MARGIN..100.0 - LABEL_MARGIN).contains(&left) {
            let is_midnight = tick.time() == jiff::civil::Time::midnight();
            labels
                .push((left, tick.strftime(if is_midnight { "%b %-d" } else { "%R" }).to_string()));
        }
        next = tick.checked_add(step).ok();
    }
    html! {
        .axis { @for (left, label) in labels { span style=(format!("left:{left:.1}%")) { (label) } } }
    }
}

fn tick_step(minutes: i64) -> Span {
    let least = minutes / MOST_TICKS + 1;
    if let Some(step) = SHORT_STEPS.into_iter().find(|&step| step >= least) {
        return step.minutes();
    }
    let days = (least - 1) / MINUTES_PER_DAY + 1;
    let days = if days > 3 { (days + 6) / 7 * 7 } else { days };
    Span::new().try_days(days).unwrap_or(1000.years())
}

/// A line through points in time order, in the colour of a CSS `class`. It needs at least one.
pub(crate) fn line_plot(
    viewer: &Viewer,
    title: &str,
    class: &str,
    (top, top_label): (f64, &str),
    points: &[(Timestamp, f64)],
) -> Markup {
    let track = points[0].0.0..points[points.len() - 1].0.0;
    let mut line = String::new();
    for &(time, value) in points {
        line += &format!("{:.2},{:.1} ", place(time.0, &track), 100.0 - percent(value, top));
    }
    let drawing = html! {
        g class={ "line " (class) } {
            polygon points={ "0,100 " (line) "100,100" } {}
            polyline points=(line) {}
        }
    };
    framed(viewer, title, top_label, &track, drawing)
}

/// A column for each span between `edges`, with a piece for each series, and a legend.
pub(crate) fn stacked_plot(
    viewer: &Viewer,
    title: &str,
    edges: &[Timestamp],
    series: &[Series],
) -> Markup {
    let track = edges[0].0..edges[edges.len() - 1].0;
    let total_of = |column| series.iter().map(|one| one.values[column]).sum::<f64>();
    let top = round_up((0..edges.len() - 1).map(total_of).fold(0.0, f64::max));
    let mut pieces = Vec::new();
    for (column, span) in edges.windows(2).enumerate() {
        let left = place(span[0].0, &track);
        let width = 0.85 * (place(span[1].0, &track) - left);
        let mut bottom = 100.0;
        for (number, one) in series.iter().enumerate().filter(|(_, one)| one.values[column] > 0.0) {
            let height = percent(one.values[column], top);
            bottom -= height;
            pieces.push(html! {
                rect class={ "series-" (number) } x=(format!("{left:.2}")) y=(format!("{bottom:.2}"))
                    width=(format!("{width:.2}")) height=(format!("{height:.2}")) {
                    title {
                        (one.name) ", from " (viewer.local(span[0]).strftime("%b %-d %R %Z")) ": "
                        (figure(one.values[column]))
                    }
                }
            });
        }
    }
    html! {
        (framed(viewer, title, &figure(top), &track, html! { @for piece in pieces { (piece) } }))
        ul.legend {
            @for (number, one) in series.iter().enumerate() {
                li { i class={ "series-" (number) } {} (one.name) }
            }
        }
    }
}

/// A measured number, to three figures or so.
pub(crate) fn figure(number: f64) -> String {
    let decimals = match number {
        // An empty sum is -0.0, which would be printed with its sign.
        ..0.0005 => return "0".to_owned(),
        ..0.1 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    let text = format!("{number:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

/// The next of 1, 2, 5, 10, 20 and so on, in either direction from 1.
fn round_up(number: f64) -> f64 {
    let number = number.max(0.001);
    let power = 10_f64.powf(number.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&top| top >= number)
        .unwrap_or(10.0 * power)
}

/// Both axes of `drawing` run from 0 to 100.
fn framed(
    viewer: &Viewer,
    title: &str,
    top_label: &str,
    track: &Range<i64>,
    drawing: Markup,
) -> Markup {
    html! {
        .plot {
            .scale aria-hidden="true" { span { (top_label) } span { "0" } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(title) {
                path.rules d="M0,0H100M0,50H100M0,100H100" {}
                (drawing)
            }
            (time_axis(viewer, track))
        }
    }
}
