//! Lists of hosts that are kept in a file, for a job or for a step.

use std::path::Path;

use rota_model::{Invalid, text};

use crate::process::read_file;
use crate::units;

const FILE_BYTES: usize = 8 << 20;

/// The hosts of a list such as `n[1-3]`, or of the file that it names.
///
/// As in Slurm, a text with a slash is the name of a file. The names of a router's nodes have a
/// slash too, so the file must exist.
pub(crate) fn hosts_or_file(list: &str) -> Result<Vec<String>, Invalid> {
    let is_file = list.contains('/') && Path::new(list).is_file();
    if is_file { hosts_in_file(list) } else { units::host_list(list) }
}

pub(crate) fn hosts_in_file(path: &str) -> Result<Vec<String>, Invalid> {
    parse(&text::decode(&read_file(Path::new(path), FILE_BYTES)?))
}

/// Lists of hosts with blanks or line breaks between them. A `#` begins a comment.
fn parse(content: &str) -> Result<Vec<String>, Invalid> {
    let lines = content.lines().map(|line| line.split('#').next().unwrap_or(line));
    let lists: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    units::host_list(&lists.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_keeps_its_order_and_loses_its_comments() {
        assert_eq!(parse("# two racks\nb n[1-2] # new\n\nb\n").unwrap(), ["b", "n1", "n2", "b"]);
    }
}
