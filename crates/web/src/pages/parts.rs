//! The small pieces that several pages are drawn from.

use std::fmt::Display;
use std::ops::Range;

use maud::{Markup, html};
use rota_model::Timestamp;

/// A time, which the script rewrites in the reader's own zone.
pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time) } }
}

pub(super) fn time_or_dash(at: Option<Timestamp>) -> Markup {
    at.map_or_else(|| html! { "–" }, time)
}

/// A state's name, in the colour that the style sheet has for it.
pub(super) fn badge(state: impl Display) -> Markup {
    html! { span class={ "badge " (state) } { (state) } }
}

/// The header cells of a table's row.
pub(super) fn headings(names: &[&str]) -> Markup {
    html! { @for name in names { th { (name) } } }
}

/// Between 0 and 100, and 0 if there is no whole.
pub(super) fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 }
}

/// A bar over `part` of a `.track` element, whose whole width stands for `track`.
pub(super) fn bar(part: Range<i64>, track: &Range<i64>, class: impl Display) -> Markup {
    let place = |at: i64| percent((at - track.start) as f64, (track.end - track.start) as f64);
    let left = place(part.start);
    let width = place(part.end) - left;
    html! { i class=(class) style=(format!("left:{left:.2}%;width:{width:.2}%")) {} }
}
