use std::fs;
use std::path::{Path, PathBuf};

use rota_store::{SqliteStore, Store, StoreError};
use tempfile::TempDir;

use crate::{commit, everything, put};

fn filled_store() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let records = (0..500).map(|n| put(&format!("job/{n}"), format!("the value of job {n}.")));
    commit(&mut SqliteStore::open(&path).unwrap(), records);
    (folder, path)
}

/// Loads the store as a manager does, and checks that the refusal changed nothing.
fn refusal(path: &Path) -> StoreError {
    let before = fs::read(path).unwrap();
    let loaded = SqliteStore::open(path).and_then(|mut store| store.scan(b"", b"", usize::MAX));
    let error = loaded.unwrap_err();
    assert!(fs::read(path).unwrap() == before, "the file changed");
    assert!(error.is_fatal() && error.to_string().contains(path.to_str().unwrap()), "{error}");
    error
}

#[test]
fn a_second_manager_is_refused_until_the_first_has_gone() {
    let (_folder, path) = filled_store();
    let first = SqliteStore::open(&path).unwrap();
    assert!(matches!(refusal(&path), StoreError::InUse { .. }));
    drop(first);
    SqliteStore::open(&path).unwrap();
}

#[test]
fn a_newer_format_is_refused() {
    let (_folder, path) = filled_store();
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(refusal(&path), StoreError::Newer { found: 99, .. }));
}

#[test]
fn damage_of_any_kind_is_refused() {
    let damages: [fn(&mut Vec<u8>); 6] = [
        |file| file.clear(),
        |file| file.truncate(file.len() / 2),
        |file| file[..16].fill(b'x'),
        |file| file[68..72].fill(0),
        |file| file[12_288..16_384].fill(0xa5),
        |file| {
            let at = file.windows(8).rposition(|text| text == b"job 499.").unwrap();
            file[at] ^= 1;
        },
    ];
    for (number, damage) in damages.iter().enumerate() {
        let (_folder, path) = filled_store();
        let mut file = fs::read(&path).unwrap();
        damage(&mut file);
        fs::write(&path, file).unwrap();
        let error = refusal(&path);
        assert!(matches!(error, StoreError::Damaged { .. }), "damage {number}: {error}");
    }
}

#[test]
fn a_backup_of_a_running_store_is_a_store() {
    let (folder, path) = filled_store();
    let mut store = SqliteStore::open(&path).unwrap();
    commit(&mut store, [put("still in the log", "yes")]);
    let backup = folder.path().join("it's a backup");
    fs::write(&backup, "a thesis").unwrap();
    assert!(SqliteStore::backup(&path, &backup).is_err());
    assert_eq!(fs::read(&backup).unwrap(), b"a thesis");
    fs::remove_file(&backup).unwrap();
    for _each_night in 0..3 {
        SqliteStore::backup(&path, &backup).unwrap();
    }
    let expected = everything(&mut store);
    commit(&mut store, [put("too late", "")]);

    assert!(SqliteStore::backup(&path, &path).is_err());
    assert_eq!(everything(&mut SqliteStore::open(&backup).unwrap()), expected);
}
