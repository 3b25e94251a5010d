//! The command line of bubblewrap, for an image that is an unpacked folder.
//!
//! The image is never written to, so a mount point that it lacks cannot be made in it. The root is
//! an empty folder in memory instead, into which the image's entries are bound one by one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::Context;

use super::plan::{Bind, Plan};
use super::runtimes::find_program;

/// The node's own, so that names of hosts and accounts mean the same inside.
const NODE_FILES: [&str; 5] =
    ["/sys", "/etc/resolv.conf", "/etc/hosts", "/etc/passwd", "/etc/group"];
/// Made afresh, or taken from the node, in place of the image's.
const SPECIAL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/tmp"];
/// An image may keep programs where its user's `PATH` does not look.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The driver's libraries must match the node's kernel, so no image can bring its own.
const DRIVER_LIBRARIES: [&str; 4] =
    ["libcuda.so", "libcudadebugger.so", "libnvidia-", "libnvcuvid.so"];
const DRIVER_FOLDER: &str = "/.rota/nvidia";

pub(super) fn command(program: &Path, plan: Plan) -> anyhow::Result<Command> {
    let present = NODE_FILES.into_iter().filter(|path| Path::new(path).exists());
    let mut binds: Vec<_> = present.map(|path| Bind::in_place(path, true)).collect();
    if plan.has_gpus {
        binds.extend(driver_files());
    }
    binds.extend(plan.binds);
    let is_in_image = |inside: &&Path| {
        let path = plan.image.join(inside.strip_prefix("/").unwrap_or(inside));
        fs::canonicalize(&path).is_ok_and(|real| real == path)
    };
    let destinations = binds.iter().map(|bind| bind.destination.as_path());
    let mut covered: Vec<_> = destinations.filter(|inside| !is_in_image(inside)).collect();
    covered.extend(SPECIAL_FOLDERS.map(Path::new));

    let mut command = Command::new(program);
    show_folder(&mut command, &plan.image, Path::new("/"), &covered)
        .with_context(|| format!("cannot read the image {}", plan.image.display()))?;
    command.args(["--dev", "/dev", "--bind", "/proc", "/proc", "--tmpfs", "/tmp"]);
    for device in shared_devices(plan.has_gpus) {
        command.arg("--dev-bind").args([&device, &device]);
    }
    for bind in &binds {
        command.arg(if bind.read_only { "--ro-bind" } else { "--bind" });
        command.args([&bind.source, &bind.destination]);
    }
    command.args(["--remount-ro", "/", "--chdir"]).arg(&plan.folder);

    if plan.has_gpus {
        add_to_variable(&mut command, "PATH", &format!("{USUAL_PATH}:{DRIVER_FOLDER}"));
        add_to_variable(&mut command, "LD_LIBRARY_PATH", DRIVER_FOLDER);
    } else {
        add_to_variable(&mut command, "PATH", USUAL_PATH);
    }
    let is_seen = |folder: PathBuf| binds.iter().any(|bind| folder.starts_with(&bind.destination));
    if env::var_os("TMPDIR").is_some_and(|folder| !is_seen(folder.into())) {
        command.args(["--setenv", "TMPDIR", "/tmp"]);
    }
    command.arg("--").args(plan.command);
    Ok(command)
}

/// Shows the entries of one of the image's folders at `inside`, but for those that are `covered` by
/// a mount. A folder with a mount point somewhere below it is shown entry by entry in turn.
fn show_folder(
    command: &mut Command,
    folder: &Path,
    inside: &Path,
    covered: &[&Path],
) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let place = inside.join(entry.file_name());
        let leads_to_mount = covered.iter().any(|path| path.starts_with(&place));
        if covered.contains(&place.as_path()) {
            continue;
        }
        if leads_to_mount && kind.is_dir() {
            command.arg("--dir").arg(&place);
            show_folder(command, &entry.path(), &place, covered)?;
        } else if kind.is_symlink() {
            command.arg("--symlink").arg(link_target(&entry.path(), inside)?).arg(place);
        } else {
            command.arg("--ro-bind").arg(entry.path()).arg(place);
        }
    }
    Ok(())
}

/// Made relative, since bubblewrap follows links before the new root is the root.
fn link_target(link: &Path, inside: &Path) -> io::Result<PathBuf> {
    let target = fs::read_link(link)?;
    let Ok(from_root) = target.strip_prefix("/") else { return Ok(target) };
    let to_root: PathBuf = inside.components().skip(1).map(|_| "..").collect();
    Ok(Path::new(".").join(to_root).join(from_root))
}

/// Ranks on one node meet in `/dev/shm`, and those on several by InfiniBand.
fn shared_devices(has_gpus: bool) -> Vec<PathBuf> {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let is_shared =
        |name: &str| matches!(name, "shm" | "infiniband") || has_gpus && name.starts_with("nvidia");
    let shared = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_shared));
    shared.map(|entry| entry.path()).collect()
}

/// `nvidia-smi`, and the driver's libraries wherever the node's loader would find them.
fn driver_files() -> Vec<Bind> {
    let cache = ["/sbin/ldconfig", "ldconfig"]
        .into_iter()
        .find_map(|program| Command::new(program).arg("-p").output().ok());
    let cache =
        String::from_utf8_lossy(&cache.map(|cache| cache.stdout).unwrap_or_default()).into_owned();
    // A row is `libcuda.so.1 (libc6,x86-64) => /usr/lib/libcuda.so.1`. Others may be for 32 bits.
    let rows = cache.lines().filter_map(|row| row.split_once(" => "));
    let cached = rows.filter(|(kind, _)| kind.contains("64")).map(|(_, path)| PathBuf::from(path));
    let own_folders = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let own = env::split_paths(&own_folders).flat_map(fs::read_dir).flatten().flatten();

    let mut binds: Vec<Bind> = Vec::new();
    for source in own.map(|entry| entry.path()).chain(cached).chain(find_program("nvidia-smi")) {
        let name = source.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_wanted =
            name == "nvidia-smi" || DRIVER_LIBRARIES.iter().any(|start| name.starts_with(start));
        let destination = Path::new(DRIVER_FOLDER).join(name);
        if is_wanted && source.exists() && binds.iter().all(|bind| bind.destination != destination)
        {
            binds.push(Bind { source, destination, read_only: true });
        }
    }
    binds
}

/// Adds folders to the end of a list such as `PATH`, for the command and not for bubblewrap.
fn add_to_variable(command: &mut Command, name: &str, folders: &str) {
    let mut value = env::var_os(name).unwrap_or_default();
    if !value.is_empty() {
        value.push(":");
    }
    value.push(folders);
    command.args(["--setenv", name]).arg(value);
}
