//! What the first release stored, sent and printed. These files never change; a later format gets a
//! folder of its own beside them.

use std::fs;

use rota_protocol::endpoint::Endpoint;
use serde_json::Value;

use crate::support::Rota;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/v1");

/// Fields may be added, and nothing else may change.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (name, field) in old {
                assert_extends(
                    new.get(name).unwrap_or_else(|| panic!("{place}.{name} is gone")),
                    field,
                    &format!("{place}.{name}"),
                );
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_extends(new, old, place));
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

/// The store is in safe mode, so nothing in it expires or moves.
fn with_the_stored_cluster() -> Rota {
    let rota = Rota::new();
    rota.ok(&format!(
        "mkdir home; cp {GOLDEN}/rota.db {GOLDEN}/rota.toml home; rota up --detach --name new"
    ));
    rota
}

#[test]
fn a_stored_cluster_opens_prints_as_it_did_and_runs_what_it_had_queued() {
    let rota = with_the_stored_cluster();
    let outputs: Value =
        fs::read_to_string(format!("{GOLDEN}/outputs.json")).unwrap().parse().unwrap();
    for (command, old) in outputs.as_object().unwrap() {
        assert_extends(&rota.json(command), old, command);
    }
    rota.ok("rota safe-mode off; rota release 3; rota wait 3 4");
    assert_eq!(rota.ok("rota logs 3; rota logs 4"), "hello one sent\nhello two sent\nafter");
    assert_eq!(rota.ok("rota schedule resume 1; rota retry 2 2>/dev/null"), "2");
}

#[test]
fn a_stored_cluster_answers_the_first_releases_calls() {
    use rota_protocol::calls::{Request, Response};
    let rota = with_the_stored_cluster();
    actix_rt::System::new().block_on(async {
        let (endpoint, patience) =
            (Endpoint::Local(rota.path("home/manager.sock")), std::time::Duration::from_secs(60));
        let (mut wire, _) =
            endpoint.connect(rota_protocol::handshake::Purpose::Calls, patience).await.unwrap();
        for line in fs::read_to_string(format!("{GOLDEN}/calls.jsonl")).unwrap().lines() {
            let old: Value = line.parse().unwrap();
            let (name, body) =
                (old["call"].as_str().unwrap(), rota_protocol::Document::new(&old["body"]).0);
            wire.writer.send(&Request { id: 0, name: name.into(), body }).await.unwrap();
            match wire.reader.receive::<Response>().await.unwrap().body {
                Ok(_) if old.get("reply").is_none() && old.get("refusal").is_none() => {}
                Ok(reply) => assert_extends(
                    &rota_protocol::Document::from_bytes(reply).read().unwrap(),
                    &old["reply"],
                    name,
                ),
                Err(failure) => {
                    assert_eq!(serde_json::json!(failure.code), old["refusal"], "{name}: {failure}")
                }
            }
        }
    });
}

#[test]
#[ignore = "needs curl"]
fn every_route_of_the_first_release_is_still_there() {
    let address = crate::support::free_address();
    let rota = Rota::up(&format!("--http {address}"), "");
    let document: Value = rota.ok(&format!("curl -fsS {address}/openapi.json")).parse().unwrap();
    for line in fs::read_to_string(format!("{GOLDEN}/routes.txt")).unwrap().lines() {
        let (method, path) = line.split_once(' ').unwrap();
        assert!(document["paths"][path][method].is_object(), "{line} is gone");
    }
}
