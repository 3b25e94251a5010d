//! Several machines, over TLS on loopback.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rota_protocol::calls::{Call, ListJobs, Request};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Document, Ticket, Wire};

use crate::support::{Rota, is_alive, until};

#[test]
fn a_machine_joins_with_a_ticket_and_comes_back_without_it() {
    let rota = Rota::listening("", "");
    let ticket = rota.ok("rota invite --agent");
    let agent = rota.background(&format!(
        "ROTA_JOIN={ticket} ROTA_HOME=far exec rota agent --name far --label disk=ssd \
         --allow-root 2>far.log"
    ));
    rota.until_node("far", "up");
    assert_eq!(rota.json("nodes")[0]["rack"], "/127.0.0");
    rota.fails(
        &format!("ROTA_HOME=late rota agent --name late --join {ticket}"),
        1,
        "spent, expired or revoked",
    );
    let twin = "ROTA_HOME=twin rota agent --name far --join $(rota invite --agent)";
    rota.fails(twin, 1, "another agent is node far");
    rota.fails("ROTA_HOME=twin rota agent --name twin", 1, "--join with a new ticket");
    drop(rota.join("twin", ""));
    rota.ok("rota node ban twin");
    drop(agent);
    let _agent =
        rota.background("ROTA_HOME=far exec rota agent --label disk=ssd --allow-root 2>>far.log");
    let seen = rota.ok("rota run --require disk=ssd -- env");
    assert!(seen.contains("ROTA_NODE=far"));
    assert!(rota.ok("rota run --exclude far -- env").contains("ROTA_NODE=local"));
    for text in [seen, rota.read("far.log"), rota.read("home/rota.log")] {
        assert!(!text.contains(&ticket));
    }
}

#[test]
#[ignore = "needs curl"]
fn a_token_is_an_admins_only_while_its_owner_is() {
    let rota = Rota::listening("--http 127.0.0.1:0", "admins = ['ann']");
    rota.ok("ticket=$(rota invite --user ann); ROTA_HOME=ann rota login $ticket");
    let token = rota.ok("ROTA_HOME=ann rota token");
    let url = rota.json("status")["manager"]["web_url"].as_str().unwrap().to_owned();
    let drain = format!(
        "curl --silent --noproxy '*' -o /dev/null -w '%{{http_code}}' -X POST -H 'Authorization: Bearer {token}' {url}/api/v1/nodes/local/drain"
    );
    assert!(rota.ok(&drain).starts_with('2'));
    rota.ok("sed -i /admins/d rota.toml; rota config reload");
    assert_eq!(rota.ok(&drain), "403");

    let credentials = rota.rows("credentials");
    rota.ok(&format!("rota credentials --revoke {}", credentials[0]["id"]));
    assert_eq!(rota.ok(&drain), "401");
}

#[test]
fn a_folder_that_is_deleted_under_many_jobs_drains_no_node() {
    let rota = Rota::listening("--cpus 1", "");
    let _agent = rota.join("far", "--cpus 1");
    rota.ok("mkdir work; for i in 1 2 3 4; do rota submit --chdir $PWD/work --array 1-200 -- sleep 0.05; done");
    until(|| rota.rows("jobs --all").iter().all(|job| job["tasks"]["succeeded"] != 0));
    rota.fails("rmdir work; rota wait 1 2 3 4", 1, "");
    assert!(rota.rows("nodes").iter().all(|node| node["state"] == "up"));
}

#[test]
fn a_user_changes_only_their_own_jobs_and_only_until_revoked() {
    let rota = Rota::listening("", "");
    rota.ok("rota run -- echo private");
    rota.ok("ticket=$(rota invite --user ann); ROTA_HOME=ann rota login $ticket");
    rota.ok("ROTA_HOME=ann rota jobs --all");
    for line in [
        "logs 1",
        "cancel 1",
        "invite --agent",
        "node drain local",
        "safe-mode on",
        "config reload",
    ] {
        rota.fails(&format!("ROTA_HOME=ann rota {line}"), 1, "admin");
    }
    rota.fails("rota invite --user root", 1, "no ticket stands for root");
    rota.fails("ticket=$(rota invite --agent); ROTA_HOME=x rota login $ticket", 1, "--join");
    rota.fails(
        "ticket=$(rota invite --user bob --expires 0s); ROTA_HOME=x rota login $ticket",
        1,
        "expired",
    );
    let credentials = rota.rows("credentials");
    let ann = credentials.iter().find(|credential| credential["name"] == "ann").unwrap();
    rota.fails(
        &format!("rota credentials --revoke {}; ROTA_HOME=ann rota jobs", ann["id"]),
        1,
        "revoked",
    );
}

#[test]
fn a_ticket_trusts_only_its_own_manager() {
    let rota = Rota::listening("", "");
    let impostor = Rota::listening("", "");
    let mut ticket: Ticket = rota.ok("rota invite --user ann").parse().unwrap();
    ticket.addresses = vec![manager_address(&impostor)];
    rota.fails(
        &format!("ROTA_HOME=ann rota login {ticket}"),
        3,
        "its certificate is not the ticket's",
    );
}

#[test]
fn an_agent_that_returns_late_has_its_stale_attempt_killed() {
    let rota = Rota::listening("", "node_timeout = '2s'");
    let agent = rota.join("far", "");
    rota.ok("rota submit --prefer far -- sh -c 'echo $$ >>pids; [ $ROTA_ATTEMPT = 2 ] || exec sleep 600'");
    let stale = rota.until_lines("pids", 1).remove(0);
    rota.ok(&format!("kill -STOP {}; rota wait 1", agent.0.id()));
    rota.until_node("far", "lost");
    rota.ok(&format!("kill -CONT {}", agent.0.id()));
    rota.until_node("far", "up");
    assert!(!is_alive(&stale));
    assert_eq!(rota.json("tasks 1")[0]["node"], "local");
}

#[test]
fn a_gang_spans_nodes_and_ends_whole() {
    let rota = Rota::listening("--cpus 3", "");
    let _agent = rota.join("far", "--cpus 3");
    let show = "sh -c 'echo $RANK/$WORLD_SIZE $LOCAL_RANK $ROTA_NODE $ROTA_HOSTS $MASTER_ADDR $((MASTER_PORT > 0))'";
    let members = ["0/4 0 local", "1/4 1 local", "2/4 0 far", "3/4 1 far"]
        .map(|member| format!("{member} local,far 127.0.0.1 1"));
    assert_eq!(
        rota.ok(&format!("rota run --gang 4 --per-node 2 -- {show} | sort")),
        members.join("\n")
    );
    rota.fails(
        "rota run --gang 6 -- sh -c '[ $RANK = 5 ] && exit 3; sleep 600'",
        1,
        "exit-code 3: task 5",
    );
}

#[test]
fn garbage_idle_peers_and_a_client_that_never_reads_delay_nobody() {
    let rota = Rota::listening("", "");
    let address = manager_address(&rota);
    let socket = rota.path("home/manager.sock");
    let _idle: Vec<_> = (0..600).map(|_| TcpStream::connect(&address).unwrap()).collect();
    for seed in 0..20 {
        let bytes = garbage(seed);
        // The manager may hang up before it has all been written.
        _ = TcpStream::connect(&address).unwrap().write_all(&bytes);
        _ = UnixStream::connect(&socket).unwrap().write_all(&bytes);
    }
    let system = actix_rt::System::new();
    let _never_read = system.block_on(send_until_blocked(socket));
    let manager = rota.pid("manager");
    rota.ok("ticket=$(rota invite --user ann); ROTA_HOME=ann rota login $ticket; rota run -- true");
    until(|| rota.pid("manager") == manager);
}

/// Random bytes. With an even seed, they begin as the longest frame that there could be.
fn garbage(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 5000];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    if seed.is_multiple_of(2) {
        bytes[..4].fill(0xff);
    }
    bytes
}

/// Sends calls and reads no reply, until the manager stops reading. Returns the open connection.
async fn send_until_blocked(socket: PathBuf) -> Wire {
    let manager = Endpoint::Local(socket);
    let (mut wire, _) = manager.connect(Purpose::Calls, Duration::from_secs(30)).await.unwrap();
    let body = Document::new(&ListJobs::default()).0;
    let request = Request { id: 0, name: ListJobs::NAME.into(), body };
    for _ in 0..100_000 {
        let sent = tokio::time::timeout(Duration::from_secs(1), wire.writer.send(&request)).await;
        if sent.is_err() {
            return wire;
        }
    }
    panic!("the manager goes on reading from a client that never does");
}

fn manager_address(rota: &Rota) -> String {
    rota.json("status")["manager"]["addresses"][0].as_str().unwrap().to_owned()
}

#[test]
fn the_service_unit_quotes_its_command_and_spares_the_tasks() {
    let unit = Rota::new().ok("rota install-service --output - -- agent --label 'a=50% $b'");
    assert!(unit.contains(r#""agent" "--label" "a=50%% $$b""#), "{unit}");
    assert!(unit.contains("KillMode=process"), "{unit}");
}
