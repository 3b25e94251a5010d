//! Every frame as the first release wrote it, in `tests/golden/v1/frames.txt`.

use std::time::Duration;

use rota_model::ask::{Ask, Locality, RevokeReason};
use rota_model::{Epoch, GrantId, JobId, ProcessId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agent::*;
use crate::calls::{Request, Response};
use crate::handshake::*;
use crate::session::*;
use crate::{Code, Document, Failure, Secret, Ticket};

const FRAMES: &str = include_str!("../../../tests/golden/v1/frames.txt");
const DOCUMENTS: &str = include_str!("../../../tests/golden/v1/documents.txt");

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn frames<T: Serialize>(name: &str, messages: impl IntoIterator<Item = T>) -> String {
    let encode =
        |message: T| bincode::serde::encode_to_vec(message, bincode::config::standard()).unwrap();
    messages.into_iter().map(|message| format!("{name} {}\n", hex(&encode(message)))).collect()
}

/// A stand-in for any document. What one holds is checked apart, since it may grow.
fn document<T: Serialize + DeserializeOwned>() -> Document<T> {
    Document::from_bytes("doc".into())
}

fn refusal(code: Code) -> Failure {
    Failure::new(code, "why")
}

#[test]
fn every_frame_is_written_as_it_was() {
    let written = [handshake_frames(), call_frames(), agent_frames(), session_frames()];
    assert_eq!(written.concat(), FRAMES);
}

fn handshake_frames() -> String {
    let secret = Secret::from(blake3::hash(b""));
    let caller = |role| Caller::vouched("ann".into(), role);
    let hello = |purpose| Hello {
        version: 1,
        purpose,
        proof: Some(Proof { credential: secret, ticket: secret }),
        acting_for: Some(caller(Role::User)),
    };
    let welcome = |role| Ok::<_, Failure>(Welcome { version: 1, caller: caller(role) });
    let purposes = [Purpose::Calls, Purpose::Session, Purpose::Agent { node: "n".into() }];
    let roles = [Role::User, Role::Admin, Role::Agent, Role::Router];
    [frames("Hello", purposes.map(hello)), frames("Welcome", roles.map(welcome))].concat()
}

fn call_frames() -> String {
    let codes = [
        Code::Invalid,
        Code::Refused,
        Code::NotFound,
        Code::Forbidden,
        Code::Unauthenticated,
        Code::Unreachable,
        Code::Unavailable,
        Code::SafeMode,
        Code::InvalidHandle,
    ];
    [
        frames("Request", [Request { id: 7, name: "Why".into(), body: "doc".into() }]),
        frames("Response", codes.map(|code| Response { id: 7, body: Err(refusal(code)) })),
        frames("Response", [Response { id: 7, body: Ok("doc".into()) }]),
    ]
    .concat()
}

fn agent_frames() -> String {
    use StopCause::*;
    let process = ProcessId { grant: GrantId { epoch: Epoch(2), counter: 300 }, step: 4 };
    let causes = [Cancelled, Preempted, Gang, Stale, TimeLimit, OutOfMemory];
    let other_orders = [
        Order::Launch(document()),
        Order::Signal(process, 10),
        Order::Forget(vec![process]),
        Order::Input(document()),
    ];
    let to_agent = [
        ToAgent::Settings(document()),
        ToAgent::Beat,
        ToAgent::Order(Order::Launch(document())),
        ToAgent::Query(7, document()),
        ToAgent::Refused(refusal(Code::Refused)),
        ToAgent::Chunk(Some("abc".into())),
    ];
    let from_agent = [
        FromAgent::Report(document()),
        FromAgent::Beat,
        FromAgent::Exited(process, document()),
        FromAgent::Answer(7, Ok(document())),
        FromAgent::Fetch(process, 7),
    ];
    [
        frames("Order", causes.map(|cause| Order::Stop(process, cause))),
        frames("Order", other_orders),
        frames("ToAgent", to_agent),
        frames("FromAgent", from_agent),
    ]
    .concat()
}

fn session_frames() -> String {
    let from_framework = [
        FromFramework::Attach(document()),
        FromFramework::Ask {
            shapes: document(),
            places: vec!["n".into()],
            asks: vec![Ask { id: 7, shape: 1, preferred: 2, places: [3, 4, 5][..].into() }],
        },
        FromFramework::Release(vec![7]),
        FromFramework::Launch { ask: 7, step: 1, command: document() },
        FromFramework::Beat,
        FromFramework::End { succeeded: true },
    ];
    let localities = [Locality::Node, Locality::Rack, Locality::Anywhere];
    let granted = localities.map(|locality| Granted { ask: 7, node: "n".into(), locality });
    let to_framework = [
        ToFramework::Attached {
            job: JobId(3),
            timeout: Duration::from_millis(1500),
            kept: vec![7],
        },
        ToFramework::Granted(granted.into()),
        ToFramework::Revoked(vec![
            (1, RevokeReason::Preempted),
            (2, RevokeReason::NodeLost),
            (3, RevokeReason::Restart),
        ]),
        ToFramework::Exited { ask: 7, step: 1, exit: document() },
        ToFramework::Rejected(vec![7], refusal(Code::Invalid)),
        ToFramework::Closed(None),
        ToFramework::Beat,
    ];
    [frames("FromFramework", from_framework), frames("ToFramework", to_framework)].concat()
}

/// Each line is a type and, in hex, a document that the first release sent.
#[test]
fn every_document_is_still_read_whole() {
    fn rewrite<T: Serialize + DeserializeOwned>(old: &[u8]) -> Vec<u8> {
        let value: T = Document::from_bytes(old.to_vec().into()).read().unwrap();
        Document::new(&value).0.to_vec()
    }
    for (name, text) in DOCUMENTS.lines().map(|line| line.split_once(' ').unwrap()) {
        let old: Vec<_> = (0..text.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
            .collect();
        let new = match name {
            "Settings" => rewrite::<Settings>(&old),
            "Report" => rewrite::<Report>(&old),
            "Launch" => rewrite::<Launch>(&old),
            "Command" => rewrite::<rota_model::job::Command>(&old),
            "Queries" => rewrite::<Vec<Query>>(&old),
            "Answers" => rewrite::<Vec<Answer>>(&old),
            "Attach" => rewrite::<Attach>(&old),
            _ => panic!("{name} is no document"),
        };
        let value = |bytes: &[u8]| rmpv::decode::read_value(&mut &*bytes).unwrap();
        assert!(extends(&value(&new), &value(&old)), "{name} has lost or changed a field");
    }
}

/// Whether `new` has every field of `old`, at every depth, with the same value.
fn extends(new: &rmpv::Value, old: &rmpv::Value) -> bool {
    use rmpv::Value::{Array, Map};
    match (new, old) {
        (Map(new), Map(old)) => old.iter().all(|(name, old_value)| {
            new.iter().any(|(new_name, value)| new_name == name && extends(value, old_value))
        }),
        (Array(new), Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn a_ticket_is_still_read() {
    let text =
        "rota1_AQxtYW5hZ2VyOjc0MTEwWVzgH43U86RQ2VrBxLUH-J-rsMxCRiH2vNBSBlJA168TSbn1-aGmoEBN6jbcyUk";
    let ticket: Ticket = text.parse().unwrap();
    assert_eq!(ticket.addresses, ["manager:7411"]);
    assert_eq!(ticket.to_string(), text);
}
