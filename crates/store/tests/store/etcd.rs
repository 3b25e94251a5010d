//! What only a shared store must do, and the server that its tests start.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rota_store::{Batch, Change, Election, Etcd, EtcdOptions, EtcdStore, Store, StoreError};

use crate::{commit, everything, put};

pub(crate) struct Server {
    process: Child,
    url: String,
    quota_bytes: u64,
    _folder: tempfile::TempDir,
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with_quota(2 << 30)
    }

    fn with_quota(quota_bytes: u64) -> Self {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [url, peer] =
            listeners.map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let folder = tempfile::tempdir().unwrap();
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        etcd.arg(format!("--initial-cluster=default={peer}")).current_dir(&folder);
        etcd.arg(format!("--quota-backend-bytes={quota_bytes}"));
        Self {
            process: etcd.stderr(Stdio::null()).spawn().unwrap(),
            url,
            quota_bytes,
            _folder: folder,
        }
    }

    fn connect(&self, login: Option<(&str, &str)>) -> Etcd {
        let login = login.map(|(name, password)| (name.to_owned(), password.to_owned()));
        let options = EtcdOptions {
            urls: vec![self.url.clone()],
            prefix: "/rota".to_owned(),
            login,
            quota_bytes: self.quota_bytes,
            ..EtcdOptions::default()
        };
        Etcd::new(options).unwrap()
    }

    pub(crate) fn lead(&self) -> EtcdStore {
        lead(&self.connect(None))
    }

    fn etcdctl(&self, arguments: &str) -> String {
        let mut command = Command::new("etcdctl");
        let output = command.args(["--endpoints", &self.url]).args(arguments.split(' ')).output();
        String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
    }
}

fn lead(etcd: &Etcd) -> EtcdStore {
    let began = Instant::now();
    loop {
        match etcd.campaign(&"me".into()) {
            Ok(Election::Won(store)) => return store,
            Err(error) if error.is_fatal() => panic!("{error}"),
            _ => assert!(began.elapsed().as_secs() < 60, "it never came to lead"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have exited already.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_deposed_leader_can_write_nothing() {
    let server = Server::start();
    let mut old = server.lead();
    let rival = server.connect(None);
    commit(&mut old, [put("key", "old")]);
    assert!(
        matches!(rival.campaign(&"rival".into()), Ok(Election::Lost(leader)) if leader == "me")
    );

    rival.resign(&"me".into()).unwrap();
    let mut new = lead(&rival);
    let late = old.commit(&Batch { changes: vec![put("key", "late")] });
    assert!(matches!(late, Err(StoreError::Fenced { .. })));
    assert_eq!(everything(&mut new), [("key".into(), "old".into())]);
}

#[test]
#[ignore = "needs etcd"]
fn a_large_batch_is_whole_or_absent_whenever_its_leader_falls() {
    let server = Server::start();
    let mut store = server.lead();
    let batch = |round: u8| Batch {
        changes: (0..3000).map(|number| put(&number.to_string(), vec![round; 1000])).collect(),
    };
    store.commit(&batch(0)).unwrap();
    // Each round deposes the leader at a later write.
    for round in 1..8 {
        let mut old = store;
        let etcd = server.connect(None);
        let writes = || -> u32 {
            let head = server.etcdctl("get /rota/head --print-value-only");
            head.split_whitespace().nth(1).unwrap().parse().unwrap()
        };
        let until = writes() + 4 * u32::from(round) - 3;
        let writing = std::thread::spawn(move || old.commit(&batch(round)).is_ok());
        while writes() < until && !writing.is_finished() {}
        // A writer that has finished has revoked its lease already.
        _ = etcd.resign(&"me".into());
        let is_acknowledged = writing.join().unwrap();

        store = server.lead();
        let records = everything(&mut store);
        assert_eq!(records.len(), 3000);
        let (_, first_value) = &records[0];
        assert!(records.iter().all(|(_, value)| value == first_value));
        assert!(!is_acknowledged || first_value[0] == round);
    }
    assert_eq!(server.etcdctl("get /rota/s --prefix --keys-only").trim(), "");
}

#[test]
#[ignore = "needs etcd"]
fn a_user_of_one_prefix_signs_in_and_a_wrong_password_is_refused() {
    let server = Server::start();
    drop(server.lead());
    for step in [
        "user add root:secret",
        "user add rota:words",
        "role add rota",
        "role grant-permission rota --prefix readwrite /rota/",
        "user grant-role rota rota",
        "auth enable",
    ] {
        server.etcdctl(step);
    }
    for login in [None, Some(("rota", "wrong"))] {
        let refusal = server.connect(login).campaign(&"me".into()).err().unwrap();
        assert!(matches!(refusal, StoreError::Refused { .. }), "{refusal}");
    }
    let mut store = lead(&server.connect(Some(("rota", "words"))));
    commit(&mut store, [put("key", "value")]);
    assert_eq!(everything(&mut store).len(), 1);
}

fn script(number: u32) -> Batch {
    Batch { changes: vec![put(&format!("script/{number}"), vec![7; 3_000_000])] }
}

fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed().as_secs() < 60, "it never came about");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_burst_is_refused_short_of_the_quota_and_deleting_makes_room() {
    let server = Server::with_quota(64 << 20);
    let mut store = server.lead();
    let mut stored = 0;
    for number in 0..30 {
        match store.commit(&script(number)) {
            Ok(()) => stored += 1,
            Err(error) => assert!(matches!(error, StoreError::NoRoom { .. }), "{error}"),
        }
    }
    assert!((11..22).contains(&stored), "{stored} were stored");
    assert_eq!(server.etcdctl("alarm list"), "");

    commit(&mut store, (0..30).map(|number| Change::Delete(format!("script/{number}").into())));
    until(|| store.commit(&script(0)).is_ok() && !store.is_crowded());
    assert_eq!(server.etcdctl("alarm list"), "");
}

#[test]
#[ignore = "needs etcd"]
fn a_crowded_etcd_is_seen_to_have_room_again_though_nothing_more_is_written() {
    let mut server = Server::start();
    // The guard is told of a small quota, so that etcd can be filled to well past crowded.
    server.quota_bytes = 16 << 20;
    let mut store = server.lead();
    let keys = || (0..40).map(|number| number.to_string());
    for key in keys() {
        commit(&mut store, [put(&key, vec![7; 500_000])]);
    }
    until(|| store.is_crowded());

    commit(&mut store, keys().map(|key| Change::Delete(key.into())));
    until(|| !store.is_crowded());
}

#[test]
#[ignore = "needs etcd"]
fn the_steps_that_the_error_names_free_an_etcd_that_is_past_its_quota() {
    let mut server = Server::with_quota(16 << 20);
    // The guard is told of a larger quota than there is.
    server.quota_bytes = 2 << 30;
    let mut store = server.lead();
    let small = Batch { changes: vec![put("key", vec![7; 500_000])] };
    let Some(error) = (0..200).find_map(|_| store.commit(&small).err()) else {
        // From 3.6 on etcd reports its quota, and then the guard has kept it within that.
        return assert_eq!(server.etcdctl("alarm list"), "");
    };
    assert!(matches!(error, StoreError::OverQuota { .. }), "{error}");

    let status = server.etcdctl("endpoint status -w fields");
    let revision = status.lines().find_map(|line| line.strip_prefix("\"Revision\" : ")).unwrap();
    server.etcdctl(&format!("compact --physical {revision}"));
    server.etcdctl("defrag --cluster");
    server.etcdctl("alarm disarm");
    drop(store);
    commit(&mut server.lead(), small.changes);
}

#[test]
fn only_loopback_may_go_without_tls() {
    let new = |url: &str| Etcd::new(EtcdOptions { urls: vec![url.into()], ..Default::default() });
    assert!(new("http://[::1]:2379").is_ok());
    for (url, fix) in [("http://etcd1:2379", "https"), ("https://a", "--etcd-ca"), ("a:1", "URL")] {
        assert!(new(url).err().unwrap().contains(fix), "{url}");
    }
}
