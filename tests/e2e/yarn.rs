//! YARN's REST client, and its real configurations.

use serde_json::json;

use crate::support::{CLIENTS, Rota, SHARED, free_address};

#[test]
#[ignore = "needs tests/clients/requirements.txt"]
fn the_yarn_client_reads_submits_kills_and_reserves() {
    let address = free_address();
    let rota = Rota::up(&format!("--cpus 4 --http {address}"), "[pools.lab]\nweight = 3");
    rota.ok(&format!("NO_PROXY=127.0.0.1 timeout 100 python {CLIENTS}/with_yarn.py http://{address} $(rota token)"));
}

#[test]
#[ignore = "needs the folder `shared` beside the checkout"]
fn real_configurations_import_with_their_shares() {
    let rota = Rota::new();
    let folder = format!("{SHARED}/yarn-configs");
    rota.ok(&format!(
        "for file in {folder}/*.xml; do rota config import $file | rota config check -; done"
    ));
    let weights = |file: &str| {
        rota.ok(&format!("rota config import {folder}/{file}-scheduler.xml | awk '$1 == \"weight\" {{ print $3 + 0 }}' | sort -n | xargs"))
    };
    assert_eq!(weights("hadoop-sls-fair"), "0.25 0.25 0.5");
    assert_eq!(weights("hadoop-sls-capacity"), "25 25 50");
    assert_eq!(weights("wikimedia-capacity"), "2 3 10 35 50");
    assert_eq!(weights("wikimedia-fair"), "1 1 2 10 10 20");
}

#[test]
#[ignore = "needs curl"]
fn a_command_in_yarns_syntax_runs_and_its_logs_are_kept() {
    let address = free_address();
    let rota = Rota::up(&format!("--http {address}"), "");
    let command = "echo {{GREETING}} '{{CLASSPATH}}' $ODD 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr; \
                   echo noted ><LOG_DIR>/syslog; ls -d {{HOME}} >/dev/null && [ $USER = $(id -un) ]; \
                   echo $? <LOG_DIR>; exit 3";
    let entry = |key, value| json!({ "key": key, "value": value });
    let variables = [
        entry("CLASSPATH", "{{JARS}}<CPS>./*<CPS>$NONE"),
        entry("JARS", "${GREETING}.jar"),
        entry("GREETING", "hi"),
        entry("ODD", "it's$(false)`{{GREETING}}"),
    ];
    let container =
        json!({ "commands": { "command": command }, "environment": { "entry": variables } });
    rota.write(
        "app",
        json!({ "application-id": "application_1_1", "am-container-spec": container }).to_string(),
    );
    rota.ok(&format!(
        "curl -sf --noproxy '*' -H \"Authorization: Bearer $(rota token)\" --json @app http://{address}/ws/v1/cluster/apps"
    ));
    rota.fails("rota wait 1", 1, "failed");
    assert_eq!(rota.json("job 1")["exit_code"], 3);
    let logs = rota.ok("rota logs 1; rota logs 1 --stderr 2>&1");
    let lines: Vec<_> = logs.lines().collect();
    assert_eq!(lines[0], "hi hi.jar:./*: it's$(false)`hi");
    let folder = lines[1].strip_prefix("0 ").unwrap();
    assert!(lines.contains(&"noted"), "{logs}");
    rota.ok(&format!("[ ! -e {folder} ]"));
}

#[test]
#[ignore = "needs curl"]
fn an_application_is_given_another_queue_and_priority() {
    let address = free_address();
    let rota = Rota::up(&format!("--http {address}"), "[pools.lab]");
    rota.ok("rota submit --hold -- true");
    let put = |field: &str, body: &str| {
        let url =
            format!("http://{address}/ws/v1/cluster/apps/application_1000000000000_0001/{field}");
        let token = "-H \"Authorization: Bearer $(rota token)\"";
        rota.ok(&format!("curl -s --noproxy '*' {token} -X PUT --json '{body}' {url}"))
    };
    assert_eq!(put("queue", r#"{"queue": "root.lab"}"#), r#"{"queue":"lab"}"#);
    assert_eq!(put("priority", r#"{"priority": 1}"#), r#"{"priority":1}"#);
    assert!(put("queue", r#"{"queue": "none"}"#).contains("RemoteException"));
    let job = rota.json("job 1");
    assert_eq!([&job["pool"], &job["priority"]], ["lab", "high"]);
}
