//! Slurm's commands, one to a file.

pub(crate) mod sacct;
pub(crate) mod sbatch;
pub(crate) mod scancel;
pub(crate) mod scontrol;
pub(crate) mod sinfo;
pub(crate) mod squeue;
pub(crate) mod srun;
