//! YARN's REST client, and its real configurations.

use crate::support::{CLIENTS, Rota, SHARED, free_address};

#[test]
#[ignore = "needs tests/clients/requirements.txt"]
fn the_yarn_client_reads_submits_kills_and_reserves() {
    let address = free_address();
    let rota = Rota::up(&format!("--cpus 4 --http {address}"), "[pools.lab]\nweight = 3");
    rota.ok(&format!("NO_PROXY=127.0.0.1 timeout 100 python {CLIENTS}/with_yarn.py http://{address} $(rota token)"));
}

#[test]
#[ignore = "needs the folder `shared` beside the checkout"]
fn real_configurations_import_with_their_shares() {
    let rota = Rota::new();
    let folder = format!("{SHARED}/yarn-configs");
    rota.ok(&format!(
        "for file in {folder}/*.xml; do rota config import $file | rota config check -; done"
    ));
    let weights = |file: &str| {
        rota.ok(&format!("rota config import {folder}/{file}-scheduler.xml | awk '$1 == \"weight\" {{ print $3 + 0 }}' | sort -n | xargs"))
    };
    assert_eq!(weights("hadoop-sls-fair"), "0.25 0.25 0.5");
    assert_eq!(weights("hadoop-sls-capacity"), "25 25 50");
    assert_eq!(weights("wikimedia-capacity"), "2 3 10 35 50");
    assert_eq!(weights("wikimedia-fair"), "1 1 2 10 10 20");
}
