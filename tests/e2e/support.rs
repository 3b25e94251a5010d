//! Commands are lines of shell, as a user would type them, with `rota` on the path.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// A task that runs until the test creates the file `go`.
pub(crate) const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.05; done";
/// The folder of the Python programs that drive Rota through other projects' clients.
pub(crate) const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/clients");
/// The folder beside the checkout, with the traces and the cases that are not the project's own.
pub(crate) const SHARED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared");
const PATIENCE: Duration = Duration::from_secs(60);
/// The longest that one command may take. A browser's errands take a few minutes on a busy machine.
const COMMAND_LIMIT: Duration = Duration::from_secs(15 * 60);
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// One test's folder, in which its commands run. Every process that they start ends with it.
pub(crate) struct Rota {
    folder: tempfile::TempDir,
}

/// How a command ended, and what it printed.
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A command in the background, which is killed when this is dropped.
pub(crate) struct Background(pub(crate) Child);

impl Rota {
    /// A folder with no cluster yet.
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self { folder }
    }

    /// A folder whose cluster is up, with one node named `local`.
    pub(crate) fn up(options: &str, config: &str) -> Self {
        let rota = Self::new();
        rota.write("rota.toml", format!("kill_grace = '500ms'\n{config}"));
        rota.ok(&format!("rota up --detach --config rota.toml --name local {options}"));
        rota
    }

    /// As [`Rota::up`], with a port that stays the same when the manager restarts.
    pub(crate) fn listening(options: &str, config: &str) -> Self {
        Self::up(&format!("--listen {} {options}", free_address()), config)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn command(&self, line: &str) -> Command {
        let binaries = Path::new(env!("CARGO_BIN_EXE_rota")).parent().unwrap();
        let path =
            format!("{0}:{0}/examples:{1}", binaries.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-c", line]).current_dir(self.folder.path()).stdin(Stdio::null());
        command
            .env("PATH", path)
            .env("ROTA_HOME", self.path("home"))
            .env("LC_ALL", "C")
            .env("TMPDIR", self.folder.path())
            .env("TEST_FOLDER", self.folder.path());
        command.env_remove("ROTA_SOCKET").env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    /// Runs a line to its end. One that hangs fails its own test, so that the others still report.
    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Ran {
        let mut command = self.command(line);
        let (sender, ended) = mpsc::channel();
        std::thread::spawn(move || sender.send(command.output()));
        let Ok(output) = ended.recv_timeout(COMMAND_LIMIT) else {
            panic!("{line}\nstill runs after {COMMAND_LIMIT:?}, among {:#?}", self.processes());
        };
        let output = output.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs a line of which every command must succeed, and returns its stdout, trimmed.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        let ran = self.run(&format!("set -eo pipefail; {line}"));
        assert_eq!(ran.code, 0, "{line}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout.trim().to_owned()
    }

    /// Runs a line that must exit with `code`, and have `saying` in its stderr.
    #[track_caller]
    pub(crate) fn fails(&self, line: &str, code: i32, saying: &str) {
        let ran = self.run(line);
        assert_eq!(ran.code, code, "{line}\n{}", ran.stderr);
        assert!(ran.stderr.contains(saying), "{line}\n{saying:?} is not in: {}", ran.stderr);
    }

    /// What `rota` prints with these arguments and `--json`.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("rota {arguments} --json"))).unwrap()
    }

    /// As [`Rota::json`], for a command that prints an array.
    #[track_caller]
    pub(crate) fn rows(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_value(self.json(arguments)).unwrap()
    }

    pub(crate) fn background(&self, line: &str) -> Background {
        Background(self.command(line).spawn().unwrap())
    }

    /// Starts an agent with a home of its own, and waits until it takes work.
    pub(crate) fn join(&self, name: &str, options: &str) -> Background {
        let ticket = self.ok("rota invite --agent");
        let agent = self.background(&format!(
            "ROTA_HOME={name} exec rota agent --join {ticket} --name {name} --allow-root {options} \
             2>>{name}.log"
        ));
        self.until_node(name, "up");
        agent
    }

    /// Runs a line again and again, until it exits with 0.
    #[track_caller]
    pub(crate) fn until_ok(&self, line: &str) {
        until(|| self.run(line).code == 0);
    }

    /// A node counts as `up` only once it takes work.
    #[track_caller]
    pub(crate) fn until_node(&self, name: &str, state: &str) {
        until(|| {
            let nodes = self.rows("nodes");
            let Some(node) = nodes.iter().find(|node| node["name"] == name) else { return false };
            node["state"] == state && (state != "up" || node["reason"].is_null())
        });
    }

    #[track_caller]
    pub(crate) fn until_running(&self, job: &str, tasks: u64) {
        until(|| self.json(&format!("job {job}"))["tasks"]["running"] == tasks);
    }

    /// Waits until the file has this many whole lines, and returns them.
    #[track_caller]
    pub(crate) fn until_lines(&self, name: &str, count: usize) -> Vec<String> {
        until(|| self.read(name).matches('\n').count() >= count);
        self.read(name).lines().map(str::to_owned).collect()
    }

    /// `daemon` is `manager` or `agent`.
    pub(crate) fn pid(&self, daemon: &str) -> String {
        self.json("status")[daemon]["pid"].to_string()
    }

    /// The pid and the command line of every process that this test has started, however far down.
    pub(crate) fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("TEST_FOLDER={}\0", self.folder.path().display());
        let mut processes = Vec::new();
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
            if read_proc(pid, "environ").is_some_and(|environment| environment.contains(&mark))
                && let Some(command_line) = read_proc(pid, "cmdline")
            {
                processes.push((pid, command_line.replace('\0', " ")));
            }
        }
        processes
    }

    /// Whether one of this test's processes has `text` in its command line.
    pub(crate) fn has_process(&self, text: &str) -> bool {
        self.processes().iter().any(|(_, command_line)| command_line.contains(text))
    }

    /// Kills this test's processes whose environment `is_chosen`, and any that they start meanwhile.
    pub(crate) fn kill_all(&self, is_chosen: impl Fn(&str) -> bool) {
        loop {
            let mut has_killed = false;
            for (pid, _) in self.processes() {
                if read_proc(pid, "environ").is_some_and(|environment| is_chosen(&environment)) {
                    has_killed |= kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok();
                }
            }
            if !has_killed {
                return;
            }
        }
    }

    /// The keeper's pid.
    pub(crate) fn keeper(&self) -> i32 {
        let mut processes = self.processes().into_iter();
        let (pid, _) = processes.find(|(_, line)| line.starts_with("rota keeper")).unwrap();
        pid
    }
}

/// `None` if the process has ended.
fn read_proc(pid: i32, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

impl Drop for Rota {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.run("tail -n 30 home/rota.log $(ls *.log | grep -v etcd)").stdout;
            let thread = std::thread::current();
            let test = thread.name().unwrap_or_default();
            // `eprintln!` would be captured, and bury the cause in the summary of failures.
            _ = writeln!(std::io::stderr(), "The logs of {test}:\n{logs}");
        }
        self.kill_all(|_| true);
    }
}

impl Background {
    /// Waits for it to end, and returns its exit code, or -1 after a signal.
    #[track_caller]
    pub(crate) fn code(&mut self) -> i32 {
        until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code().unwrap_or(-1)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // It may have ended, and been waited for, already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Waits for a condition, and fails the test if it does not come to hold.
#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it did not happen within {PATIENCE:?}");
        std::thread::sleep(POLL_PERIOD);
    }
}

pub(crate) fn is_alive(pid: &str) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

/// An address on loopback that no other test has been given.
///
/// Its port is below those that the kernel gives to outgoing connections. Otherwise one of them could
/// take it while its daemon restarts, even one that is dialing that very port.
pub(crate) fn free_address() -> String {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let place = std::process::id().wrapping_mul(251) + GIVEN.fetch_add(1, Ordering::Relaxed);
        let address = format!("127.0.0.1:{}", 10_000 + place % 22_000);
        if std::net::TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

/// How many times larger a test is to be, by this variable.
pub(crate) fn scale(variable: &str) -> usize {
    std::env::var(variable).map_or(1, |scale| scale.parse().unwrap())
}
