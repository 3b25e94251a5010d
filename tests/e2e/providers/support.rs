//! What the tests of all kinds of provider use.

use serde_json::Value;

use crate::support::{Rota, free_address, until};

/// A manager with no node of its own, which is started again whenever it is killed.
pub(super) fn start_manager(rota: &Rota, config: &str) {
    rota.write("rota.toml", format!("kill_grace = '2s'\n{config}"));
    let manager = format!("rota manager --config rota.toml --listen {}", free_address());
    rota.ok(&format!("(until {manager}; do sleep 0.2; done) >manager.log 2>&1 &"));
    // Any command that came sooner would start a cluster of its own.
    until(|| rota.path("home/manager.sock").exists());
}

/// Returns once the next manager answers.
pub(super) fn kill_manager(rota: &Rota) {
    let pid = rota.pid("manager");
    rota.ok(&format!("kill -9 {pid}"));
    until(|| rota.pid("manager") != pid);
}

/// The first provider, as `rota providers` shows it.
pub(super) fn provider(rota: &Rota) -> Value {
    rota.rows("providers").remove(0)
}

#[track_caller]
pub(super) fn until_error(rota: &Rota, saying: &str) {
    until(|| provider(rota)["last_error"].as_str().is_some_and(|error| error.contains(saying)));
}

/// Waits until there is no node, no start, no ticket and no agent or keeper. A failure has its
/// line here, which says what stayed.
pub(super) fn until_all_is_given_back(rota: &Rota) {
    until(|| provider(rota)["starts"] == Value::Array(Vec::new()));
    until(|| rota.rows("nodes").is_empty() && rota.rows("credentials").is_empty());
    until(|| !rota.has_process("rota agent") && !rota.has_process("rota keeper"));
}
