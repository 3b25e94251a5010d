//! Slurm's commands, one to a file.

mod inputs;
pub(crate) mod sacct;
pub(crate) mod sacctmgr;
pub(crate) mod salloc;
pub(crate) mod sbatch;
pub(crate) mod scancel;
pub(crate) mod scontrol;
pub(crate) mod seff;
pub(crate) mod sinfo;
pub(crate) mod squeue;
pub(crate) mod srun;
pub(crate) mod sshare;
pub(crate) mod sstat;
