//! Running a whole test within namespaces of its own.

use std::process::Command;

/// Set where a test has been started again.
const INSIDE: &str = "ROTA_TEST_IS_INSIDE";
/// Some servers want an address that is not loopback's, and a route by which to find it.
const PRIVATE_NETWORK: &str = "ip link set lo up; ip link add own type veth peer name other
    ip address add 10.9.0.1/24 dev own; ip link set own up; ip link set other up
    ip route add default dev own; exec \"$@\"";

/// Runs the calling test again as the last arguments of `wrapper`, and returns false. Within that
/// run, it returns true.
pub(crate) fn is_within(wrapper: &[&str]) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(std::env::current_exe().unwrap()).env(INSIDE, "yes");
    let output = command.args(["--exact", &test, "--include-ignored"]).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}

/// As [`is_within`], for a network with no way out.
pub(crate) fn is_in_private_network() -> bool {
    is_within(&["unshare", "--net", "sh", "-ec", PRIVATE_NETWORK, "sh"])
}
