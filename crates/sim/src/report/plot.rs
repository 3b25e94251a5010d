//! One plot, as SVG. Lengths are in the units of its view box.

use maud::{Markup, html};

const COLOURS: [&str; 6] = ["#2563eb", "#ea580c", "#16a34a", "#9333ea", "#db2777", "#0891b2"];
const GRID_COLOUR: &str = "#8884";

const VIEW_BOX: &str = "0 0 800 215";
/// The edges of the area in which the values are drawn.
const LEFT: f64 = 55.0;
const RIGHT: f64 = 795.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 190.0;
/// Where the values on the left end, and how far their baseline is below their grid line.
const VALUES_RIGHT: f64 = 50.0;
const VALUES_DROP: f64 = 4.0;
const LABELS_BASELINE: f64 = 208.0;
const MOST_LABELS: usize = 14;
const LABEL_CHARACTERS: usize = 6;
/// The part of each label's width that its bars fill together.
const BARS_FILL: f64 = 0.8;
/// The top of the scale when every value is zero.
const LEAST_SCALE: f64 = 1e-9;

/// How a plot draws its values.
#[derive(Clone, Copy)]
pub(super) enum Style {
    Lines,
    Bars,
}

/// The colour of the run with this number.
pub(super) fn colour(run: usize) -> &'static str {
    COLOURS[run % COLOURS.len()]
}

/// Turns a label's position, and a value, into a point.
struct Axes {
    label_width: f64,
    largest_value: f64,
}

impl Axes {
    fn x(&self, position: usize) -> f64 {
        LEFT + self.label_width * position as f64
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * value / self.largest_value
    }
}

/// `series` has, for each run, one value for each of `labels`.
pub(super) fn plot(
    title: &str,
    labels: &[impl ToString],
    series: &[Vec<f64>],
    style: Style,
) -> Markup {
    let axes = Axes {
        label_width: (RIGHT - LEFT) / labels.len().max(1) as f64,
        largest_value: series.iter().flatten().copied().fold(LEAST_SCALE, f64::max),
    };
    html! {
        h2 { (title) }
        svg viewBox=(VIEW_BOX) role="img" aria-label=(title) {
            (grid(&axes))
            (label_row(&axes, labels))
            @for (run, values) in series.iter().enumerate() {
                @match style {
                    Style::Lines => (line(&axes, values, run)),
                    Style::Bars => (bars(&axes, values, run, series.len())),
                }
            }
        }
    }
}

fn grid(axes: &Axes) -> Markup {
    html! {
        @for value in [0.0, axes.largest_value / 2.0, axes.largest_value] {
            @let y = axes.y(value);
            line x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) stroke=(GRID_COLOUR) {}
            text x=(VALUES_RIGHT) y=(y + VALUES_DROP) text-anchor="end" { (format!("{value:.1}")) }
        }
    }
}

fn label_row(axes: &Axes, labels: &[impl ToString]) -> Markup {
    let shown = labels.iter().enumerate().step_by(labels.len() / MOST_LABELS + 1);
    html! {
        @for (position, label) in shown {
            @let middle = axes.x(position) + axes.label_width * BARS_FILL / 2.0;
            @let short: String = label.to_string().chars().take(LABEL_CHARACTERS).collect();
            text x=(middle) y=(LABELS_BASELINE) text-anchor="middle" { (short) }
        }
    }
}

fn line(axes: &Axes, values: &[f64], run: usize) -> Markup {
    let point = |(position, &value)| format!("{:.1},{:.1} ", axes.x(position), axes.y(value));
    let points: String = values.iter().enumerate().map(point).collect();
    html! { polyline points=(points) fill="none" stroke=(colour(run)) stroke-width="1.5" {} }
}

fn bars(axes: &Axes, values: &[f64], run: usize, runs: usize) -> Markup {
    let width = axes.label_width * BARS_FILL / runs as f64;
    html! {
        @for (position, &value) in values.iter().enumerate() {
            @let x = axes.x(position) + run as f64 * width;
            @let y = axes.y(value);
            rect x=(x) y=(y) width=(width) height=(BOTTOM - y) fill=(colour(run)) {}
        }
    }
}
