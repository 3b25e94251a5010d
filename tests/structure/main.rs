//! No files of a crate import each other in a circle.
//!
//! A file imports another if it names something that the other defines, in a `use` or in a path.
//! Re-exports are followed to the definition. Test modules are left out, and a method call is not
//! seen, since it names no module.
//!
//! `CRATE=agent cargo test -p rota-structure` checks one crate, by the name of its folder.

mod architecture;
mod circles;
mod fixtures;
mod imports;
mod modules;

use std::path::{Path, PathBuf};
use std::{env, fs};

#[test]
fn no_files_import_each_other_in_a_circle() {
    let only = env::var("CRATE").ok();
    let mut checked = 0;
    let mut report = String::new();
    for folder in crate_folders() {
        let name = folder.file_name().unwrap().to_str().unwrap();
        if only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        let source = folder.join("src");
        let read = |file: &Path| fs::read_to_string(source.join(file)).ok();
        for root in ["lib.rs", "main.rs"] {
            if !source.join(root).exists() {
                continue;
            }
            checked += 1;
            for circle in circles::in_crate(Path::new(root), &read) {
                report += &format!("\nA circle in {name}:\n{circle}");
            }
        }
    }
    assert!(checked > 0, "no crate was found; CRATE takes the name of a folder, such as agent");
    assert!(report.is_empty(), "move what these files share into a file of its own\n{report}");
}

fn crate_folders() -> Vec<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut folders = vec![workspace.join("bin")];
    for entry in fs::read_dir(workspace.join("crates")).unwrap() {
        folders.push(entry.unwrap().path());
    }
    folders.sort();
    folders
}
