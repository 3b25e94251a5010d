//! Gathering what a message says, and handing it to `mail_command`.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use jiff::tz::TimeZone;
use rota_lifecycle::notices::Letter;
use rota_model::job::Mail;
use rota_protocol::calls::ListFailures;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::message::{self, Context};
use crate::manager::Manager;

/// The most jobs in one message whose failures are spelt out.
const JOBS_EXPLAINED: usize = 5;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How much of what the command says of a failure is kept, and how long that is waited for.
const COMPLAINT_BYTES: usize = 200;
const COMPLAINT_TIME: Duration = Duration::from_secs(1);

/// Sends letters of one user as one message. An error says why that failed.
pub(super) async fn send(manager: &Manager, letters: &[Letter]) -> Result<(), String> {
    // A user's name may stand for an address, and has not been checked as one.
    for address in &letters[0].to {
        Mail::check_address(address).map_err(|invalid| format!("{invalid}, with --mail"))?;
    }
    let owner = manager.caller(letters[0].user().clone());
    let ends = letters.iter().filter(|letter| letter.occasion.is_end);
    let failed = ends.flat_map(|letter| &letter.jobs).filter(|job| job.tasks.failed > 0);
    let mut failures = BTreeMap::new();
    for job in failed.take(JOBS_EXPLAINED) {
        // It may have expired.
        if let Ok(groups) = manager.call(&owner, ListFailures { job: job.id }).await {
            failures.insert(job.id, groups);
        }
    }
    let context =
        Context { failures, zone: TimeZone::system(), web_url: manager.0.web_url.clone() };
    let text = message::compose(letters, &context);

    let command = manager.config().mail_command.clone();
    let late = || format!("{} did not end within {} s", command[0], TIME_LIMIT.as_secs());
    timeout(TIME_LIMIT, run(&command, &text)).await.map_err(|_| late())?
}

async fn run(command: &[String], text: &str) -> Result<(), String> {
    let program = &command[0];
    let mut process = Command::new(program);
    process.args(&command[1..]).env("PATH", search_path()).kill_on_drop(true);
    process.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = process.spawn().map_err(|error| {
        format!("the manager cannot run {program}: {error}; install it there, or set mail_command")
    })?;
    let mut stdin = child.stdin.take().expect("it is piped");
    let mut stderr = child.stderr.take().expect("it is piped");

    let mut complaint = Vec::new();
    let status = {
        let listen = async {
            // What is lost of a complaint changes nothing.
            _ = (&mut stderr).take(COMPLAINT_BYTES as u64).read_to_end(&mut complaint).await;
            _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        };
        let feed_and_wait = async {
            // If it does not read all, its exit code says what that means.
            _ = stdin.write_all(text.as_bytes()).await;
            drop(stdin);
            child.wait().await
        };
        tokio::pin!(listen, feed_and_wait);
        // sendmail may leave a process behind that delivers, and keeps stderr open.
        tokio::select! {
            () = &mut listen => feed_and_wait.await,
            status = &mut feed_and_wait => {
                if !status.as_ref().is_ok_and(|status| status.success()) {
                    _ = timeout(COMPLAINT_TIME, listen).await;
                }
                status
            }
        }
    };
    let status = status.map_err(|error| format!("{program}: {error}"))?;
    if status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&complaint);
    Err(format!("{program} ended with {status}: {}", complaint.lines().next().unwrap_or_default()))
}

/// `sendmail` is in `/usr/sbin`, which only root has on its path.
fn search_path() -> std::ffi::OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin");
    path
}
