//! Real MPI programs. Each test has a network of its own, since an MPI listens on every interface.

use crate::namespaces::is_in_private_network;
use crate::slurm::SLURM;
use crate::support::{Background, Rota, until};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mpi/sum.c");
/// What an MPI needs to run as root, with only loopback, and with two nodes on one machine.
///
/// MPICH 4.0 is kept to shared memory. Over UCX's TCP it often hangs in `MPI_Finalize`, under its own
/// `mpirun` too: <https://github.com/pmodels/mpich/pull/6596>.
const SETTINGS: &str = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo \
    OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 UCX_TLS=posix,self HYDRA_IFACE=lo";
/// MPICH's `mpirun` resolves the names of nodes, so these are names of loopback.
const NODES: [&str; 2] = ["127.0.0.1", "127.0.0.2"];

/// Two nodes of two CPUs, and the program `./sum`, which `compiler` has built.
fn cluster(compiler: &str) -> (Rota, Background) {
    let rota = Rota::new();
    rota.write("rota.toml", "kill_grace = '500ms'");
    rota.ok(&format!("{compiler} -Wall -Wextra -Werror {SOURCE} -o sum"));
    rota.ok(&format!(
        "rota up --detach --config rota.toml --listen 127.0.0.1:7000 --name {} --cpus 2",
        NODES[0]
    ));
    let agent = rota.join(NODES[1], "--cpus 2");
    (rota, agent)
}

fn is_one_world_however_it_starts(compiler: &str, mpirun: &str) {
    let (rota, _agent) = cluster(compiler);
    let batch = |options: &str, script: &str| {
        format!("sbatch -Q --wait -o out {options} --wrap '{script}' || true; cat out")
    };
    for (ranks, line) in [
        (4, "rota run --gang 4 -- ./sum".to_owned()),
        (4, "srun -N2 -n4 ./sum".to_owned()),
        (3, batch("-N2 -n3", "srun --mpi=pmi2 -m cyclic ./sum")),
        (2, batch("-N1 -n2", &format!("{mpirun} ./sum"))),
        (4, batch("-N2 -n4", &format!("{mpirun} ./sum"))),
    ] {
        let output = rota.ok(&format!("{SLURM}; {SETTINGS}; {line}"));
        let expected = format!("size {ranks} sum {}", ranks * (ranks - 1) / 2);
        assert_eq!(output.matches(&expected).count(), ranks, "{line}\n{output}");
    }
    for launcher in ["rota run --gang 4 --", "srun -N2 -n4"] {
        for ending in ["abort", "crash"] {
            let ran =
                rota.run(&format!("{SLURM}; {SETTINGS}; timeout 60 {launcher} ./sum {ending}"));
            assert!(![0, 124].contains(&ran.code), "{launcher} {ending}: {}", ran.stderr);
            until(|| !rota.has_process("./sum"));
        }
    }
}

#[test]
#[ignore = "needs root, iproute2 and Debian's MPICH"]
fn an_mpich_program_is_one_world() {
    if is_in_private_network() {
        is_one_world_however_it_starts("mpicc.mpich", "mpirun.mpich");
    }
}

#[test]
#[ignore = "needs root, iproute2, and Debian's Open MPI and OpenPMIx"]
fn an_open_mpi_program_is_one_world() {
    if is_in_private_network() {
        is_one_world_however_it_starts("mpicc.openmpi", "mpirun.openmpi");
    }
}

#[test]
#[ignore = "needs root, iproute2 and Debian's Open MPI"]
fn a_node_without_openpmix_says_that_a_job_needs_it() {
    if is_in_private_network() {
        let rota = Rota::new();
        rota.ok(&format!("mpicc.openmpi {SOURCE} -o sum"));
        let line = "export ROTA_PMIX_LIBRARY=/missing; rota up --detach --cpus 2; rota run --gang 2 -- ./sum";
        let ran = rota.run(&format!("{SETTINGS}; {line}"));
        assert_ne!(ran.code, 0);
        assert!(ran.stderr.contains("install OpenPMIx"), "{}", ran.stderr);
        assert!(!ran.stdout.contains("size 1"), "{}", ran.stdout);
    }
}
