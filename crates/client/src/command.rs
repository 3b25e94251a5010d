//! Commands that run as they would from this process.

use std::ffi::OsString;
use std::{env, fs};

use rota_model::ByteString;
use rota_model::job::{Command, ProcessSettings, REMOVED_FOLDER, ResourceLimit};

/// The variables that hold the daemons' secrets, which no task may see.
const SECRET_VARIABLES: [&str; 2] = ["ROTA_JOIN", "ROTA_ETCD_PASSWORD"];

/// Linux numbers its resource limits from 0 up to this.
const RESOURCE_LIMITS: u32 = 16;

/// A program and its arguments, to run as a child of this process would: in its folder, and with its
/// environment, umask, niceness and resource limits. If that folder has been removed, the command is
/// refused unless it is given another `cwd`.
pub fn command<W: Into<OsString>>(words: impl IntoIterator<Item = W>) -> Command {
    let is_secret = |name: &OsString| SECRET_VARIABLES.iter().any(|secret| name == secret);
    let variables = env::vars_os().filter(|(name, _)| !is_secret(name));
    Command {
        argv: words.into_iter().map(|word| word.into().into()).collect(),
        cwd: env::current_dir().map_or_else(|_| REMOVED_FOLDER.into(), ByteString::from),
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        process: Some(own_settings()),
        ..Command::default()
    }
}

fn own_settings() -> ProcessSettings {
    ProcessSettings {
        umask: own_umask().unwrap_or(ProcessSettings::default().umask),
        // SAFETY: this call takes no pointer, and cannot fail for the caller itself.
        niceness: unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) },
        limits: (0..RESOURCE_LIMITS).map_while(own_limit).collect(),
    }
}

/// The system call can read the umask only by changing it, which other threads would see.
fn own_umask() -> Option<u32> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"))?;
    u32::from_str_radix(digits.trim(), 8).ok()
}

fn own_limit(number: u32) -> Option<ResourceLimit> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes one `rlimit64`.
    let result = unsafe { libc::getrlimit64(number as _, &mut limit) };
    (result == 0).then_some(ResourceLimit { soft: limit.rlim_cur, hard: limit.rlim_max })
}
