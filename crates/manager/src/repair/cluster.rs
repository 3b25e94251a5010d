//! Making a cluster that a manager can start on, and that uses no id twice.

use std::collections::BTreeSet;

use rota_protocol::Failure;
use rota_store::Salvage;

use super::jobs::mend_jobs;
use super::losses::Losses;
use super::records::{Records, ids_among};
use crate::store::{Meta, decode, keys};

/// How many ids are passed over when the last one is not known. It is more than a manager gives out
/// in the half minute that the kernel may take to write the receipt.
const SKIPPED_IDS: u64 = 10_000_000;
/// The same for epochs, of which grants' ids are made.
const SKIPPED_EPOCHS: u64 = 1000;

const RESERVATION_TABLES: [&[u8]; 2] = [keys::RESERVATIONS, keys::ROUTED_RESERVATIONS];
const SCHEDULE_TABLES: [&[u8]; 2] = [keys::SCHEDULES, keys::PIPELINES];

/// Changes the saved records into a whole cluster in safe mode, and says what it lacks.
pub fn mend(salvage: &mut Salvage) -> Result<Losses, Failure> {
    let last_job = restore_counter(salvage, keys::LAST_JOB, &keys::JOB_TABLES);
    restore_counter(salvage, keys::LAST_RESERVATION, &RESERVATION_TABLES);
    restore_counter(salvage, keys::LAST_SCHEDULE, &SCHEDULE_TABLES);

    let lost_keys = &salvage.lost_keys;
    let lost_under =
        |table| lost_keys.iter().filter_map(move |key| key.strip_prefix::<[u8]>(table));
    let mut losses = Losses {
        lost_reservations: ids_among(lost_keys, &RESERVATION_TABLES).into_iter().collect(),
        lost_nodes: lost_under(keys::NODES).map(|name| name.escape_ascii().to_string()).collect(),
        lost_credentials: lost_under(keys::CREDENTIALS).count(),
        jobs_resume_after: (!salvage.are_counters_current).then_some(last_job + SKIPPED_IDS),
        ..Losses::default()
    };
    let mut records = Records(&mut salvage.records);
    let is_router = mend_meta(&mut records, &mut losses)?;
    mend_jobs(&mut records, lost_keys, last_job, is_router, &mut losses);
    mend_schedules(&mut records, lost_keys, &mut losses);
    records.set(keys::SAFE_MODE, &true);
    Ok(losses)
}

/// Sets a counter to no less than any id that was given out. Returns the last that is known of.
fn restore_counter(salvage: &mut Salvage, key: &[u8], tables: &[&[u8]]) -> u64 {
    let mut records = Records(&mut salvage.records);
    let in_receipt = salvage.counters.get(key).and_then(|value| decode(value.clone()).ok());
    let in_store = records.get(key);
    let in_tables = records.ids(tables).pop_last();
    let last: u64 = in_receipt.max(in_store).max(in_tables).unwrap_or(0);
    let skipped = if salvage.are_counters_current { 0 } else { SKIPPED_IDS };
    records.set(key, &(last + skipped));
    last
}

/// Moves the epoch past any that was lost, and says whether the store is a router's.
fn mend_meta(records: &mut Records, losses: &mut Losses) -> Result<bool, Failure> {
    let saved: Option<Meta> = records.get(keys::META);
    losses.is_identity_lost = saved.is_none();
    let has_any = |table| records.under(table).next().is_some();
    let mut meta = match saved {
        Some(meta) => meta,
        None if has_any(keys::SPREADS) => Meta::new(true)?,
        None if has_any(keys::NODES) => Meta::new(false)?,
        // Nothing says which it was, and whichever starts first makes the record.
        None => return Ok(false),
    };
    meta.epoch.0 += SKIPPED_EPOCHS;
    records.set(keys::META, &meta);
    Ok(meta.is_router)
}

/// Drops the schedules that lack either of their two records.
fn mend_schedules(records: &mut Records, lost_keys: &BTreeSet<Vec<u8>>, losses: &mut Losses) {
    let mut ids = records.ids(&SCHEDULE_TABLES);
    ids.extend(ids_among(lost_keys, &SCHEDULE_TABLES));
    for id in ids {
        let own_keys = SCHEDULE_TABLES.map(|table| keys::numbered(table, id));
        if !own_keys.iter().all(|key| records.has(key)) {
            for key in own_keys {
                records.0.remove(&key);
            }
            losses.lost_schedules.push(id);
        }
    }
}
