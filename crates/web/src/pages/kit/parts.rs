//! The small pieces that several pages are drawn from.

use std::fmt::Display;
use std::ops::Range;
use std::time::Duration;

use maud::{Markup, Render, html};
use rota_model::Amount;
use rota_model::units::{MIB_PER_GIB, Span};

use super::address::node_path;

/// A state's name, in the colour that the style sheet has for it.
pub(crate) fn badge(state: impl Display) -> Markup {
    html! { span class={ "badge " (state) } { (state) } }
}

/// A box with a heading. A refresh knows it by its id.
pub(crate) fn card(id: &str, title: impl Render, body: Markup) -> Markup {
    html! { section.card id=(id) { h2 { (title) } (body) } }
}

/// One line of a `dl`.
pub(crate) fn fact(name: &str, value: impl Render) -> Markup {
    let id = name.to_lowercase().replace(' ', "-");
    html! { div id={ "fact-" (id) } { dt { (name) } dd { (value) } } }
}

/// One line of a `dl`, if there is a value for it.
pub(crate) fn fact_if(name: &str, value: Option<impl Render>) -> Markup {
    value.map(|value| fact(name, value)).unwrap_or_default()
}

/// A value, or nothing at all.
pub(crate) fn maybe(value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { (value) } }
}

pub(crate) fn node_link(node: &str) -> Markup {
    html! { a href=(node_path(node)) { (node) } }
}

/// Between 0 and 100, and 0 if there is no whole.
pub(crate) fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 }
}

/// How much of `whole` is in `part`, by the resource of which that is most.
pub(crate) fn dominant_percent(part: Amount, whole: Amount) -> f64 {
    let pairs = part.to_array().into_iter().zip(whole.to_array());
    pairs.map(|(part, whole)| percent(part as f64, whole as f64)).fold(0.0, f64::max)
}

/// Where a point lies along `track`, in percent.
pub(crate) fn place(point: i64, track: &Range<i64>) -> f64 {
    percent(point as f64 - track.start as f64, track.end as f64 - track.start as f64)
}

/// A bar over `part` of a `.track` element, whose whole width stands for `track`.
pub(crate) fn bar(part: Range<i64>, track: &Range<i64>, class: impl Display) -> Markup {
    let left = place(part.start, track);
    let width = place(part.end, track) - left;
    html! { i class=(class) style=(format!("left:{left:.2}%;width:{width:.2}%")) {} }
}

/// A bar that is so many percent full, above the words that say what it measures.
pub(crate) fn meter(percent: f64, words: impl Render) -> Markup {
    html! { .meter { .track { i.running style=(format!("width:{percent:.1}%")) {} } (words) } }
}

/// A measured size, to three figures or so.
pub(crate) fn size(mib: u64) -> String {
    let gib = mib as f64 / MIB_PER_GIB as f64;
    match gib {
        ..1.0 => format!("{mib}M"),
        ..100.0 => format!("{}G", (gib * 10.0).round() / 10.0),
        _ => format!("{gib:.0}G"),
    }
}

/// A time in seconds, as a view gives it, to the nearest one.
pub(crate) fn span(seconds: f64) -> Span {
    Span(Duration::from_secs(seconds.round() as u64))
}
