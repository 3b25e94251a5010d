//! What the first release stored, sent and printed. These files never change; a later format gets a
//! folder of its own beside them.

use std::fs;
use std::time::Duration;

use rota_protocol::calls::{Request, Response};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Document, Wire};
use serde_json::{Value, json};

use crate::support::{Rota, free_address};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden/v1");

/// Fields may be added, and nothing else may change.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, place: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (name, old_field) in old {
                let place = format!("{place}.{name}");
                let new_field = new.get(name).unwrap_or_else(|| panic!("{place} is gone"));
                assert_extends(new_field, old_field, &place);
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (new_item, old_item) in new.iter().zip(old) {
                assert_extends(new_item, old_item, place);
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

/// The store is in safe mode, so nothing in it expires or moves.
fn with_the_stored_cluster() -> Rota {
    let rota = Rota::new();
    rota.ok("mkdir home");
    rota.ok(&format!("cp {GOLDEN}/rota.db {GOLDEN}/rota.toml home"));
    rota.ok("rota up --detach --name new");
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
    let rota = with_the_stored_cluster();
    let manager = Endpoint::Local(rota.path("home/manager.sock"));
    actix_rt::System::new().block_on(async {
        let (mut wire, _) = manager.connect(Purpose::Calls, Duration::from_secs(60)).await.unwrap();
        for line in fs::read_to_string(format!("{GOLDEN}/calls.jsonl")).unwrap().lines() {
            replay_call(&mut wire, &line.parse().unwrap()).await;
        }
    });
}

/// A recorded call has its `reply`, or its `refusal`, or neither if its reply differs each time.
async fn replay_call(wire: &mut Wire, recorded: &Value) {
    let name = recorded["call"].as_str().unwrap();
    let body = Document::new(&recorded["body"]).0;
    wire.writer.send(&Request { id: 0, name: name.into(), body }).await.unwrap();
    let has_outcome = recorded.get("reply").is_some() || recorded.get("refusal").is_some();
    match wire.reader.receive::<Response>().await.unwrap().body {
        Ok(reply) if has_outcome => {
            assert_extends(&Document::from_bytes(reply).read().unwrap(), &recorded["reply"], name);
        }
        Ok(_) => {}
        Err(failure) => assert_eq!(json!(failure.code), recorded["refusal"], "{name}: {failure}"),
    }
}

#[test]
#[ignore = "needs curl"]
fn every_route_of_the_first_release_is_still_there() {
    let address = free_address();
    let rota = Rota::up(&format!("--http {address}"), "");
    let document: Value = rota.ok(&format!("curl -fsS {address}/openapi.json")).parse().unwrap();
    for line in fs::read_to_string(format!("{GOLDEN}/routes.txt")).unwrap().lines() {
        let (method, path) = line.split_once(' ').unwrap();
        assert!(document["paths"][path][method].is_object(), "{line} is gone");
    }
}
