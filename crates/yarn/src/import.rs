//! Telling which kind of file it is, and checking what comes of it.

use rota_model::config::Config;
use rota_model::{Invalid, invalid, limits, text};

use crate::queues::Queues;
use crate::{capacity, fair};

/// The XML parser recurses, so it is kept from nesting that no real file has.
const XML_DEPTH: i64 = 8 * limits::POOL_DEPTH as i64;
/// How a comment, a CDATA section and an instruction go on after their `<`, and how each ends.
const TAGLESS_MARKUP: [(&str, &str); 3] = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];

/// Rota's configuration, as it was made from YARN's.
pub struct Imported {
    pub toml: String,
    /// Each setting that could not be carried over.
    pub warnings: Vec<String>,
}

/// Reads `fair-scheduler.xml` or `capacity-scheduler.xml`.
pub fn import(file: &[u8]) -> Result<Imported, Invalid> {
    let text = text::decode(file);
    if deepest_nesting(&text) > XML_DEPTH {
        return Err(invalid!("it is nested too deeply; pools may be {} deep", limits::POOL_DEPTH));
    }
    let document = roxmltree::Document::parse(text.trim_start())
        .map_err(|error| invalid!("it is not XML: {error}"))?;
    let root = document.root_element();
    let mut queues = Queues::default();
    match root.tag_name().name() {
        "allocations" => fair::read(root, &mut queues),
        "configuration" => capacity::read(root, &mut queues),
        other => {
            return Err(invalid!(
                "it begins with <{other}>; give fair-scheduler.xml or capacity-scheduler.xml"
            ));
        }
    }
    let pools = queues.convert_to_pools()?;
    let toml = toml::Table::from_iter([("pools".to_owned(), pools.into())]).to_string();
    toml.parse::<Config>()
        .map_err(|cause| invalid!("it gives a configuration that is not valid: {cause}"))?;
    Ok(Imported { toml, warnings: queues.warnings })
}

/// How deep the elements go, without parsing them.
fn deepest_nesting(xml: &str) -> i64 {
    let mut depth = 0;
    let mut deepest = 0;
    let mut rest = xml;
    while let Some((_, markup)) = rest.split_once('<') {
        if let Some(after) = skip_tagless(markup) {
            rest = after;
            continue;
        }
        let (tag, after) = markup.split_at(tag_length(markup));
        rest = after;
        if tag.starts_with('/') {
            depth -= 1;
        } else if !tag.starts_with('!') && !tag.ends_with('/') {
            depth += 1;
            deepest = deepest.max(depth);
        }
    }
    deepest
}

/// If `markup` begins with something that holds no tags, such as a comment, the text after that.
fn skip_tagless(markup: &str) -> Option<&str> {
    for (start, end) in TAGLESS_MARKUP {
        if let Some(inside) = markup.strip_prefix(start) {
            return Some(inside.split_once(end).map_or("", |(_, after)| after));
        }
    }
    None
}

/// How many bytes come before the `>` that ends a tag. One in an attribute's value does not end it.
fn tag_length(markup: &str) -> usize {
    let mut quote = None;
    for (place, letter) in markup.char_indices() {
        match (quote, letter) {
            (None, '>') => return place,
            (None, '"' | '\'') => quote = Some(letter),
            (Some(opening), _) if opening == letter => quote = None,
            _ => {}
        }
    }
    markup.len()
}
