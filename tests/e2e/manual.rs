//! The manual's own commands, run as they are written.

use crate::support::Rota;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs");

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("{DOCS}/{name}")).unwrap()
}

/// Every block of one language on a page, in order.
pub(crate) fn blocks(name: &str, language: &str) -> Vec<String> {
    let text = page(name);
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
    assert!(rota.read("pages/rota.toml.5").contains("\\fBkill_grace\\fR (default: \\fB10s"));
    assert!(rota.read("pages/rota-pipeline.5").contains("after_each"));
}

#[test]
fn the_reference_has_every_key_of_the_configuration() {
    let rota =
        Rota::up("", "[pools.a]\n[users.a]\n[providers.a]\nkind = 'command'\nstart = ['true']");
    let config = rota.json("config show");
    let reference = page("configuration.md");
    let tables =
        ["", "/nodes", "/pools/a", "/users/a", "/providers/a", "/reservations", "/federation"];
    for table in tables {
        for key in config.pointer(table).unwrap().as_object().unwrap().keys() {
            let forms = [format!("{key}`"), format!("{key}."), format!("{key}]")];
            assert!(forms.iter().any(|form| reference.contains(form)), "{table}/{key}");
        }
    }
}

#[test]
fn the_page_on_lists_works() {
    let printed = Rota::new().ok(&blocks("lists.md", "sh").concat());
    for expected in ["I like passion fruit", "sample B2 is in lane 3", "echo A7", "found 3"] {
        assert!(printed.contains(expected), "{expected:?} is not in {printed}");
    }
}

#[test]
fn the_page_on_mending_works() {
    let rota = Rota::new();
    let printed = rota.ok(&blocks("mending.md", "sh").concat());
    assert!(printed.contains("2 failed with exit-code 3: tasks 4, 8"), "{printed}");
    assert_eq!(rota.json("job 2")["time_limit_s"], 5400.0);
    rota.fails("rota wait 2", 1, "cancelled");
}

#[test]
fn the_guide_to_checkpoints_works() {
    let rota = Rota::new();
    let printed = rota.ok(&blocks("checkpoints.md", "sh").concat());
    assert!(printed.contains(&format!("starts at {}", rota.read("saved").trim())), "{printed}");
}

#[test]
fn the_guide_to_steps_works() {
    let rota = Rota::listening("--cpus 4", "");
    let _agent = rota.join("far", "--cpus 4");
    let [install, script] = blocks("slurm.md", "sh").try_into().unwrap();
    rota.write("job.sh", script);
    rota.ok("for name in prepare solve; do echo 'echo $0 $1' >$name; chmod +x $name; done");
    let install = install.replace("rota up --detach\n", "");
    rota.ok(&format!("export HOME=$PWD PATH=$PWD/.local/bin:$PATH\n{install}rota wait 1"));
    assert_eq!(
        rota.ok("grep -c prepare slurm-1.out; sort -u slurm-1.out | grep -c solve"),
        "8\n10"
    );
}

/// The README's first command is `cargo run`, for which the binary that is under test stands in.
#[test]
fn the_readme_works() {
    let rota = Rota::new();
    let blocks = blocks("../README.md", "sh");
    rota.ok("git init -q; echo 'echo $ROTA_TASK_ID' >sweep.sh; chmod +x sweep.sh; git add .");
    let first = blocks[0].replace("cargo run --release --", "rota");
    assert_eq!(rota.ok(&first), rota.ok("sha256sum sweep.sh"));
    assert!(rota.ok(&blocks[2]).lines().any(|line| line == "100"));
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let names = std::fs::read_dir(DOCS).unwrap().flatten().map(|entry| entry.file_name());
    let names = names.map(|name| name.into_string().unwrap()).filter(|name| name.ends_with(".md"));
    for (name, folder) in names.map(|name| (name, "")).chain([("../README.md".to_owned(), "../")]) {
        for rest in page(&name).split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { name.clone() } else { format!("{folder}{file}") };
            assert!(std::fs::exists(format!("{DOCS}/{file}")).unwrap(), "{name}: {link}");
            let has_anchor = || page(&file).lines().any(|line| anchor_of(line) == anchor);
            assert!(anchor.is_empty() || has_anchor(), "{name}: {link}");
        }
    }
}

/// It is empty for a line that is no heading.
fn anchor_of(line: &str) -> String {
    let heading = line.strip_prefix('#').unwrap_or_default().trim_start_matches(['#', ' ']);
    let words = heading.to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || letter == '-').collect()
}
