//! `docs/architecture.md` names only files and folders that exist.

use std::fs;
use std::path::Path;

#[test]
fn every_path_on_the_architecture_page_exists() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = fs::read_to_string(workspace.join("docs/architecture.md")).unwrap();
    let prose: String = page.split("```").step_by(2).collect();
    let in_backticks = prose.split('`').skip(1).step_by(2);
    let paths: Vec<&str> =
        in_backticks.filter(|text| text.contains('/') && !text.contains(' ')).collect();
    assert!(paths.len() > 30, "the page follows a job through its files");

    for path in paths {
        // `manager/publisher.rs` is short for `crates/manager/src/publisher.rs`.
        let (first, rest) = path.split_once('/').unwrap();
        let in_a_crate = workspace.join("crates").join(first).join("src").join(rest);
        assert!(workspace.join(path).exists() || in_a_crate.exists(), "there is no {path}");
    }
}
