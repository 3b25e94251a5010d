//! Commands are lines of shell, as a user would type them, with `rota` on the path.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) struct Rota {
    folder: tempfile::TempDir,
}

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// A command in the background, which is killed when this is dropped.
pub(crate) struct Background(pub(crate) Child);

impl Rota {
    /// With no cluster yet.
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Self { folder }
    }

    pub(crate) fn up(options: &str, config: &str) -> Self {
        let rota = Self::new();
        rota.write("rota.toml", format!("kill_grace = '500ms'\n{config}"));
        rota.ok(&format!("rota up --detach --config rota.toml --name local {options}"));
        rota
    }

    /// With two CPUs, and a port that stays the same when the manager restarts.
    pub(crate) fn listening(options: &str, config: &str) -> Self {
        Self::up(&format!("--listen {} {options}", free_address()), config)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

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

    pub(crate) fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Its stdout, trimmed.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        let ran = self.run(&format!("set -eo pipefail; {line}"));
        assert_eq!(ran.code, 0, "{line}\n{}{}", ran.stdout, ran.stderr);
        ran.stdout.trim().to_owned()
    }

    #[track_caller]
    pub(crate) fn fails(&self, line: &str, code: i32, saying: &str) {
        let ran = self.run(line);
        assert!(
            ran.code == code && ran.stderr.contains(saying),
            "{line}\nexit {}: {}",
            ran.code,
            ran.stderr
        );
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("rota {arguments} --json"))).unwrap()
    }

    pub(crate) fn background(&self, line: &str) -> Background {
        Background(self.command(line).spawn().unwrap())
    }

    /// Starts an agent with a home of its own, and waits until it takes work.
    pub(crate) fn join(&self, name: &str, options: &str) -> Background {
        let ticket = self.ok("rota invite --agent");
        let agent = self.background(&format!("ROTA_HOME={name} exec rota agent --join {ticket} --name {name} --allow-root {options} 2>>{name}.log"));
        self.until_node(name, "up");
        agent
    }

    #[track_caller]
    pub(crate) fn until_node(&self, name: &str, state: &str) {
        let is_so = |node: &Value| {
            node["name"] == name
                && node["state"] == state
                && (state != "up" || node["reason"].is_null())
        };
        until(|| self.json("nodes").as_array().unwrap().iter().any(is_so));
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

    /// Every process that this test's commands have started, however far down.
    pub(crate) fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("TEST_FOLDER={}\0", self.folder.path().display());
        let describe = |entry: fs::DirEntry| {
            let read = |file| {
                fs::read(entry.path().join(file))
                    .ok()
                    .map(|it| String::from_utf8_lossy(&it).into_owned())
            };
            read("environ").filter(|variables| variables.contains(&mark))?;
            Some((entry.file_name().to_str()?.parse().ok()?, read("cmdline")?.replace('\0', " ")))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
    }

    /// Kills those of them whose environment is `chosen`.
    pub(crate) fn kill_all(&self, chosen: impl Fn(&str) -> bool) {
        let is_chosen = |pid: &i32| {
            fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|it| chosen(&String::from_utf8_lossy(&it)))
        };
        let kill = |pid| {
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL)
        };
        while self
            .processes()
            .into_iter()
            .map(|it| it.0)
            .filter(is_chosen)
            .map(kill)
            .filter(Result::is_ok)
            .count()
            > 0
        {}
    }

    pub(crate) fn keeper(&self) -> i32 {
        self.processes().into_iter().find(|(_, line)| line.starts_with("rota keeper")).unwrap().0
    }
}

impl Drop for Rota {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run("tail -n 30 home/rota.log $(ls *.log | grep -v etcd)").stdout);
        }
        self.kill_all(|_| true);
    }
}

impl Background {
    pub(crate) fn code(&mut self) -> i32 {
        until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code().unwrap_or(-1)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed().as_secs() < 60, "it did not happen within a minute");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn is_alive(pid: &str) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

pub(crate) fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// A task that runs until the test creates the file `go`.
pub(crate) const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.05; done";
