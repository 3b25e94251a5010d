//! Commands that run as they would from this process.

use std::env;
use std::ffi::OsString;

use rota_model::job::Command;

/// The variables that hold the daemons' secrets, which no task may see.
const SECRET_VARIABLES: [&str; 2] = ["ROTA_JOIN", "ROTA_ETCD_PASSWORD"];

/// A program and its arguments, to run in this process's folder and environment.
pub fn command<W: Into<OsString>>(words: impl IntoIterator<Item = W>) -> Command {
    let is_secret = |name: &OsString| SECRET_VARIABLES.iter().any(|secret| name == secret);
    let variables = env::vars_os().filter(|(name, _)| !is_secret(name));
    Command {
        argv: words.into_iter().map(|word| word.into().into()).collect(),
        cwd: env::current_dir().unwrap_or_default().into(),
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        ..Command::default()
    }
}
