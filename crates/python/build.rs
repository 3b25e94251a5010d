//! For a wheel, puts the `rota` command in `OUT_DIR`, from where maturin packs it.
//!
//! maturin builds either a module or a program, so the command is built here. `ROTA_BINARY` names one
//! that has been built already, which is then packed instead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=ROTA_BINARY");
    if env::var_os("CARGO_FEATURE_WHEEL").is_none() {
        return;
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    let binary = match env::var("ROTA_BINARY") {
        Ok(path) => {
            println!("cargo::rerun-if-changed={path}");
            PathBuf::from(path)
        }
        Err(_) => build_command(&out.join("target")),
    };
    if let Err(error) = fs::copy(&binary, out.join("rota")) {
        panic!("cannot copy {}: {error}; ROTA_BINARY takes an absolute path", binary.display());
    }
}

/// The build needs a folder of its own, since the build that runs this script has locked its own.
fn build_command(folder: &Path) -> PathBuf {
    for source in ["../../bin", "../../crates", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let target = variable("TARGET");
    let profile = variable("PROFILE");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--package", "rota-cli", "--target", &target]);
    cargo.arg("--target-dir").arg(folder);
    if profile == "release" {
        cargo.arg("--release");
    }
    let status = cargo.status().expect("cargo runs this script, so it can be run");
    assert!(status.success(), "the rota command could not be built");
    folder.join(target).join(profile).join("rota")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
