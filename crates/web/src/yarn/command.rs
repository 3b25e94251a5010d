//! An application's command and variables, in YARN's syntax: `{{NAME}}`, `<CPS>` and `<LOG_DIR>`.

use std::collections::HashSet;

use rota_model::job::Command;
use rota_protocol::{Failure, failure};
use serde_json::Value;

use super::values::{fresh_id, items, required_text};

const LAUNCHER: &str = include_str!("launch.sh");
/// Variables that refer to others are ordered in quadratic time, so there may be only this many.
const MOST_REFERRING_VARIABLES: usize = 200;

/// A part of a variable's value.
enum Piece<'a> {
    Text(&'a str),
    Reference(&'a str),
}

/// The command for an `am-container-spec`.
pub(super) fn read(container: &Value) -> Result<Command, Failure> {
    let id = fresh_id("container");
    let log_folder = format!("/tmp/rota-{id}");
    let fill = |text: &str| {
        text.replace("<CPS>", ":").replace("<LOG_DIR>", &log_folder).replace("<ADD_OPENS>", "")
    };
    let line = fill(required_text(&container["commands"]["command"], "the command")?);

    let mut plain = vec![("CONTAINER_ID", id)];
    let mut referring = Vec::new();
    for entry in items(&container["environment"]["entry"]) {
        let name = required_text(&entry["key"], "a key")?;
        let value = fill(required_text(&entry["value"], "a value")?);
        if name.contains(['=', '\0']) || value.contains('\0') {
            return Err(failure!(
                Invalid,
                "the variable {name:?} holds `=` in its name, or a NUL; remove it"
            ));
        }
        let refers = name_at_start(name) == Some(name) && references(&value).next().is_some();
        if refers {
            referring.push((name, value));
        } else {
            plain.push((name, value));
        }
    }
    if referring.len() > MOST_REFERRING_VARIABLES {
        return Err(failure!(
            Invalid,
            "at most {MOST_REFERRING_VARIABLES} variables may refer to others"
        ));
    }
    // The launcher empties this folder, so it is not the application's to name.
    plain.push(("LOG_DIRS", log_folder));
    Ok(Command {
        argv: vec!["yarn".into(), in_shell_syntax(&line).into(), exports(referring).into()],
        script: Some(LAUNCHER.into()),
        cwd: "/tmp".into(),
        env: plain.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        ..Command::default()
    })
}

/// Turns each `{{NAME}}` into `${NAME}`. As in YARN, single quotes do not protect one.
fn in_shell_syntax(line: &str) -> String {
    let mut shell = String::new();
    let mut quote = None;
    let mut is_escaped = false;
    let mut rest = line;
    while let Some(letter) = rest.chars().next() {
        if let Some((name, after)) = reference_between(rest, "{{", "}}") {
            shell += &if quote == Some('\'') {
                format!("'\"${{{name}}}\"'")
            } else {
                format!("${{{name}}}")
            };
            rest = after;
            continue;
        }
        match letter {
            _ if is_escaped => {}
            '"' | '\'' if quote.is_none() => quote = Some(letter),
            _ if quote == Some(letter) => quote = None,
            _ => {}
        }
        is_escaped = letter == '\\' && !is_escaped && quote != Some('\'');
        shell.push(letter);
        rest = &rest[letter.len_utf8()..];
    }
    shell
}

/// Lines of shell that set these variables, each after those that it refers to.
fn exports(variables: Vec<(&str, String)>) -> String {
    let mut left: Vec<_> = variables
        .iter()
        .map(|(name, value)| (*name, value, references(value).collect::<HashSet<_>>()))
        .collect();
    let mut lines = String::new();
    while !left.is_empty() {
        let is_ready = |(name, _, needed): &(&str, _, HashSet<&str>)| {
            left.iter().all(|(other, ..)| other == name || !needed.contains(other))
        };
        let (name, value, _) = left.remove(left.iter().position(is_ready).unwrap_or(0));
        let quoted = pieces(value).map(|piece| match piece {
            Piece::Text(text) => format!("'{}'", text.replace('\'', r"'\''")),
            Piece::Reference(name) => format!("\"${{{name}}}\""),
        });
        lines += &format!("export {name}={}\n", quoted.collect::<String>());
    }
    lines
}

fn references(value: &str) -> impl Iterator<Item = &str> {
    pieces(value).filter_map(|piece| match piece {
        Piece::Reference(name) => Some(name),
        Piece::Text(_) => None,
    })
}

/// A reference is `{{NAME}}`, `${NAME}` or `$NAME`. All else is text.
fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    fn reference(text: &str) -> Option<(&str, &str)> {
        let forms = [("{{", "}}"), ("${", "}"), ("$", "")];
        forms.into_iter().find_map(|(open, close)| reference_between(text, open, close))
    }
    std::iter::from_fn(move || {
        if let Some((name, after)) = reference(rest) {
            rest = after;
            return Some(Piece::Reference(name));
        }
        let mut starts = rest.match_indices(['{', '$']).map(|(at, _)| at);
        let end = starts.find(|&at| reference(&rest[at..]).is_some()).unwrap_or(rest.len());
        let (text, after) = rest.split_at(end);
        rest = after;
        (!text.is_empty()).then_some(Piece::Text(text))
    })
}

/// The name that `text` starts with, between `open` and `close`, and what follows.
fn reference_between<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    let inside = text.strip_prefix(open)?;
    let name = name_at_start(inside)?;
    Some((name, inside[name.len()..].strip_prefix(close)?))
}

fn name_at_start(text: &str) -> Option<&str> {
    let length =
        text.bytes().take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_').count();
    Some(&text[..length]).filter(|name| name.starts_with(|letter: char| !letter.is_ascii_digit()))
}
