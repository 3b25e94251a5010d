//! Making a sound message as wild as its types allow, and what such a message may cost.

use fastrand::Rng;
use rota_protocol::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::tests::allocations::allocated;

/// What the manager may allocate for any message, and for each byte of it. The first has room for
/// the checks of invariants after each step, and for a full page of tasks.
const BYTES_FOR_ANY: usize = 32 << 20;
const BYTES_PER_BYTE: usize = 200;

/// Does the work for a message of so many bytes, and checks that it costs no more than was typed.
pub(super) async fn within_budget<T>(bytes: usize, what: &str, work: impl Future<Output = T>) -> T {
    let before = allocated();
    let outcome = work.await;
    let cost = allocated() - before;
    assert!(cost < BYTES_FOR_ANY + BYTES_PER_BYTE * bytes, "{cost} bytes for {what:.2000}");
    outcome
}

/// A document that was meant to hold this value.
pub(super) fn wild<T: Serialize + DeserializeOwned>(value: &T, rng: &mut Rng) -> Document<T> {
    let mut fields =
        Document::from_bytes(Document::new(value).0).read().unwrap_or_else(|_| json!(value));
    mutate(&mut fields, rng);
    Document::from_bytes(Document::<Value>::new(&fields).0)
}

/// Collects the numbers, texts and flags of a call.
fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                leaves(field, found);
            }
        }
        Value::Array(items) => {
            for item in items {
                leaves(item, found);
            }
        }
        Value::Null => {}
        leaf => found.push(leaf),
    }
}

/// Now and then empties a list, or repeats its items.
fn resize_lists(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Object(fields) => {
            for field in fields.values_mut() {
                resize_lists(field, rng);
            }
        }
        Value::Array(items) if rng.u8(..20) == 0 => {
            let length = rng.choice([0, 2, 300]).unwrap();
            *items = items.iter().cycle().take(length).cloned().collect();
        }
        Value::Array(items) => {
            for item in items {
                resize_lists(item, rng);
            }
        }
        _ => {}
    }
}

/// Changes a few of its values, and now and then the length of a list.
pub(super) fn mutate(call: &mut Value, rng: &mut Rng) {
    let numbers = [
        json!(0),
        json!(1),
        json!(-1),
        json!(99_999),
        json!(u32::MAX),
        json!(1_u64 << 53),
        json!(i64::MAX),
        json!(i64::MIN),
        json!(u64::MAX),
    ];
    let texts = [
        "",
        "\0",
        "é.",
        "0-99999999",
        "0-1999995:4,1-1999995:4",
        "0-19995:4,2-19995:4",
        "4294967295",
        "+999999d",
        "9999-12-30T00:00:00Z",
        &"long".repeat(10_000),
    ];
    let mut found = Vec::new();
    leaves(call, &mut found);
    rng.shuffle(&mut found);
    for leaf in found.into_iter().take(rng.usize(..4)) {
        *leaf = match leaf {
            Value::Bool(flag) => json!(!*flag),
            Value::String(_) if rng.bool() => json!(rng.choice(texts)),
            _ => rng.choice(&numbers).unwrap().clone(),
        };
    }
    resize_lists(call, rng);
}
