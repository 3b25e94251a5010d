//! Mail, through a stand-in for `sendmail`.

use serde_json::{Value, json};

use crate::support::{Rota, until};

/// Keeps each message in a file of its own. While the file `down` exists, it fails.
const SENDMAIL: &str = r#"#!/bin/sh
cd "$TEST_FOLDER"
if [ -e down ]; then echo 'the relay is down' >&2; exit 75; fi
test "$*" = -t && cat > draft && mv draft "mail/$(ls mail | wc -l)"
"#;

const NIGHTLY: &str = r#"
mail = "lab@example.org"

[jobs.collect]
command = "cp tonight.txt samples.txt"

[jobs.align]
after = "collect"
each_line = "samples.txt"
command = 'case $ROTA_ENTRY in bad*) echo "$ROTA_ENTRY: truncated input" >&2; echo . >&2; exit 3;; esac; touch done.$ROTA_ENTRY'

[jobs.report]
after = "align"
command = "ls done.* > report"
"#;

/// Puts the stand-in in `bin`. A manager finds it there, or by [`mail_command`].
pub(crate) fn install_sendmail(rota: &Rota) {
    rota.ok("mkdir bin mail");
    rota.write("bin/sendmail", SENDMAIL);
    rota.ok("chmod +x bin/sendmail");
}

/// A line of configuration.
pub(crate) fn mail_command(rota: &Rota) -> String {
    format!("mail_command = ['{}', '-t']", rota.path("bin/sendmail").display())
}

fn with_sendmail() -> Rota {
    let rota = Rota::new();
    install_sendmail(&rota);
    rota.ok("PATH=$PWD/bin:$PATH rota up --detach --name local --cpus 4");
    rota
}

/// Waits for the message with this number, from 0.
pub(crate) fn message(rota: &Rota, number: usize) -> String {
    until(|| rota.path(&format!("mail/{number}")).exists());
    rota.read(&format!("mail/{number}"))
}

/// Asserts that there have been so many messages and no more. Mail is sent in order, so one that is
/// asked for now must be the next.
#[track_caller]
fn assert_sent(rota: &Rota, count: usize) {
    rota.ok("rota run --name marker --mail me --mail-on end -- true");
    let next = message(rota, count);
    assert!(next.contains("(marker) succeeded"), "{next}");
}

#[test]
fn a_nightly_pipeline_fans_out_over_its_own_list_fails_and_sends_one_useful_mail() {
    let rota = with_sendmail();
    rota.write("nightly.toml", NIGHTLY);
    rota.write("samples.txt", "yesterday\n");
    rota.ok("rota schedule add --cron '0 1 1 1 *' --tz Europe/Berlin --file nightly.toml");

    rota.write("tonight.txt", "s1\nbad1\ns2\nbad2\ns3\n");
    assert_eq!(rota.ok("rota schedule run 1"), "1\n2\n3");
    let mail = message(&rota, 0);
    for expected in [
        "To: lab@example.org\nSubject: [rota] pipeline nightly failed at align (job 2): 2 of 5 tasks\n",
        "Schedule:   1\n",
        "Job 1 (collect), in pool default: succeeded\n",
        "Job 3 (report), in pool default: failed: dependency-failed\n",
        "2 failed with exit-code 3: tasks 1, 3\n",
        "bad1: truncated input\n",
        "rota retry 2 3\n",
    ] {
        assert!(mail.contains(expected), "{expected:?} is not in\n{mail}");
    }
    assert!(!mail.lines().any(|line| line == "."), "sendmail would stop there");
    assert_eq!(rota.ok("ls done.*"), "done.s1\ndone.s2\ndone.s3");
    let shown = rota.ok("rota schedule show 1");
    for expected in ["by hand, jobs 1 to 3: failed", "-01-01 01:00:00 CET", "samples.txt"] {
        assert!(shown.contains(expected), "{expected:?} is not in\n{shown}");
    }

    // A restart sends nothing again, and neither does the next night, which goes well.
    until(|| rota.ok("rota job 1").contains("mail-at-end: sent"));
    rota.ok("rota down; PATH=$PWD/bin:$PATH rota up --detach --cpus 4");
    rota.write("tonight.txt", "s4\n");
    rota.ok("rota wait $(rota schedule run 1)");
    assert!(rota.read("report").contains("done.s4"));
    assert_sent(&rota, 1);
}

#[test]
fn a_schedule_that_fires_reads_its_list_each_time() {
    let rota = Rota::up("", "");
    rota.write("job.toml", "jobs.a = { each_line = 'list', command = ['touch', '{}'] }");
    rota.write("list", "first\n");
    rota.ok("rota schedule add --cron '* * * * * *' --tz UTC --file job.toml");
    rota.until_ok("test -e first");
    rota.ok("echo second > new; mv new list");
    rota.until_ok("test -e second");
}

#[test]
fn an_array_sends_one_message_for_each_event_that_it_names() {
    let rota = with_sendmail();
    rota.write("sweep.sh", "#ROTA --mail a@example.org,b@example.org --mail-on begin,end,fail\nexit $((ROTA_TASK_ID % 3))");
    rota.fails("rota run --array 1-9 sweep.sh", 1, "");
    assert!(message(&rota, 0).contains("Subject: [rota] job 1 (sweep.sh) has started\n"));
    let end = message(&rota, 1);
    assert!(end.starts_with("To: a@example.org,\n b@example.org\n"), "{end}");
    for expected in
        ["failed: 6 of 9 tasks", "3 failed with exit-code 1", "3 failed with exit-code 2"]
    {
        assert!(end.contains(expected), "{expected:?} is not in\n{end}");
    }
    rota.ok("rota run --mail a -- true; rota cancel $(rota submit --mail a --hold -- true)");
    assert_sent(&rota, 2);

    rota.fails("rota submit --mail '|sh' -- true", 2, "is no mail address");
    rota.fails("rota submit --mail-on sometimes -- true", 2, "begin");
}

#[test]
#[ignore = "needs python3"]
fn a_mail_reader_sees_a_jobs_name_as_text() {
    let rota = with_sendmail();
    let name = "größe =?utf-8?Q?x?=\nBcc: other@example.org\n\n.";
    rota.write("name", name);
    rota.fails("rota run --name \"$(cat name)\" --mail-on fail -- false", 1, "");
    message(&rota, 0);
    let read = "import email, email.policy, json
mail = email.message_from_binary_file(open('mail/0', 'rb'), policy=email.policy.strict)
print(json.dumps([mail.keys(), mail['To'], mail['Subject'], mail.get_content()]))";
    rota.write("read.py", read);
    let mail: Value = rota.ok("python3 read.py").parse().unwrap();
    assert!(!mail[0].as_array().unwrap().contains(&json!("Bcc")));
    assert_eq!(mail[1], rota.ok("id -un"));
    let shown = name.replace('\n', "\\n");
    assert_eq!(mail[2], format!("[rota] job 1 ({shown}) failed: exit code 1"));
    assert!(mail[3].as_str().unwrap().contains(&shown));
}

#[test]
fn mail_that_cannot_be_sent_is_shown_on_its_job_and_is_sent_after_a_restart() {
    let rota = with_sendmail();
    rota.fails("touch down; rota run --mail ann -- false", 1, "");
    until(|| rota.ok("rota job 1").contains("the relay is down"));
    rota.ok("rota down; rm down; PATH=$PWD/bin:$PATH rota up --detach");
    assert!(message(&rota, 0).contains("job 1 (false) failed"));
}

#[test]
fn many_jobs_that_end_at_once_are_joined_in_a_few_messages() {
    let rota = with_sendmail();
    let submit = "rota submit --hold --mail ann --mail-on end -- true";
    rota.ok(&format!("for _ in $(seq 120); do {submit}; done | xargs rota cancel"));
    let mentions = || rota.ok("cat mail/* 2>/dev/null | grep -c '(true) was cancelled' || true");
    until(|| mentions() == "120");
    let messages: usize = rota.ok("ls mail | wc -l").parse().unwrap();
    assert!(messages <= 55, "{messages}");
}
