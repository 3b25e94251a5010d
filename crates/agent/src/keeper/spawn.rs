//! Starting one process. All of it happens on a thread of its own; see [`Spawner`].

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use rota_model::ByteString;
use rota_model::job::{Command, Output};
use rota_protocol::agent::Launch;

use super::account::{Account, Accounts, with_rights};
use super::exec::{self, Exec};
use super::input::Feed;
use super::{invocation, output};
use crate::keeper_link::Greeting;
use crate::logs::Logs;

/// Tasks are children of this thread, while orphans go to the main one. So the main thread can ask
/// in one call whether there are any strays, and seldom needs to read all of `/proc`.
pub(super) struct Spawner {
    work: crossbeam_channel::Sender<Work>,
    /// What tasks get. The keeper raises its own, since it holds two pipes for each of them.
    open_files: (u64, u64),
}

type Work = Box<dyn FnOnce(&mut Accounts) + Send>;

pub(super) type Spawning = crossbeam_channel::Receiver<Result<Started, LaunchError>>;

pub(super) struct Started {
    pub(super) pid: Pid,
    /// Stdout's and stderr's, if the agent keeps them.
    pub(super) pipes: [Option<OwnedFd>; 2],
    pub(super) feed: Option<Feed>,
    pub(super) own_files: OwnFiles,
}

/// Output files that were made for this task alone, and go again if they stay empty.
#[derive(Default)]
pub(super) struct OwnFiles {
    paths: Vec<PathBuf>,
    account: Option<Account>,
}

pub(super) struct LaunchError {
    pub(super) message: String,
    pub(super) node_at_fault: bool,
}

impl Spawner {
    pub(super) fn new() -> io::Result<Self> {
        let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1)?;
        let (work, queue) = crossbeam_channel::unbounded::<Work>();
        exec::stop_ignoring_signals();
        std::thread::Builder::new().spawn(move || {
            _ = nix::sys::signal::SigSet::all().thread_block();
            let mut accounts = Accounts::default();
            queue.into_iter().for_each(|work| work(&mut accounts));
        })?;
        Ok(Self { work, open_files })
    }

    pub(super) fn spawn(&self, launch: Launch, node: Arc<Greeting>, logs: Logs) -> Spawning {
        let (reply, result) = crossbeam_channel::bounded(1);
        let open_files = self.open_files;
        _ = self.work.send(Box::new(move |accounts| {
            _ = reply.send(spawn(&launch, &node, &logs, accounts, open_files))
        }));
        result
    }

    pub(super) fn remove_if_empty(&self, OwnFiles { paths, account }: OwnFiles) {
        if paths.is_empty() {
            return;
        }
        let (done, wait) = crossbeam_channel::bounded(1);
        _ = self.work.send(Box::new(move |_| {
            let is_empty =
                |path: &&PathBuf| fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() == 0);
            let remove = || paths.iter().filter(is_empty).try_for_each(fs::remove_file);
            _ = done.send(with_rights(account.as_ref(), remove));
        }));
        _ = wait.recv();
    }
}

fn spawn(
    launch: &Launch,
    node: &Greeting,
    logs: &Logs,
    accounts: &mut Accounts,
    open_files: (u64, u64),
) -> Result<Started, LaunchError> {
    let refuse = |message: String| LaunchError { message, node_at_fault: false };
    let command =
        launch.command.as_ref().ok_or_else(|| refuse("there is no command".to_owned()))?;
    let mut command = command.read().map_err(|failure| refuse(failure.message))?;
    if let Some(copy) = launch.copy.clone().transpose().map_err(refuse)? {
        let within = Some(command.cwd.as_path()).filter(|folder| folder.is_relative());
        command.cwd = within.map_or(copy.clone(), |folder| copy.as_path().join(folder).into());
    }
    command.validate().map_err(|invalid| refuse(invalid.0))?;
    let account = accounts.for_task(&launch.user, node.allow_root).map_err(refuse)?;

    let cwd = if command.cwd.is_empty() { "/".into() } else { command.cwd.clone() };
    let folder = with_rights(account.as_ref(), || open_folder(&cwd)).map_err(|error| {
        failed(format!("cannot enter the working folder {cwd} (see --send and --chdir)"), &error)
    })?;
    let script = command.script.as_deref().map(memory_file).transpose();
    let script = script.map_err(|error| failed("cannot hold the script".to_owned(), &error))?;
    let arguments = invocation::arguments(&command, launch, script.as_ref());

    let mut own_files = OwnFiles { paths: Vec::new(), account: account.clone() };
    let open_feed =
        || Feed::open(logs.input_path(output::log_name(&launch.tag, false)), command.terminal);
    let opened = command.streams_input.then(open_feed).transpose();
    let (feed, stdin) =
        opened.map_err(|error| failed("cannot open its input".to_owned(), &error))?.unzip();
    let given = command.input.as_deref().map(memory_file).transpose();
    let given = given.map_err(|error| failed("cannot hold its input".to_owned(), &error))?;
    let (stdin, screen) =
        (stdin.or(given).map_or_else(null_device, Ok)?, feed.as_ref().and_then(Feed::screen));
    let has_terminal = screen.is_some();
    let mut connect = |target, screen| match has_terminal {
        true => Ok((
            stdin
                .try_clone()
                .map_err(|error| failed("cannot share its terminal".to_owned(), &error))?,
            screen,
        )),
        false => connect_output(target, &command, launch, &cwd, &mut own_files),
    };
    let (stdout, stdout_pipe) = connect(&command.stdout, screen)?;
    let (stderr, stderr_pipe) = connect(command.stderr.as_ref().unwrap_or(&command.stdout), None)?;
    let exec = Exec {
        programs: invocation::search_path(arguments[0].as_bytes(), &command),
        arguments,
        environment: invocation::environment(&command, launch, node),
        stdio: [stdin, stdout, stderr],
        has_terminal,
        folder: folder.into(),
        script,
        account,
        open_files: libc::rlimit { rlim_cur: open_files.0, rlim_max: open_files.1 },
    };
    match exec.spawn() {
        Ok(pid) => Ok(Started { pid, pipes: [stdout_pipe, stderr_pipe], feed, own_files }),
        Err(error) => {
            let remove = || own_files.paths.iter().try_for_each(fs::remove_file);
            _ = with_rights(own_files.account.as_ref(), remove);
            let program = exec.arguments[0].to_string_lossy();
            let lacks_interpreter = error.kind() == io::ErrorKind::NotFound
                && program.contains('/')
                && with_rights(own_files.account.as_ref(), || {
                    fs::metadata(cwd.as_path().join(&*program))
                })
                .is_ok();
            let what = match lacks_interpreter {
                true => format!(
                    "cannot run the interpreter that {program} names (check its #! line, and its line ends)"
                ),
                false => format!("cannot run {program}"),
            };
            Err(failed(what, &error))
        }
    }
}

fn null_device() -> Result<OwnedFd, LaunchError> {
    let opened = File::options().read(true).write(true).open("/dev/null");
    opened.map(OwnedFd::from).map_err(|error| failed("cannot open /dev/null".to_owned(), &error))
}

fn failed(what: String, error: &io::Error) -> LaunchError {
    let errno = error.raw_os_error().map(Errno::from_raw);
    let node_at_fault =
        matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EIO));
    LaunchError { message: format!("{what}: {error}"), node_at_fault }
}

fn open_folder(path: &ByteString) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    // Only a lookup within the folder shows that it may be entered.
    File::options()
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
        .open(path.as_path().join("."))
}

/// A script lives in memory and is passed by descriptor, so it leaves nothing to clean up.
fn memory_file(text: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create("script", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(text, 0)?;
    Ok(file.into())
}

fn connect_output(
    target: &Output,
    command: &Command,
    launch: &Launch,
    cwd: &ByteString,
    own_files: &mut OwnFiles,
) -> Result<(OwnedFd, Option<OwnedFd>), LaunchError> {
    match target {
        Output::Discard => Ok((null_device()?, None)),
        Output::Keep => match io::pipe() {
            Ok((reader, writer)) => Ok((writer.into(), Some(reader.into()))),
            Err(error) => Err(failed("cannot make a pipe".to_owned(), &error)),
        },
        Output::File(pattern) => {
            let (path, by_task) =
                output::expand(pattern, command.alias.unwrap_or(launch.tag.job), &launch.tag);
            let path = cwd.as_path().join(path);
            let is_own = (by_task || launch.sole_task) && !command.append_output;
            let truncate = is_own && launch.tag.attempt == 1 && launch.tag.process.step == 0;
            let (file, is_new) =
                with_rights(own_files.account.as_ref(), || output::open_named(&path, truncate))
                    .map_err(|error| {
                        failed(format!("cannot write to {}", path.display()), &error)
                    })?;
            own_files.paths.extend((is_own && is_new).then_some(path));
            Ok((file.into(), None))
        }
    }
}
