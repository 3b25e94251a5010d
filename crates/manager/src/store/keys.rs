//! The key of every record. A table is a prefix, and ids are big-endian, so keys sort as ids do.

use rota_model::{JobId, Name, ReservationId, TaskIndex, Timestamp};
use rota_protocol::agent::{BlobId, LogName};
use rota_protocol::step::StepCursor;
use uuid::Uuid;

pub(crate) const META: &[u8] = b"m/meta";
pub(crate) const LAST_JOB: &[u8] = b"m/last-job";
pub const LAST_RESERVATION: &[u8] = b"m/last-reservation";
pub(crate) const LAST_SCHEDULE: &[u8] = b"m/last-schedule";
pub(crate) const SAFE_MODE: &[u8] = b"m/safe-mode";
pub(crate) const OUTPUT_TOTAL: &[u8] = b"m/output-total";
pub(crate) const USAGE_STATE: &[u8] = b"m/usage";
/// Where there are standbys: the configuration that is in force.
pub(crate) const CONFIG: &[u8] = b"m/config";

pub(crate) const JOBS: &[u8] = b"j/";
pub(crate) const PROGRESS: &[u8] = b"p/";
pub(crate) const COMMANDS: &[u8] = b"c/";
pub const TASKS: &[u8] = b"t/";
pub(crate) const STEPS: &[u8] = b"st/";
const BLOBS: &[u8] = b"b/";
pub(crate) const NODES: &[u8] = b"n/";
pub(crate) const CREDENTIALS: &[u8] = b"a/";
pub(crate) const RESERVATIONS: &[u8] = b"r/";
pub(crate) const SCHEDULES: &[u8] = b"s/";
/// The pipeline that each schedule runs, by the schedule's id.
pub(crate) const PIPELINES: &[u8] = b"l/";
/// What the scheduler has learned, by pool and user.
pub(crate) const LEARNED: &[u8] = b"u/";
/// The nodes that providers have been asked for, by name.
pub(crate) const STARTS: &[u8] = b"ps/";
/// The output of transient nodes, and the order in which it came.
const OUTPUT: &[u8] = b"od/";
pub(crate) const OUTPUT_QUEUE: &[u8] = b"oq/";
/// The mail that has been sent or given up in the last day.
pub(crate) const MAIL: &[u8] = b"e/";
/// What dropped jobs and frameworks have used, by day, pool and user.
pub(crate) const USAGE: &[u8] = b"h/";
/// At a router: which members have each job's work.
pub const SPREADS: &[u8] = b"f/";
/// At a router: which member holds each reservation.
pub const ROUTED_RESERVATIONS: &[u8] = b"v/";

/// The tables in which a job has at most one record, under its id.
pub(crate) const JOB_TABLES: [&[u8]; 4] = [JOBS, PROGRESS, COMMANDS, SPREADS];

/// The key of the record with this id.
pub fn numbered(table: &[u8], id: u64) -> Vec<u8> {
    [table, &id.to_be_bytes()].concat()
}

/// The id at the start of a key from which the table's prefix has been taken.
pub fn id_in(key: &[u8]) -> u64 {
    key.first_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes))
}

pub fn of_job(table: &[u8], job: JobId) -> Vec<u8> {
    numbered(table, job.0)
}

pub fn task(job: JobId, index: TaskIndex) -> Vec<u8> {
    [TASKS, &job.0.to_be_bytes(), &index.to_be_bytes()].concat()
}

pub(crate) fn step(job: JobId, StepCursor { task, attempt, number }: StepCursor) -> Vec<u8> {
    let place = [task, attempt, number].map(u32::to_be_bytes);
    [STEPS, &job.0.to_be_bytes(), place.as_flattened()].concat()
}

pub(crate) fn reservation(id: ReservationId) -> Vec<u8> {
    numbered(RESERVATIONS, id.0)
}

pub(crate) fn node(name: &Name) -> Vec<u8> {
    [NODES, name.as_bytes()].concat()
}

pub(crate) fn start(node: &Name) -> Vec<u8> {
    [STARTS, node.as_bytes()].concat()
}

pub(crate) fn output(LogName { job, task, attempt, step, stderr }: LogName) -> Vec<u8> {
    let numbers = [job.0, task, attempt.into(), step.into()].map(u64::to_be_bytes);
    [OUTPUT, numbers.as_flattened(), &[stderr.into()]].concat()
}

/// The pool's length comes first, since either name may hold any character.
pub(crate) fn learned(pool: &Name, user: &Name) -> Vec<u8> {
    [LEARNED, &(pool.len() as u32).to_be_bytes(), pool.as_bytes(), user.as_bytes()].concat()
}

pub(crate) fn usage(day: u64, pool: &Name, user: &Name) -> Vec<u8> {
    let length = (pool.len() as u32).to_be_bytes();
    [&numbered(USAGE, day)[..], &length, pool.as_bytes(), user.as_bytes()].concat()
}

pub(crate) fn mail(at: Timestamp, job: JobId, is_end: bool) -> Vec<u8> {
    [MAIL, &at.0.to_be_bytes(), &job.0.to_be_bytes(), &[is_end.into()]].concat()
}

pub(crate) fn credential(digest: &blake3::Hash) -> Vec<u8> {
    [CREDENTIALS, digest.as_bytes()].concat()
}

/// The prefix of a blob's chunks.
pub(crate) fn blob(id: BlobId) -> Vec<u8> {
    [BLOBS, id.digest.as_bytes()].concat()
}

pub(crate) fn chunk(id: BlobId, number: u32) -> Vec<u8> {
    [BLOBS, id.digest.as_bytes(), &number.to_be_bytes()].concat()
}

/// At a router: the prefix of the parts that were given up at this member.
pub fn orphans(member: &str) -> Vec<u8> {
    format!("o/{member}/").into_bytes()
}

pub fn orphan(member: &str, part: Uuid) -> Vec<u8> {
    [&orphans(member)[..], part.as_bytes()].concat()
}
