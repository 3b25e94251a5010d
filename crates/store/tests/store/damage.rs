//! Damage to a SQLite store is refused and can be repaired, and a crash is not taken for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use fastrand::Rng;
use rota_store::{Change, Repair, Salvage, SqliteStore, StoreError};
use tempfile::TempDir;

use crate::{commit, everything, put};

const DATABASE: &str = "store";
const LOG: &str = "store-wal";
const LOG_INDEX: &str = "store-shm";
const RECEIPT: &str = "store.receipt";
const LAST_JOB: &str = "m/last-job";
const SECTOR_BYTES: usize = 512;

type Records = BTreeMap<Vec<u8>, Bytes>;

/// A store's files by name, as a `kill -9` would leave them.
#[derive(Clone)]
struct Files(BTreeMap<&'static str, Vec<u8>>);

impl Files {
    fn of(folder: &Path) -> Self {
        let read = |name| Some((name, fs::read(folder.join(name)).ok()?));
        Self([DATABASE, LOG, LOG_INDEX, RECEIPT].into_iter().filter_map(read).collect())
    }

    fn get(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.get_mut(name).unwrap()
    }

    fn lay_out(&self) -> (TempDir, PathBuf) {
        let folder = quick_folder();
        for (name, bytes) in &self.0 {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        let path = folder.path().join(DATABASE);
        (folder, path)
    }

    /// Whether a folder has these files, leaving aside the one that SQLite makes afresh.
    fn are_in(&self, folder: &Path) -> bool {
        let found = Self::of(folder);
        let is_same = |name| self.0.get(name).is_none_or(|bytes| found.0[name] == *bytes);
        [DATABASE, LOG, RECEIPT].into_iter().all(is_same)
    }
}

/// In memory where that can be had, since thousands of syncs are slow.
fn quick_folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// A store that is written as a manager writes it, and all that it has acknowledged.
struct Cluster {
    store: SqliteStore,
    folder: TempDir,
    last_job: u64,
    /// Each value that any key has had.
    history: BTreeSet<(Vec<u8>, Bytes)>,
}

impl Cluster {
    fn new() -> Self {
        let folder = quick_folder();
        let store = SqliteStore::open(&folder.path().join(DATABASE)).unwrap();
        Self { store, folder, last_job: 0, history: BTreeSet::new() }
    }

    /// Closes the store, which folds its log into its file, and opens it again.
    fn restart(mut self) -> Self {
        drop(self.store);
        self.store = SqliteStore::open(&self.folder.path().join(DATABASE)).unwrap();
        self
    }

    /// Each commit adds a job, changes an earlier one, and may delete one.
    fn submit(&mut self, jobs: u64, rng: &mut Rng) {
        for _ in 0..jobs {
            self.last_job += 1;
            let job = self.last_job;
            let bytes = if rng.u8(..8) == 0 { rng.usize(3000..12_000) } else { rng.usize(..400) };
            let mut changes = vec![
                put(&format!("j/{job:04}"), (0..bytes).map(|_| rng.u8(..)).collect::<Vec<u8>>()),
                put(&format!("p/{:04}", rng.u64(1..=job)), format!("as of job {job}")),
                put(LAST_JOB, job.to_string()),
            ];
            if job.is_multiple_of(3) {
                changes.push(Change::Delete(format!("j/{:04}", job / 3).into()));
            }
            for change in &changes {
                if let Change::Put(key, value) = change {
                    self.history.insert((key.clone(), value.clone()));
                }
            }
            commit(&mut self.store, changes);
        }
    }

    fn records(&mut self) -> Records {
        everything(&mut self.store).into_iter().collect()
    }

    fn files(&self) -> Files {
        Files::of(self.folder.path())
    }
}

fn open(path: &Path) -> Result<Records, StoreError> {
    let mut store = SqliteStore::open(path)?;
    Ok(everything(&mut store).into_iter().collect())
}

/// Checks that the store is refused, repairs it, and checks that nothing was thrown away.
fn repair(files: &Files) -> Salvage {
    let (folder, path) = files.lay_out();
    let refusal = open(&path).err().unwrap().to_string();
    assert!(refusal.contains("rota store repair"), "{refusal}");
    assert!(files.are_in(folder.path()));

    let repair = Repair::begin(&path).unwrap().unwrap();
    let salvage = repair.salvage().unwrap();
    let kept = repair.finish(&salvage.records, "the report").unwrap();
    assert!(files.are_in(&kept));
    assert_eq!(fs::read_to_string(kept.join("report.txt")).unwrap(), "the report");
    assert!(open(&path).unwrap() == salvage.records);
    salvage
}

/// Cuts, zeroes, flips or removes one of the files, and returns its name.
fn damage(files: &mut Files, rng: &mut Rng) -> &'static str {
    let names = [DATABASE, DATABASE, DATABASE, LOG, LOG, LOG, LOG_INDEX, RECEIPT];
    let present: Vec<_> = names.into_iter().filter(|name| files.0.contains_key(name)).collect();
    let name = rng.choice(present).unwrap();
    let bytes = files.get(name);
    // Headers are a small part of a file, and much depends on them.
    let reach = if rng.u8(..8) == 0 { 128 } else { bytes.len() };
    let at = rng.usize(..reach);
    match rng.u8(..10) {
        0 => drop(files.0.remove(name)),
        1..=2 => bytes.truncate(at),
        3..=5 => {
            let end = bytes.len().min(at + rng.usize(1..=16_384));
            bytes[at..end].fill(0);
        }
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    name
}

#[test]
fn a_thousand_damages_lose_nothing_without_a_word() {
    let mut refused = 0;
    for cluster_seed in 0..20 {
        let mut rng = Rng::with_seed(cluster_seed);
        let mut cluster = Cluster::new();
        cluster.submit(rng.u64(1..150), &mut rng);
        cluster = cluster.restart();
        // The longest of these fills the log, which then starts again over its old frames.
        cluster.submit([0, 1, 20, 40, 260][cluster_seed as usize % 5], &mut rng);
        let acknowledged = cluster.records();
        let mut whole = cluster.files();
        whole.0.retain(|_, bytes| !bytes.is_empty());

        for seed in cluster_seed * 50..(cluster_seed + 1) * 50 {
            println!("seed {seed}");
            let mut files = whole.clone();
            let name = damage(&mut files, &mut Rng::with_seed(seed));
            let (_folder, path) = files.lay_out();
            match open(&path) {
                Ok(records) => assert!(records == acknowledged, "a silent loss in {name}"),
                // The damage is to the number of the format.
                Err(StoreError::Newer { .. }) => assert_eq!(name, DATABASE),
                Err(_) => {
                    refused += 1;
                    let salvage = repair(&files);
                    assert!(salvage.are_counters_current);
                    assert_eq!(salvage.counters[LAST_JOB.as_bytes()], cluster.last_job.to_string());
                    assert!(
                        salvage.records.into_iter().all(|saved| cluster.history.contains(&saved))
                    );
                }
            }
        }
    }
    println!("{refused} were refused");
    assert!(refused > 300, "only {refused} damages mattered");
}

#[test]
fn a_power_cut_is_not_damage() {
    let mut rng = Rng::with_seed(1);
    let mut cluster = Cluster::new();
    let mut receipts = Vec::new();
    for _ in 0..300 {
        let before = cluster.records();
        let mut on_disk = cluster.files();
        receipts.push(on_disk.get(RECEIPT).clone());
        cluster.submit(1, &mut rng);

        // Any of the commit's sectors may have reached the disk, and any earlier receipt.
        let written = cluster.files().get(LOG).clone();
        let log = on_disk.0.entry(LOG).or_default();
        log.resize(written.len(), 0);
        let lost_share = rng.choice([0.0, 0.03, 0.5]).unwrap();
        let sectors = log.chunks_mut(SECTOR_BYTES).zip(written.chunks(SECTOR_BYTES));
        for (number, (old, new)) in sectors.enumerate() {
            // SQLite syncs a new header before it writes any frame.
            if number == 0 || rng.f64() >= lost_share {
                old.copy_from_slice(new);
            }
        }
        *on_disk.get(RECEIPT) = rng.choice(&receipts).unwrap().clone();

        let (_folder, path) = on_disk.lay_out();
        let found = open(&path).unwrap();
        assert!(found == before || found == cluster.records());
    }
}

#[test]
fn a_hole_in_the_log_is_found_even_without_a_receipt_and_what_follows_is_saved() {
    let mut cluster = Cluster::new();
    for job in 1..=40 {
        commit(&mut cluster.store, [put(&format!("j/{job}"), "a job")]);
    }
    let mut files = cluster.files();
    let middle = files.get(LOG).len() / 2;
    files.get(LOG)[middle..middle + 8192].fill(0);
    assert_eq!(repair(&files).records, cluster.records());

    files.0.remove(RECEIPT);
    let salvage = repair(&files);
    assert_eq!(salvage.records, cluster.records());
    assert!(!salvage.are_counters_current);
}

#[test]
fn a_lost_page_costs_only_its_own_records_and_they_are_named() {
    let mut cluster = Cluster::new();
    cluster.submit(120, &mut Rng::with_seed(2));
    cluster = cluster.restart();
    let acknowledged = cluster.records();
    let whole = cluster.files();
    for page in 0..whole.0[DATABASE].len() / 4096 {
        let mut files = whole.clone();
        let bytes = &mut files.get(DATABASE)[page * 4096..][..4096];
        let is_table_leaf = bytes[0] == 13;
        let most_lost = if is_table_leaf { usize::from(bytes[4]) } else { 1 };
        bytes.fill(0);
        if open(&files.lay_out().1).is_ok_and(|records| records == acknowledged) {
            continue;
        }
        let salvage = repair(&files);
        let mut expected = acknowledged.clone();
        expected.retain(|key, _| !salvage.lost_keys.contains(key));
        assert!(salvage.records == expected, "page {page}");
        assert!(salvage.lost_keys.len() <= most_lost, "page {page}");
    }
}

#[test]
fn a_wrong_key_in_the_index_is_refused() {
    let mut cluster = Cluster::new();
    commit(&mut cluster.store, [put("j/1", "first"), put("j/2", "second")]);
    let mut files = cluster.restart().files();
    let index_page = &mut files.get(DATABASE)[8192..12_288];
    let at = index_page.windows(3).position(|key| key == b"j/2").unwrap();
    index_page[at] = b'k';
    assert_eq!(repair(&files).records.len(), 2);
}

#[test]
fn a_damaged_store_does_not_replace_a_good_backup_which_can_then_be_restored() {
    let mut rng = Rng::with_seed(3);
    let mut cluster = Cluster::new();
    cluster.submit(10, &mut rng);
    let backup = cluster.folder.path().join("backup");
    SqliteStore::backup(&cluster.folder.path().join(DATABASE), &backup).unwrap();
    let backed_up = cluster.records();
    cluster.submit(10, &mut rng);

    let mut files = cluster.files();
    files.get(LOG).truncate(30_000);
    let (_folder, path) = files.lay_out();
    let refusal = SqliteStore::backup(&path, &backup).unwrap_err();
    assert!(matches!(refusal, StoreError::Damaged { .. }), "{refusal}");

    let restored = Files([(DATABASE, fs::read(backup).unwrap())].into());
    let (_folder, path) = restored.lay_out();
    assert!(Repair::begin(&path).unwrap().is_none());
    assert_eq!(open(&path).unwrap(), backed_up);
}
