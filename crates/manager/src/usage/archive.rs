//! The stored sums: a record for each day, user and pool, with an entry for each hour.

use std::collections::BTreeMap;

use rota_model::usage::Stretch;
use rota_model::{Name, Timestamp};
use rota_protocol::Failure;
use rota_store::Change;
use serde::{Deserialize, Serialize};

use super::tally::Tally;
use crate::store::{Storage, keys, put};

const HOURS_PER_DAY: i64 = 24;
const DAY_MS: i64 = HOURS_PER_DAY * 60 * 60 * 1000;

/// One day in UTC of one user in one pool.
#[derive(Serialize, Deserialize)]
struct DayRecord {
    user: Name,
    pool: Name,
    /// By the hour of the day.
    hours: BTreeMap<u8, Stretch>,
}

impl DayRecord {
    fn add(&mut self, hour: u8, piece: Stretch) {
        self.hours.entry(hour).and_modify(|kept| kept.join(piece)).or_insert(piece);
    }
}

/// What is to be added to the archive, by the key of its record.
#[derive(Default)]
pub(super) struct Additions(BTreeMap<Vec<u8>, DayRecord>);

impl Additions {
    pub(super) fn add(&mut self, user: &Name, pool: &Name, stretch: Stretch) {
        for (hour, piece) in stretch.by_hour() {
            let key = keys::usage(hour.div_euclid(HOURS_PER_DAY).max(0) as u64, pool, user);
            let record = self.0.entry(key).or_insert_with(|| DayRecord {
                user: user.clone(),
                pool: pool.clone(),
                hours: BTreeMap::new(),
            });
            record.add(hour.rem_euclid(HOURS_PER_DAY) as u8, piece);
        }
    }

    /// The changes that add them to what is stored. Nothing else may change that meanwhile.
    pub(super) async fn into_changes(self, storage: &Storage) -> Vec<Change> {
        let mut changes = Vec::new();
        for (key, mut record) in self.0 {
            let stored = Storage::until_done(|| storage.get::<DayRecord>(key.clone())).await;
            for (hour, piece) in stored.into_iter().flat_map(|stored| stored.hours) {
                record.add(hour, piece);
            }
            changes.push(put(key, &record));
        }
        changes
    }
}

/// Adds the archive to a tally.
pub(super) async fn add_to(tally: &mut Tally, storage: &Storage) -> Result<(), Failure> {
    let Timestamp(from_ms) = tally.whole_period().start;
    let first_day = keys::numbered(keys::USAGE, from_ms.div_euclid(DAY_MS).max(0) as u64);
    let add_day = |_: &[u8], day: DayRecord| {
        for hour in day.hours.values() {
            tally.add(&day.user, &day.pool, hour);
        }
    };
    storage.each(keys::USAGE, &first_day, add_day).await
}
