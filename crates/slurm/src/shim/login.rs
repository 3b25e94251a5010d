//! The variables of a login on this node, for a job that does not take its submitter's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use nix::unistd::{User, geteuid};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Stands before and after the variables, to set them apart from whatever a profile prints.
const MARK: &str = "ROTA_LOGIN";
/// How long a profile may take.
const PATIENCE: Duration = Duration::from_secs(120);
/// These describe the login shell itself.
const OF_THE_SHELL: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];

type Variables = BTreeMap<OsString, OsString>;

/// Gives `script` the variables of a login that it does not have yet. `links` goes first on a
/// `PATH` from there, so that the script finds `srun`.
pub(super) fn add_missing(script: &mut Command, links: Option<&str>) {
    let mut variables = of_the_account();
    match run_login_shell(&variables) {
        Ok(more) => variables.extend(more),
        Err(cause) => eprintln!("rota: running without the variables of a login: {cause:#}"),
    }
    if let (Some(links), Some(path)) = (links, variables.get_mut(OsStr::new("PATH"))) {
        *path = [OsStr::new(links), path].join(OsStr::new(":"));
    }
    variables.retain(|name, _| {
        std::env::var_os(name).is_none() && !OF_THE_SHELL.iter().any(|own| name == own)
    });
    script.envs(variables);
}

fn of_the_account() -> Variables {
    let mut variables = Variables::from([("PATH".into(), DEFAULT_PATH.into())]);
    if let Ok(Some(user)) = User::from_uid(geteuid()) {
        variables.insert("HOME".into(), user.dir.into());
        variables.insert("SHELL".into(), user.shell.into());
        variables.insert("USER".into(), user.name.clone().into());
        variables.insert("LOGNAME".into(), user.name.into());
    }
    variables
}

fn run_login_shell(account: &Variables) -> anyhow::Result<Variables> {
    let shell = account.get(OsStr::new("SHELL")).map_or(Path::new("/bin/sh"), Path::new);
    // Every shell takes a name that starts with a dash to mean a login.
    let mut name = OsString::from("-");
    name.push(shell.file_name().unwrap_or_default());
    let mark = format!("/usr/bin/printf '\\0{MARK}\\0'");
    let mut child = Command::new(shell)
        .arg0(name)
        .args(["-c", &format!("{mark}; /usr/bin/env -0; {mark}")])
        .env_clear()
        .envs(account)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {}", shell.display()))?;

    // A daemon that a profile starts may keep the pipe open, so the second mark ends the reading.
    let output = BufReader::new(child.stdout.take().expect("it is piped"));
    let (sender, read) = mpsc::channel();
    std::thread::spawn(move || {
        let is_no_mark = |entry: &Vec<u8>| entry != MARK.as_bytes();
        let entries = output.split(0).map_while(Result::ok).skip_while(is_no_mark).skip(1);
        sender.send(entries.take_while(is_no_mark).filter_map(|entry| split(&entry)).collect())
    });
    let variables: Result<Variables, _> = read.recv_timeout(PATIENCE);
    // It has most likely ended by itself.
    _ = child.kill();
    child.wait()?;
    variables
        .ok()
        .filter(|variables| !variables.is_empty())
        .with_context(|| format!("{} gave none", shell.display()))
}

fn split(entry: &[u8]) -> Option<(OsString, OsString)> {
    let equals = entry.iter().position(|&byte| byte == b'=')?;
    let text = |bytes| OsStr::from_bytes(bytes).to_owned();
    Some((text(&entry[..equals]), text(&entry[equals + 1..])))
}
