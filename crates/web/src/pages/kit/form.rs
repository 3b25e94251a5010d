//! Drawing a form's fields, and reading what was typed into them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use maud::{Markup, Render, html};
use rota_model::{Invalid, invalid};
use serde::Serialize;

/// A box for text, with its label.
pub(crate) struct Field<'a> {
    label: &'a str,
    name: &'a str,
    value: &'a str,
    hint: Option<&'a str>,
    is_required: bool,
    /// With any, it is a box for several lines.
    rows: Option<u8>,
}

pub(crate) fn field<'a>(label: &'a str, name: &'a str, value: &'a str) -> Field<'a> {
    Field { label, name, value, hint: None, is_required: false, rows: None }
}

impl<'a> Field<'a> {
    /// Adds a few words below it: an example, or what it means to leave it empty.
    pub(crate) fn hint(self, hint: &'a str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    pub(crate) fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub(crate) fn rows(self, rows: u8) -> Self {
        Self { rows: Some(rows), ..self }
    }
}

impl Render for Field<'_> {
    fn render(&self) -> Markup {
        let Self { label, name, value, hint, is_required, rows } = *self;
        let id = format!("field-{name}");
        let hint_id = hint.map(|_| format!("hint-{name}"));
        html! {
            .field.whole[rows.is_some()] {
                label for=(id) { (label) }
                @if let Some(rows) = rows {
                    // A browser drops the first line feed of a textarea.
                    textarea id=(id) name=(name) rows=(rows) required[is_required] spellcheck="false"
                        aria-describedby=[&hint_id] { "\n" (value) }
                } @else {
                    input id=(id) name=(name) value=(value) required[is_required] spellcheck="false"
                        autocapitalize="off" aria-describedby=[&hint_id];
                }
                @if let Some(hint) = hint { small id=[&hint_id] { (hint) } }
            }
        }
    }
}

/// A list to choose from. Each choice is its value and its text.
pub(crate) fn select<Value: AsRef<str>, Text: Display>(
    label: &str,
    name: &str,
    chosen: &str,
    choices: impl IntoIterator<Item = (Value, Text)>,
) -> Markup {
    html! {
        .field {
            label for={ "field-" (name) } { (label) }
            select id={ "field-" (name) } name=(name) {
                @for (value, text) in choices {
                    option value=(value.as_ref()) selected[value.as_ref() == chosen] { (text) }
                }
            }
        }
    }
}

/// Choices for [`select`]: first the empty one, with this text, and then each of `names`.
pub(crate) fn empty_or(
    empty: &str,
    names: impl IntoIterator<Item = impl Display>,
) -> Vec<(String, String)> {
    let mut choices = vec![(String::new(), empty.to_owned())];
    choices.extend(names.into_iter().map(|name| (name.to_string(), name.to_string())));
    choices
}

/// Carries these fields along unseen.
pub(crate) fn hidden(fields: impl Serialize) -> Markup {
    let query = serde_urlencoded::to_string(fields).expect("a form has only plain fields");
    let pairs: BTreeMap<String, String> = serde_urlencoded::from_str(&query).unwrap_or_default();
    html! { @for (name, value) in pairs { input type="hidden" name=(name) value=(value); } }
}

/// Tells this form from every other, so that sending it twice makes one thing.
pub(crate) fn key() -> Markup {
    hidden([("key", uuid::Uuid::new_v4())])
}

/// A form of one button, which posts these fields.
pub(crate) fn button(id: &str, text: impl Render, path: &str, fields: impl Serialize) -> Markup {
    html! { form id=(id) method="post" action=(path) { (hidden(fields)) button { (text) } } }
}

/// What was typed, unless it is blank.
pub(crate) fn filled(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Reads a field that may be left empty. An error names it by its label.
pub(crate) fn optional<T: FromStr<Err: Display>>(
    label: &str,
    text: &str,
) -> Result<Option<T>, Invalid> {
    filled(text).map(|text| text.parse().map_err(|error| invalid!("{label}: {error}"))).transpose()
}

pub(crate) fn required<T: FromStr<Err: Display>>(label: &str, text: &str) -> Result<T, Invalid> {
    optional(label, text)?.ok_or_else(|| invalid!("{label}: it is empty; fill it in"))
}

/// Reads a field of `NAME=VALUE` pairs, which have been split apart.
pub(crate) fn pairs<'a>(
    label: &str,
    pairs: impl Iterator<Item = &'a str>,
) -> Result<Vec<(&'a str, &'a str)>, Invalid> {
    let split = |pair: &'a str| match pair.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() && !pair.contains('\0') => {
            Ok((name.trim(), value))
        }
        _ => Err(invalid!("{label}: write {pair:?} as NAME=VALUE")),
    };
    pairs.filter(|pair| !pair.trim().is_empty()).map(split).collect()
}

/// The words of a field that lists things, with commas or spaces between them.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter_map(filled)
}

/// An optional value as it would be typed.
pub(crate) fn typed(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
