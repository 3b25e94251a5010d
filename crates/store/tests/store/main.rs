mod contract;
mod damage;
mod etcd;
mod migration;
mod sqlite;

use rota_store::{Batch, Change, Record, Store};

fn put(key: &str, value: impl Into<Vec<u8>>) -> Change {
    Change::Put(key.into(), value.into().into())
}

fn commit(store: &mut dyn Store, changes: impl IntoIterator<Item = Change>) {
    store.commit(&Batch { changes: changes.into_iter().collect() }).unwrap();
}

fn everything(store: &mut dyn Store) -> Vec<Record> {
    store.scan(b"", b"", usize::MAX).unwrap()
}
