//! The patterns that name a job's files, such as `slurm-%j.out`.

use rota_model::{JobId, TaskIndex};

use crate::format::split_digits;
use crate::settings::Settings;

/// A number in a file's name is padded to no more digits than this, as in Slurm.
const WIDEST_PADDING: usize = 10;
/// What `%a` stands for outside an array, as in Slurm.
const NO_INDEX: &str = "4294967294";

/// The process that a file is for.
pub(crate) struct Writer<'a> {
    pub(crate) job: JobId,
    pub(crate) task: TaskIndex,
    pub(crate) user: &'a str,
    pub(crate) node: &'a str,
    /// `None` is the script.
    pub(crate) rank: Option<Rank>,
}

/// Which process of which step it is.
pub(crate) struct Rank {
    pub(crate) step: String,
    pub(crate) number: String,
    pub(crate) node_number: String,
}

impl Writer<'_> {
    /// The name of its file.
    pub(crate) fn expand(&self, pattern: &str, settings: &Settings) -> String {
        expand(pattern, |letter| self.value_of(letter, settings))
    }

    fn value_of(&self, letter: char, settings: &Settings) -> Option<String> {
        let Self { job, task, .. } = *self;
        let id = match (&settings.array, &settings.members) {
            // These members have no ids of their own, and their files must still be apart.
            (Some(_), None) => format!("{job}_{task}"),
            _ => settings.own_id(job, task).to_string(),
        };
        Some(match (letter, &self.rank) {
            ('J', Some(rank)) => format!("{id}.{}", rank.step),
            ('j' | 'J', _) => id,
            ('A', _) => job.to_string(),
            ('a', _) if settings.array.is_none() => NO_INDEX.to_owned(),
            ('a', _) => task.to_string(),
            ('b', _) => (task % 10).to_string(),
            ('x', _) => settings.name.clone(),
            ('u', _) => self.user.to_owned(),
            ('N', _) => self.node.to_owned(),
            ('n', Some(rank)) => rank.node_number.clone(),
            ('t', Some(rank)) => rank.number.clone(),
            ('s', Some(rank)) => rank.step.clone(),
            ('n' | 't', None) => "0".to_owned(),
            ('s', None) => "batch".to_owned(),
            _ => return None,
        })
    }
}

/// Whether each rank of a step gets a file of its own.
pub(crate) fn is_per_rank(pattern: &str) -> bool {
    let of_rank = |rank: &str| expand(pattern, |letter| (letter == 't').then(|| rank.to_owned()));
    of_rank("0") != of_rank("1")
}

/// Fills in a pattern. `%4j` pads a number with zeros, `%%` is a percent sign, and a backslash
/// anywhere turns all that off.
fn expand(pattern: &str, value_of: impl Fn(char) -> Option<String>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let mut path = String::new();
    let mut rest = pattern;
    while let Some((before, after_percent)) = rest.split_once('%') {
        path += before;
        let (digits, after_digits) = split_digits(after_percent);
        let mut letters = after_digits.chars();
        let Some(value) = letters.next().and_then(&value_of) else {
            path.push('%');
            rest = after_percent.strip_prefix('%').unwrap_or(after_percent);
            continue;
        };
        let is_number = value.parse::<u64>().is_ok();
        let width = if is_number { digits.parse().unwrap_or(0).min(WIDEST_PADDING) } else { 0 };
        path += &format!("{value:0>width$}");
        rest = letters.as_str();
    }
    path + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_are_filled_in() {
        let value_of = |letter| match letter {
            'j' => Some("12".to_owned()),
            'x' => Some("é".to_owned()),
            _ => None,
        };
        for (pattern, path) in
            [("%3x-%4j.out", "é-0012.out"), ("%%j %é%", "%j %é%"), (r"a\%j", "a%j")]
        {
            assert_eq!(expand(pattern, value_of), path);
        }
    }
}
