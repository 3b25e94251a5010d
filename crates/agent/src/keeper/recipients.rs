//! Which of a step's processes a warning is meant for.
//!
//! A warning such as SIGUSR1 kills any process that has no handler for it. The script that waits for
//! a program, the `tee` after it and the workers below it would all die while that program saves
//! its state. So a warning goes to the processes that have asked for it.

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::processes::{Process, ProcessTable};

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh"];

/// Chooses among the processes of the step that `main` began.
///
/// 1. A process that handles the signal gets it.
/// 2. A shell runs its trap only once its foreground command has ended. So if nothing in that
///    command handles the signal, the command gets it too.
/// 3. If no process handles it, the whole process group gets it.
pub(super) fn of_warning(processes: &[Process], main: Pid, signal: Signal) -> Vec<Pid> {
    let table = ProcessTable::of(processes.iter().cloned());
    let mut chosen = Vec::new();
    for process in processes.iter().filter(|process| handles(process, signal)) {
        if !is_shell(process) {
            chosen.push(process.pid);
            continue;
        }
        let command = foreground_command(&table, process);
        if !command.iter().any(|part| handles(part, signal)) {
            chosen.push(process.pid);
            chosen.extend(command.iter().map(|part| part.pid));
        } else if !may_only_trap_exit(process) {
            chosen.push(process.pid);
        }
    }
    if chosen.is_empty() {
        let group = processes.iter().filter(|process| process.group == main);
        chosen.extend(group.map(|process| process.pid));
    }
    chosen
}

/// A program may also block a signal, to read it from a descriptor. A shell blocks them only for a
/// moment, as it forks.
fn handles(process: &Process, signal: Signal) -> bool {
    process.caught.contains(signal) || process.blocked.contains(signal) && !is_shell(process)
}

/// A script that is run by its `#!` line has its own name, so the program tells.
fn is_shell(process: &Process) -> bool {
    let program = || std::fs::read_link(format!("/proc/{}/exe", process.pid)).ok();
    SHELLS.contains(&process.name.as_str())
        || program().is_some_and(|path| SHELLS.iter().any(|shell| path.ends_with(shell)))
}

/// With a trap on EXIT, bash catches every fatal signal, runs that trap and dies. Nobody traps
/// SIGVTALRM on purpose, so that one gives it away.
fn may_only_trap_exit(shell: &Process) -> bool {
    shell.caught.contains(Signal::SIGVTALRM)
}

/// POSIX has a script's background commands ignore SIGINT and SIGQUIT, which tells them apart.
fn foreground_command<'a>(table: &'a ProcessTable, shell: &Process) -> Vec<&'a Process> {
    let is_in_foreground = |child: &&Process| {
        !child.ignored.contains(Signal::SIGINT) && !child.ignored.contains(Signal::SIGQUIT)
    };
    table.trees(table.children(shell.pid).filter(is_in_foreground).map(|child| child.pid))
}

#[cfg(test)]
mod tests {
    use Signal::{SIGINT, SIGQUIT, SIGUSR1, SIGVTALRM};

    use super::*;
    use crate::keeper::processes::{RunState, SignalMask};

    /// Above any real pid, so that nothing is read from `/proc`.
    const FIRST_PID: i32 = 1 << 23;

    /// Each line is a process: as many spaces as it is deep, its name, and what is special about it.
    fn recipients(tree: &str) -> String {
        let main = Pid::from_raw(FIRST_PID);
        let mut ancestors = vec![Pid::from_raw(1)];
        let mut processes = Vec::new();
        for (line, number) in tree.lines().zip(FIRST_PID..) {
            let pid = Pid::from_raw(number);
            let words: Vec<_> = line.split_whitespace().collect();
            let mask =
                |word, signals| SignalMask::of(if words.contains(&word) { signals } else { &[] });
            ancestors.truncate(1 + line.len() - line.trim_start().len());
            processes.push(Process {
                pid,
                parent: ancestors[ancestors.len() - 1],
                group: if words.contains(&"setsid") { pid } else { main },
                name: words[0].to_owned(),
                state: RunState::Sleeping,
                started: 0,
                resident_pages: 0,
                faults: 0,
                cpu_ticks: 0,
                caught: match words.contains(&"traps-exit") {
                    true => SignalMask::of(&[SIGUSR1, SIGVTALRM]),
                    false => mask("handles", &[SIGUSR1]),
                },
                blocked: mask("blocks", &[SIGUSR1]),
                ignored: mask("&", &[SIGINT, SIGQUIT]),
            });
            ancestors.push(pid);
        }
        let chosen = of_warning(&processes, main, SIGUSR1);
        let name = |pid: &Pid| processes[(pid.as_raw() - FIRST_PID) as usize].name.as_str();
        chosen.iter().map(name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_handler_gets_the_warning_and_what_surrounds_it_does_not() {
        assert_eq!(recipients("bash\n python handles\n  worker\n tee"), "python");
        assert_eq!(recipients("bash\n timeout setsid\n  solver blocks setsid"), "solver");
        assert_eq!(recipients("bash traps-exit\n python handles"), "python");
    }

    #[test]
    fn a_trap_gets_to_run() {
        assert_eq!(recipients("bash handles\n solver &"), "bash");
        assert_eq!(recipients("bash traps-exit\n python handles &"), "bash python");
        assert_eq!(recipients("sh handles\n monitor &\n solver\n  worker"), "sh solver worker");
        assert_eq!(recipients("bash handles\n python handles\n tee"), "bash python");
    }

    #[test]
    fn with_no_handler_the_process_group_gets_it() {
        assert_eq!(recipients("sh blocks\n solver\n daemon setsid"), "sh solver");
    }
}
