//! Finds the circles among a crate's imports.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use crate::imports::{self, Imports};
use crate::modules::{self, ReadFile};

/// The shortest circle through each file that is on one, with a line for each import.
pub(crate) fn in_crate(root: &Path, read: ReadFile) -> Vec<String> {
    let imports = imports::between_files(&modules::read_crate(root, read));
    let mut seen = BTreeSet::new();
    let mut circles = Vec::new();
    for file in imports.keys() {
        let Some(circle) = shortest_circle(&imports, file) else { continue };
        let is_new = seen.insert(BTreeSet::from_iter(circle.iter().copied()));
        if is_new {
            circles.push(describe(&imports, &circle));
        }
    }
    circles
}

/// The files on the way from `start` back to it, with `start` at both ends.
fn shortest_circle<'a>(imports: &'a Imports, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut reached = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        let Some(imported) = imports.get(*route.last()?) else { continue };
        for next in imported.keys() {
            let longer = [&route[..], &[next.as_path()]].concat();
            if next == start {
                return Some(longer);
            }
            let is_new = reached.insert(next);
            if is_new {
                routes.push_back(longer);
            }
        }
    }
    None
}

fn describe(imports: &Imports, circle: &[&Path]) -> String {
    let mut text = String::new();
    for [from, to] in circle.array_windows() {
        let path = &imports[*from][*to];
        text += &format!("  {} imports {} ({path})\n", from.display(), to.display());
    }
    text
}
