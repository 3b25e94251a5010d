//! Forwarded ports, folders that travel with a job, and retries with more memory.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::support::{AWAIT_GO, Rota, free_address};

const RESPONSE_HEAD: &[u8] = b"HTTP/1.0 200 OK\r\n\r\n";

#[test]
fn a_page_is_fetched_through_a_forwarded_port_by_its_owner_alone() {
    let rota = Rota::listening("", "");
    let port = start_echo_server();
    rota.ok(&format!("rota submit -- sh -c '{AWAIT_GO}'"));
    let mut forward =
        rota.background(&format!("exec rota forward 1 {port} --local 0 > address 2>/dev/null"));
    let address = rota.until_lines("address", 1).remove(0);
    for size in [0, 3 << 20] {
        let mut request = b"GET / HTTP/1.0\r\n\r\n".to_vec();
        request.extend((0..size).map(|_| fastrand::u8(..)));
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.write_all(&request).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let mut page = Vec::new();
        stream.read_to_end(&mut page).unwrap();
        assert!(page.strip_prefix(RESPONSE_HEAD) == Some(&request));
    }

    let local = free_address().rsplit(':').next().unwrap().to_owned();
    rota.ok("ROTA_HOME=ann rota login $(rota invite --user ann)");
    let line = format!("ROTA_HOME=ann rota forward 1 {port} --local {local}");
    rota.fails(&line, 1, "belongs to");
    rota.write("go", "");
    assert_eq!(forward.code(), 0);
}

/// Starts a server that answers each request with the request itself, and returns its port.
fn start_echo_server() -> u16 {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let mut response = RESPONSE_HEAD.to_vec();
            stream.read_to_end(&mut response).unwrap();
            stream.write_all(&response).unwrap();
        }
    });
    port
}

#[test]
fn a_sweep_runs_from_a_snapshot_that_each_node_fetches_once() {
    let rota = Rota::listening("--cpus 0.1", "");
    rota.ok("mkdir -p code/sub code/.git; cd code; echo 'big*' > .gitignore; touch big.bin .git/HEAD .env
             head -c 700K /dev/urandom > sub/data; ln -s sub/data link
             printf '#!/bin/sh\\necho $ROTA_TASK_ID $(ls -A) $(cksum < link)' > run.sh; chmod +x run.sh");
    let sum = rota.ok("cksum < code/link");
    rota.ok("cd code; for _ in 1 2; do rota submit --wait-for-node --send . --array 1-6 -- ./run.sh; done
             rota submit --wait-for-node --send . --chdir sub -- ls");
    // The agent cannot see the folder, since by the time that it joins there is none.
    rota.ok("rm -r code");
    let _agent = rota.join("far", "--cpus 4");
    rota.ok("rota wait 1 2 3");
    let expected: Vec<_> =
        (1..=6).map(|task| format!("{task} .env .gitignore link run.sh sub {sum}")).collect();
    assert_eq!(rota.ok("rota logs 2"), expected.join("\n"));
    assert_eq!(rota.ok("rota logs 3"), "data");
    assert_eq!(rota.read("far.log").matches("fetched a snapshot").count(), 1);

    rota.fails(
        "mkdir huge; truncate -s 1T huge/weights; rota submit --send huge -- true",
        2,
        "such as huge/weights",
    );
    rota.fails("rota submit --send missing -- true", 2, "not a folder");
}

#[test]
fn only_the_task_that_ran_out_of_memory_gets_more() {
    let rota = Rota::up("--cpus 2 --mem 500M", "");
    // An attempt that is too large holds its memory until it is killed.
    rota.write(
        "hog.sh",
        "case $1/$ROTA_ATTEMPT in 100M/[12]) hold=60;; esac; head -c $1 /dev/zero | tail | sleep ${hold:-1}",
    );
    rota.ok("printf '1M\\n100M\\n1M\\n' | rota run --each-line - --mem 40M --retry-mem 2 hog.sh {} || true");
    let tasks = rota.json("tasks 1");
    assert_eq!(
        [0, 1, 2].map(|index| tasks[index]["attempt"].as_u64().unwrap()),
        [1, 3, 1],
        "{tasks}"
    );
    assert_eq!(rota.json("job 1")["state"], "succeeded");
    rota.fails("rota run --mem 40M --retry-mem 20 hog.sh 100M", 137, "it cannot have more");
    rota.fails("rota run --retry-mem 2 -- true", 2, "needs a --mem");
}
