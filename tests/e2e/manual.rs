//! The manual's own commands, run as they are written.

use crate::support::Rota;

/// Every block of one language on a page, in order.
pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text =
        std::fs::read_to_string(format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_getting_started_page_works() {
    let printed = Rota::new().ok(&blocks("getting-started.md", "sh").concat());
    for expected in ["hello\n", "3: 9\n", "all done", "waits for job"] {
        assert!(printed.contains(expected), "{expected:?} is not in {printed}");
    }
}

#[test]
fn the_page_on_waiting_works() {
    let rota = Rota::new();
    rota.ok(&blocks("waiting.md", "sh").concat());
    assert_eq!(rota.ok("echo part*"), "part1.gz part2.gz part3.gz part4.gz");
    rota.fails("rota wait 3", 1, "did not fail");
}

#[test]
fn the_pipeline_guide_works() {
    let rota = Rota::new();
    rota.write("pipeline.toml", &blocks("guide-pipeline.md", "toml")[0]);
    rota.ok(&blocks("guide-pipeline.md", "sh").concat());
    assert_eq!(rota.read("report.txt").trim(), "4");
    assert!(rota.until_lines("events.log", 3).iter().all(|line| line.contains("job-succeeded")));
}

#[test]
fn there_are_man_pages_and_completions() {
    let rota = Rota::new();
    rota.ok(
        "rota man pages; rota completions bash > completions; source completions; complete -p rota",
    );
    assert!(rota.read("pages/rota-schedule-add.1").contains("overlap"));
}
