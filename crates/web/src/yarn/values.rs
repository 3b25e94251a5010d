//! How YARN writes ids, numbers, lists, resources and queues in JSON.

use rota_model::{Amount, Name};
use rota_protocol::{Failure, failure};
use serde_json::{Value, json};

/// YARN's is the time at which its manager started. This one outlasts a restart.
pub(super) const CLUSTER_ID: u64 = 1_000_000_000_000;
/// The numbers of the ids that clients are given in advance start here, far above Rota's own.
const FIRST_FRESH_NUMBER: u64 = 1_000_000_000;
/// Below this, a number can be multiplied by 1,000 without overflow.
const TOO_LARGE: u64 = 1 << 50;

/// The id of an `application` or a `reservation`, such as `application_1000000000000_0012`.
pub(super) fn id(kind: &str, number: u64) -> String {
    format!("{kind}_{CLUSTER_ID}_{number:04}")
}

/// The inverse of [`id`].
pub(super) fn number_in_id(kind: &str, id: &str) -> Option<u64> {
    id.strip_prefix(&format!("{kind}_{CLUSTER_ID}_"))?.parse().ok()
}

/// A random id, which a client holds before there is anything behind it.
pub(super) fn fresh_id(kind: &str) -> String {
    let (_, random) = uuid::Uuid::new_v4().as_u64_pair();
    id(kind, FIRST_FRESH_NUMBER + random % FIRST_FRESH_NUMBER)
}

/// A string that must be there. `what` names it in the error.
pub(super) fn required_text<'a>(value: &'a Value, what: &str) -> Result<&'a str, Failure> {
    value.as_str().ok_or_else(|| failure!(Invalid, "{what} is missing"))
}

/// A field that is a whole number. It may be in quotes, as in Hadoop's own examples.
pub(super) fn number(object: &Value, name: &str) -> Result<Option<u64>, Failure> {
    let number = match &object[name] {
        Value::Null => return Ok(None),
        Value::String(text) => text.parse().ok(),
        other => other.as_u64(),
    };
    match number {
        Some(number) if number < TOO_LARGE => Ok(Some(number)),
        _ => Err(failure!(Invalid, "{name} must be a whole number, not below 0")),
    }
}

pub(super) fn required_number(object: &Value, name: &str) -> Result<u64, Failure> {
    number(object, name)?.ok_or_else(|| failure!(Invalid, "{name} is missing"))
}

/// The items of a list. Hadoop's examples write a list of one as the bare item.
pub(super) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

pub(super) fn read_resource(resource: &Value) -> Result<Amount, Failure> {
    let cpus = number(resource, "vCores")?.unwrap_or(1);
    let memory_mib = number(resource, "memory")?.unwrap_or(0);
    Ok(Amount::cpus(cpus).with_memory_mib(memory_mib))
}

pub(super) fn resource(amount: Amount) -> Value {
    json!({ "memory": amount.memory_mib, "vCores": cores(amount) })
}

/// YARN has no parts of a core, so what is used or asked for is rounded up.
pub(super) fn cores(amount: Amount) -> u64 {
    amount.cpu_milli.div_ceil(1000)
}

/// What is free is rounded down.
pub(super) fn whole_cores(amount: Amount) -> u64 {
    amount.cpu_milli / 1000
}

pub(super) fn pool_of_queue(queue: &str) -> Name {
    queue.strip_prefix("root.").unwrap_or(queue).into()
}
