//! What only root can set up: other accounts, and a small disk.

use crate::support::{AWAIT_GO, Rota};

/// The binary is copied, since another account may not be able to reach the build folder.
const AS_NOBODY: &str = "cp -n $(which rota) . ; setpriv --reuid nobody --regid nogroup --clear-groups env HOME=/nonexistent";

#[test]
#[ignore = "needs root"]
fn a_root_agent_runs_each_task_as_its_submitter_and_with_their_rights() {
    let rota = Rota::new();
    rota.write("rota.toml", format!("shared_socket = '{}'", rota.path("shared.sock").display()));
    rota.ok("rota up --detach --config rota.toml");
    rota.ok("mkdir -m 700 private");
    rota.ok("mkdir -m 777 private/inner open");
    rota.ok("echo kept > private/file");
    let nobody = format!("{AS_NOBODY} ROTA_SOCKET=shared.sock ./rota");
    assert_eq!(
        rota.ok(&format!(
            "{nobody} run -- sh -c 'id -un; id -G; cat home/rota.db 2>&1 | grep -c denied' | xargs"
        )),
        "nobody 65534 1"
    );
    rota.fails(&format!("{nobody} run --output private/file -- echo lost"), 1, "Permission denied");
    rota.fails(&format!("{nobody} run --chdir private/inner -- true"), 1, "Permission denied");
    rota.fails(&format!("{nobody} safe-mode on"), 1, "only an admin");
    rota.write("job.sh", "echo script");
    rota.ok(&format!("{nobody} run --output open/new/out job.sh"));
    assert_eq!(
        rota.ok("cat private/file open/new/out; stat -c %U open/new open/new/out"),
        "kept\nscript\nnobody\nnobody"
    );
}

#[test]
#[ignore = "needs root"]
fn an_agent_takes_only_the_jobs_that_it_may() {
    let rota = Rota::listening("--cpus 0.1", "");
    rota.ok("mkdir -m 777 plain");
    rota.ok("ROTA_HOME=daemon rota login $(rota invite --user daemon)");
    rota.ok("ROTA_HOME=bin rota login $(rota invite --user bin --admin)");
    let join = |name: &str| {
        format!(
            "ROTA_HOME={name} ./rota agent --name {name} --join {} 2>/dev/null",
            rota.ok("rota invite --agent")
        )
    };
    let _plain = rota.background(&format!("{AS_NOBODY} {}", join("plain")));
    rota.until_node("plain", "up");
    let _strict = rota.background(&join("strict"));
    rota.until_node("strict", "up");
    let whoami = |home: &str, prefer: &str| {
        rota.ok(&format!(
            "ROTA_HOME={home} rota run --prefer {prefer} -- sh -c 'echo $ROTA_NODE $(id -un)'"
        ))
    };
    // An agent without root takes only admins' jobs, and one without --allow-root none of root's.
    assert_eq!(whoami("daemon", "plain"), "strict daemon");
    assert_eq!(whoami("bin", "plain"), "plain nobody");
    assert_eq!(whoami("home", "strict"), "plain nobody");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_refuses_submits_and_work_resumes_when_there_is_room() {
    let rota = Rota::new();
    rota.write(
        "full.sh",
        format!(
            "
        mkdir home; mount -t tmpfs -o size=4m none home; rota up --detach
        rota submit -- sh -c 'echo >started; {AWAIT_GO}'; until [ -e started ]; do sleep 0.05; done
        cat /dev/zero > home/ballast || true
        rota submit -- true 2>refusal && exit 1
        touch go; rota wait 1 --timeout 1s && exit 2
        rm home/ballast; rota wait 1; rota run -- true; rota down"
        ),
    );
    rota.ok("unshare --mount bash -e full.sh");
    assert!(rota.read("refusal").contains("is full"), "{}", rota.read("refusal"));
}
