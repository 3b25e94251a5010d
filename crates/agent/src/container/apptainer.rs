//! The command line of Apptainer, from 1.1 on.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use super::plan::{Bind, Plan};

pub(super) fn command(program: &Path, plan: Plan) -> Command {
    let mut command = Command::new(program);
    // Without `--no-eval`, a `$` in a variable's value may be expanded once more.
    command.args(["--quiet", "exec", "--no-eval", "--pwd"]).arg(&plan.folder);
    if plan.has_gpus {
        command.arg("--nv");
    }
    for bind in &plan.binds {
        command.arg("--mount").arg(mount_option(bind));
    }
    command.arg("--").arg(plan.image).args(plan.command);
    command
}

/// A row of CSV. Unlike `--bind`, that can hold any path.
fn mount_option(bind: &Bind) -> OsString {
    let mut row = b"type=bind".to_vec();
    for (key, path) in [("source", &bind.source), ("destination", &bind.destination)] {
        let pieces: Vec<_> = path.as_os_str().as_bytes().split(|&byte| byte == b'"').collect();
        row.extend([b",\"", key.as_bytes(), b"=", &pieces.join(&b"\"\""[..]), b"\""].concat());
    }
    if bind.read_only {
        row.extend(b",ro");
    }
    OsString::from_vec(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_cell() {
        let bind = Bind { source: "/a,\"b".into(), destination: "/c".into(), read_only: true };
        assert_eq!(mount_option(&bind), r#"type=bind,"source=/a,""b","destination=/c",ro"#);
    }
}
