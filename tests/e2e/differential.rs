//! Each program in `tests/programs` runs directly and under Rota. Its output, its files, their modes
//! and its exit status must be the same.
//!
//! A program's first comments may say how it is started, with `$RUN` standing for it (`run: umask
//! 077; $RUN`), which code it ends with (`exits: 3`), and that its result depends on timing (`race`).

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::support::Rota;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");
const RACE_RUNS: usize = 200;

/// The build folder, and root's own tools, may be out of another account's reach.
const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --init-groups \
    env HOME=/nonexistent PATH=$PWD/bin:/usr/local/bin:/usr/bin:/bin";

/// Runs the line `$2` in the new folder `$1/work`. Its pipes are its own account's, and they stay open
/// until whatever it left in the background has ended. What the test's own runner left open is closed first.
const OBSERVER: &str = r#"
    for fd in $(ls /proc/$$/fd); do [ $fd -le 2 ] || [ $fd = 255 ] || exec {fd}>&-; done
    mkdir -p "$1/work" && cd "$1/work" || exit
    { { bash -c "$2" 2>&4 >&3 3>&- 4>&-; echo $? >../status; } 4>&1 | cat >../stderr; } 3>&1 | cat >../stdout
"#;

struct Program {
    name: String,
    line: String,
    exit_code: String,
    has_race: bool,
}

impl Program {
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let setting = |name: &str| {
            let mut comments = text.lines().filter_map(|line| line.split_once(' '));
            comments.find_map(|(mark, rest)| {
                rest.strip_prefix(name).filter(|_| ["#", "//"].contains(&mark))
            })
        };
        Self {
            name: path.file_name().unwrap().to_str().unwrap().to_owned(),
            line: setting("run: ").unwrap_or("$RUN").to_owned(),
            exit_code: setting("exits: ").unwrap_or("0").to_owned(),
            has_race: setting("race").is_some(),
        }
    }
}

fn programs() -> Vec<Program> {
    fs::read_dir(PROGRAMS).unwrap().map(|entry| Program::read(&entry.unwrap().path())).collect()
}

/// Each thing that a run left, by name: a stream, the status, or a file with its mode and owner.
type Observation = BTreeMap<String, String>;

/// A cluster, and the account that uses it.
struct Comparison {
    rota: Rota,
    /// Comes before each of that account's commands.
    prefix: String,
}

impl Comparison {
    /// The daemons run as the same account as the programs. That is never root.
    fn without_root() -> Self {
        let is_root = nix::unistd::geteuid().is_root();
        let comparison = Self::new(if is_root { AS_NOBODY } else { "" });
        let prefix = &comparison.prefix;
        comparison.rota.ok(&format!("{prefix} rota up --detach --cpus 8"));
        comparison
    }

    fn under_a_root_agent() -> Self {
        let comparison = Self::new(&format!("{AS_NOBODY} ROTA_SOCKET=$PWD/shared.sock"));
        let rota = &comparison.rota;
        rota.write(
            "rota.toml",
            format!("shared_socket = '{}'", rota.path("shared.sock").display()),
        );
        rota.ok("rota up --detach --cpus 8 --config rota.toml");
        comparison
    }

    fn new(prefix: &str) -> Self {
        let rota = Rota::new();
        rota.write("observe.sh", OBSERVER);
        rota.ok(&format!(
            "chmod 1777 .; mkdir bin lines; cp $(which rota) bin; cp -r {PROGRAMS} ."
        ));
        Self { rota, prefix: prefix.to_owned() }
    }

    /// `starter` is what comes before the program's path.
    fn observe(&self, program: &Program, starter: &str, label: &str) -> Observation {
        let Program { name, line, .. } = program;
        let folder = format!("{name}.{label}");
        let path = self.rota.path("programs").join(name);
        self.rota.write(&format!("lines/{name}"), line);
        self.rota.ok(&format!(
            r#"RUN="{starter} {}" {} bash observe.sh {folder} "$(cat lines/{name})""#,
            path.display(),
            self.prefix
        ));

        let root = self.rota.path(&folder);
        let mut observation = Observation::new();
        for stream in ["stdout", "stderr", "status"] {
            observation.insert(stream.to_owned(), describe(&fs::read(root.join(stream)).unwrap()));
        }
        list_files(&root, "work".into(), &mut observation);
        observation
    }

    fn check(&self, program: &Program, race_runs: usize) {
        let name = &program.name;
        let expected = self.observe(program, "", "direct");
        assert_eq!(expected["status"], format!("{}\\n", program.exit_code), "{name}: {expected:?}");

        let runs = if program.has_race { race_runs } else { 1 };
        let as_script = (0..runs).map(|run| ("rota run", format!("script{run}")));
        for (starter, label) in as_script.chain([("rota run --", "command".to_owned())]) {
            let mut found = self.observe(program, starter, &label);
            // Where a shell says "Killed", Rota says how the job ended.
            if found["stderr"].starts_with("rota: job") && found["stderr"].contains("(signal)") {
                found.insert("stderr".to_owned(), String::new());
            }
            assert_eq!(found, expected, "{name}, as {label}");
        }
    }

    fn check_all(&self, programs: &[Program], race_runs: usize) {
        let (racy, plain): (Vec<_>, Vec<_>) = programs.iter().partition(|program| program.has_race);
        std::thread::scope(|scope| {
            for program in racy {
                scope.spawn(|| self.check(program, race_runs));
            }
            for program in plain {
                self.check(program, race_runs);
            }
        });
    }
}

fn list_files(root: &Path, folder: PathBuf, observation: &mut Observation) {
    for entry in fs::read_dir(root.join(&folder)).unwrap() {
        let path = folder.join(entry.unwrap().file_name());
        let file = root.join(&path).symlink_metadata().unwrap();
        let content = if file.is_file() { fs::read(root.join(&path)).unwrap() } else { Vec::new() };
        let facts =
            format!("{:o} {}:{} {}", file.mode(), file.uid(), file.gid(), describe(&content));
        observation.insert(path.display().to_string(), facts);
        if file.is_dir() {
            list_files(root, path, observation);
        }
    }
}

/// Short content is shown, and long content by its length and a hash.
fn describe(content: &[u8]) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    if content.len() <= 2000 {
        return content.escape_ascii().to_string();
    }
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(content);
    format!("{} bytes, {hash:x}", content.len())
}

#[test]
fn shell_scripts_run_as_they_do_directly() {
    let mut scripts = programs();
    scripts.retain(|program| program.name.ends_with(".sh"));
    Comparison::without_root().check_all(&scripts, 1);
}

#[test]
#[ignore = "needs python3 and node"]
fn every_program_runs_as_it_does_directly_without_root() {
    let programs = programs();
    assert!(programs.len() >= 40);
    Comparison::without_root().check_all(&programs, RACE_RUNS);
}

#[test]
#[ignore = "needs root, python3 and node"]
fn every_program_runs_as_it_does_directly_under_a_root_agent() {
    Comparison::under_a_root_agent().check_all(&programs(), RACE_RUNS);
}
