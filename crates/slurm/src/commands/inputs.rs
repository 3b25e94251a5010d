//! The variables that stand for options of `sbatch` and `salloc`, such as `SBATCH_PARTITION`.

use std::ffi::OsString;

use crate::options::Syntax;

/// The options whose variable is the command's name, an underscore, and their own name in capitals.
#[rustfmt::skip]
const NAMED_ALIKE: &[&str] = &[
    "account", "acctg-freq", "clusters", "constraint", "core-spec", "cpus-per-gpu", "delay-boot",
    "distribution", "exclusive", "gpu-bind", "gpu-freq", "gpus", "gpus-per-node", "gpus-per-task",
    "gres", "gres-flags", "hint", "job-name", "mem-bind", "mem-per-cpu", "mem-per-gpu", "network",
    "no-kill", "overcommit", "partition", "power", "profile", "qos", "reservation", "signal",
    "spread-job", "thread-spec", "threads-per-core", "tres-per-task", "use-min-nodes",
    "wait-all-nodes", "wckey",
];
/// The others, each with what follows the underscore.
const NAMED_OTHERWISE: [(&str, &str); 3] =
    [("MEM_PER_NODE", "mem"), ("REQ_SWITCH", "switches"), ("TIMELIMIT", "time")];

/// The options that this process's variables give. `own` are a command's further ones, each with
/// what follows the underscore.
pub(super) fn options_from_variables(
    prefix: &str,
    syntax: &Syntax,
    own: &[(&str, &str)],
) -> Vec<OsString> {
    let alike = NAMED_ALIKE.iter().map(|&option| (option.to_uppercase().replace('-', "_"), option));
    let others = NAMED_OTHERWISE.iter().chain(own).map(|&(name, option)| (name.to_owned(), option));
    let variables: Vec<_> =
        alike.chain(others).map(|(name, option)| (format!("{prefix}_{name}"), option)).collect();
    syntax.words_from(
        &variables.iter().map(|(name, option)| (name.as_str(), *option)).collect::<Vec<_>>(),
    )
}
