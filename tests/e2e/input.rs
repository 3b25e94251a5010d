//! Files as people really save them, and input that is plainly wrong.

use crate::support::Rota;

#[test]
fn a_script_and_a_list_saved_on_windows_work() {
    let rota = Rota::up("", "");
    rota.write("job.sh", "\u{feff}#!/bin/sh -e\r\n\r\n#rota --name 'from script' --retries 2\r\necho \"[$1|$ROTA_ENTRY]\"\r\n");
    let in_utf16 = "\u{feff}a b\r\n\r\n  \r\nc".encode_utf16().flat_map(u16::to_le_bytes);
    rota.write("list.txt", in_utf16.collect::<Vec<_>>());
    assert_eq!(rota.ok("rota run --each-line list.txt job.sh x{} | sort"), "[xa b|a b]\n[xc|c]");
    assert_eq!(rota.json("job last")["name"], "from script");
    assert_eq!(rota.json("tasks last")[1]["entry"], "c");
}

#[test]
fn a_script_is_copied_at_submission_and_the_command_line_wins() {
    let rota = Rota::up("", "");
    rota.write("job.sh", "#ROTA --name script --hold\necho first\n#ROTA --nonsense");
    rota.ok("rota submit --name flag job.sh");
    rota.ok("echo 'echo second' > job.sh");
    rota.ok("rota release 1");
    rota.ok("rota wait 1");
    assert_eq!(rota.ok("rota logs 1"), "first");
    assert_eq!(rota.json("job 1")["name"], "flag");
}

#[test]
fn arguments_and_file_names_need_not_be_utf8() {
    let rota = Rota::up("", "");
    let line = r"mkdir $'d\xff'; cd $'d\xff'; echo in > $'f\xfe'; ls > ../list; rota run --each-line ../list -- cat {} $'f\xfe'";
    assert_eq!(rota.ok(line), "in\nin");
}

#[test]
fn bad_input_is_refused_with_its_cause_and_starts_nothing() {
    let rota = Rota::new();
    rota.write("bad.sh", "#!/bin/sh\n#ROTA --mem 4\n");
    rota.write("bad.toml", "[pools.a]\n\nweight = -1\n");
    for (line, saying) in [
        ("submit --mem 4 -- true", "unit"),
        ("submit bad.sh", "bad.sh, line 2"),
        ("submit echo hello", "put `--` before it"),
        ("submit --array 5-1 -- true", "5-1"),
        ("submit --each-line /dev/null -- true", "the list is empty"),
        ("submit --each-line /dev/zero -- true", "past the limit"),
        ("submit --per-node 2 -- true", "--gang"),
        ("config check bad.toml", "line 3, pools.a.weight"),
        ("config check <(echo 'kill_grase = 1')", "kill_grase"),
        ("config check <(echo 'reservations.agent = \"x\"')", "greedy-early"),
        ("up --detach --config bad.toml", "line 3"),
        ("login rota1_nonsense", "not a whole ticket"),
        ("what-if shares - <<< '{}'", "total"),
        ("analyze --java-opts -Xmx1.5g --nodes /dev/null", "-Xmx1.5g"),
    ] {
        rota.fails(&format!("rota {line}"), 2, saying);
    }
    assert!(!rota.path("home").exists());
}

#[test]
fn a_table_from_a_spreadsheet_is_read_rightly_or_refused() {
    let rota = Rota::new();
    rota.write("jobs.txt", "\"JobID\"|\"Submit\"|\"NCPUS\"|\"Elapsed\"\n\"1\"|\"2026-01-01T00:00:00\"|\"4\"|\"10:00\"\n");
    assert_eq!(rota.json("simulate jobs.txt")["jobs"], 1);
    for (rows, saying) in
        [("a;4;10.000", "\"10.000\" cannot be"), ("a;4;900\nTotal;4;900", "looks like a sum")]
    {
        rota.write("nodes.csv", format!("name;cpus;memory_mib\n{rows}"));
        rota.fails("rota analyze --mem 1G --nodes nodes.csv", 2, saying);
    }
}

#[test]
fn a_bad_reload_changes_nothing_and_a_good_one_disturbs_no_job() {
    let rota = Rota::up("", "[pools.old]\n");
    rota.ok("rota submit --pool old -- sleep 600");
    rota.until_running("1", 1);
    rota.fails("echo 'weight = \"x\"' >> rota.toml; rota config reload", 2, "line 3");
    rota.write(
        "rota.toml",
        "\u{feff}[pools.new]\r\nweight = 2\r\n[slots.by_cpus]\r\n1 = { map = 2 }\r\n",
    );
    rota.ok("rota config reload");
    rota.ok("rota run --pool new --cpus 0 --resource map=1 -- true");
    rota.ok("rota config show | rota config check -");
    rota.fails("rota submit --pool old -- true", 1, "use one of");
    assert_eq!(rota.json("tasks 1")[0]["state"], "running");
}
