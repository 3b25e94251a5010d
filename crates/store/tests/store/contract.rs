//! What every back end must do. Each check is given a way to open one store again and again.

use std::collections::BTreeMap;

use bytes::Bytes;
use rota_store::{Change, MemoryStore, SqliteStore, Store};

use crate::{commit, everything, put};

type Open<'a> = &'a dyn Fn() -> Box<dyn Store>;

macro_rules! contract {
    ($($check:ident),*) => {$(
        mod $check {
            use super::*;

            #[test]
            fn memory() {
                let store = MemoryStore::default();
                $check(&|| Box::new(store.clone()));
            }

            #[test]
            #[ignore = "needs etcd"]
            fn etcd() {
                let server = crate::etcd::Server::start();
                $check(&|| Box::new(server.lead()));
            }

            #[test]
            fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                $check(&|| Box::new(SqliteStore::open(&folder.path().join("store")).unwrap()));
            }
        }
    )*};
}

contract!(changes_apply_in_order, large_batches_survive_reopening, random_use_matches_a_sorted_map);

fn changes_apply_in_order(open: Open) {
    let delete = |key: &str| Change::Delete(key.into());
    let changes =
        [put("a", "1"), put("a", "2"), put("b", "1"), delete("b"), delete("c"), put("c", "")];
    commit(&mut *open(), changes);
    commit(&mut *open(), []);
    assert_eq!(everything(&mut *open()), [("a".into(), "2".into()), ("c".into(), "".into())]);
}

fn large_batches_survive_reopening(open: Open) {
    let mut changes = vec![put("huge", vec![7; 3 << 20])];
    changes.extend((0..20).map(|n| put(&format!("large/{n:02}"), vec![n; 256 << 10])));
    changes.extend((0..2000).map(|n| put(&format!("small/{n:04}"), n.to_string())));
    commit(&mut *open(), changes.clone());
    let stored = everything(&mut *open()).into_iter().map(|(key, value)| Change::Put(key, value));
    assert!(stored.eq(changes));

    commit(&mut *open(), [put("huge", vec![8; 600 << 10])]);
    assert!(open().scan(b"huge", b"", 9).unwrap() == [("huge".into(), vec![8; 600 << 10].into())]);
}

fn random_use_matches_a_sorted_map(open: Open) {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let any_key = |rng: &mut fastrand::Rng| -> Vec<u8> {
        (0..rng.usize(..4)).map(|_| [0, 1, b'/', 0xff][rng.usize(..4)]).collect()
    };
    let mut model = BTreeMap::new();
    for _ in 0..4 {
        let mut store = open();
        for _ in 0..25 {
            let mut changes = Vec::new();
            for _ in 0..rng.usize(..8) {
                let key = any_key(&mut rng);
                if rng.u8(..3) == 0 {
                    model.remove(&key);
                    changes.push(Change::Delete(key));
                } else {
                    let value = Bytes::from(vec![rng.u8(..); rng.usize(..6000)]);
                    model.insert(key.clone(), value.clone());
                    changes.push(Change::Put(key, value));
                }
            }
            commit(&mut *store, changes);

            let prefix = any_key(&mut rng);
            let from = any_key(&mut rng);
            let limit = rng.usize(..20);
            let mut expected: Vec<_> = model.clone().into_iter().collect();
            expected.retain(|(key, _)| key.starts_with(&prefix) && *key >= from);
            expected.truncate(limit);
            assert!(store.scan(&prefix, &from, limit).unwrap() == expected);
        }
    }
    assert!(everything(&mut *open()).into_iter().eq(model));
}
