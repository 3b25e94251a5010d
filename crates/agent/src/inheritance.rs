//! What a process inherits from its parent, and how a daemon gets rid of it.
//!
//! Apart from `own_limits` and [`Ceilings`], nothing here allocates, so it may all run between
//! `fork` and `exec`.

use std::io;
use std::mem::MaybeUninit;

use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use rota_model::job::{ProcessSettings, ResourceLimit};

/// In the order of their numbers.
pub(crate) const LIMIT_NAMES: [&str; 16] = [
    "RLIMIT_CPU",
    "RLIMIT_FSIZE",
    "RLIMIT_DATA",
    "RLIMIT_STACK",
    "RLIMIT_CORE",
    "RLIMIT_RSS",
    "RLIMIT_NPROC",
    "RLIMIT_NOFILE",
    "RLIMIT_MEMLOCK",
    "RLIMIT_AS",
    "RLIMIT_LOCKS",
    "RLIMIT_SIGPENDING",
    "RLIMIT_MSGQUEUE",
    "RLIMIT_NICE",
    "RLIMIT_RTPRIO",
    "RLIMIT_RTTIME",
];

const UNLIMITED: u64 = u64::MAX;

/// The soft limits that Linux gives its first process, where those do not depend on the machine.
const USUAL_SOFT_LIMITS: [(usize, u64); 10] = [
    (libc::RLIMIT_CPU as usize, UNLIMITED),
    (libc::RLIMIT_FSIZE as usize, UNLIMITED),
    (libc::RLIMIT_DATA as usize, UNLIMITED),
    (libc::RLIMIT_STACK as usize, 8 << 20),
    (libc::RLIMIT_CORE as usize, 0),
    (libc::RLIMIT_RSS as usize, UNLIMITED),
    (libc::RLIMIT_NOFILE as usize, 1024),
    (libc::RLIMIT_AS as usize, UNLIMITED),
    (libc::RLIMIT_LOCKS as usize, UNLIMITED),
    (libc::RLIMIT_RTTIME as usize, UNLIMITED),
];

/// What system calls take for the caller's own pid.
const THIS_PROCESS: Pid = Pid::from_raw(0);
const FIRST_OTHER_DESCRIPTOR: i32 = 3;
const LAST_SIGNAL: i32 = 64;
const SIGNAL_SET_BYTES: usize = 8;
/// `ioprio_set`'s number for one process, and its priority that follows the niceness.
const IO_PRIORITY_OF_PROCESS: i32 = 1;
const DEFAULT_IO_PRIORITY: i32 = 0;

/// For a process that is about to become a daemon: leaves its starter's descriptors, signal
/// settings and umask behind.
pub fn detach() -> io::Result<()> {
    close_fds::set_fds_cloexec(FIRST_OTHER_DESCRIPTOR, &[]);
    umask(Mode::from_bits_truncate(ProcessSettings::default().umask));
    // The kernel's `sigaction`, with the default action. libc refuses the signals that it keeps for itself.
    let default_action = [0_u64; 4];
    for signal in 1..=LAST_SIGNAL {
        // SAFETY: the call reads one `sigaction`. It fails only for SIGKILL and SIGSTOP.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &default_action,
                0_usize,
                SIGNAL_SET_BYTES,
            )
        };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// For a daemon that nobody chose to start: also undoes its starter's `ulimit`, `nice`, `ionice` and
/// `taskset`, as far as the account is allowed to. What remains is its [`Ceilings`].
pub fn lift_restrictions() {
    // Any of these may be refused, and then the setting stays as it is.
    for number in 0..LIMIT_NAMES.len() {
        let Ok(ResourceLimit { hard, .. }) = limit(THIS_PROCESS, number) else { continue };
        let usual = USUAL_SOFT_LIMITS.iter().find(|(known, _)| *known == number);
        let soft = usual.map_or(hard, |&(_, soft)| soft);
        if set_limit(number, ResourceLimit { soft, hard: hard.max(soft) }).is_err() {
            _ = set_limit(number, ResourceLimit { soft: soft.min(hard), hard });
        }
    }
    _ = set_niceness(0);
    // SAFETY: this call takes no pointer.
    unsafe { libc::syscall(libc::SYS_ioprio_set, IO_PRIORITY_OF_PROCESS, 0, DEFAULT_IO_PRIORITY) };
    let mut every_cpu = CpuSet::new();
    for cpu in 0..CpuSet::count() {
        _ = every_cpu.set(cpu);
    }
    _ = sched_setaffinity(THIS_PROCESS, &every_cpu);
}

/// The restrictions that a process without privileges cannot undo, and passes to all that it starts.
pub struct Ceilings {
    niceness: i32,
    hard_limits: Vec<u64>,
}

impl Ceilings {
    /// Those of a process of the same account.
    pub fn of(pid: u32) -> io::Result<Self> {
        let process = Pid::from_raw(pid as i32);
        let hard_limits = (0..LIMIT_NAMES.len()).map(|number| Ok(limit(process, number)?.hard));
        let hard_limits = hard_limits.collect::<io::Result<_>>()?;
        Ok(Self { niceness: niceness(process).max(0), hard_limits })
    }

    /// Whether these allow something that the others do not.
    pub fn allow_more_than(&self, other: &Self) -> bool {
        let mut limits = self.hard_limits.iter().zip(&other.hard_limits);
        self.niceness < other.niceness || limits.any(|(own, other)| own > other)
    }
}

/// In the order of their numbers.
pub(crate) fn own_limits() -> Result<Vec<ResourceLimit>, Errno> {
    (0..LIMIT_NAMES.len()).map(|number| limit(THIS_PROCESS, number)).collect()
}

fn limit(process: Pid, number: usize) -> Result<ResourceLimit, Errno> {
    let mut limit = MaybeUninit::<libc::rlimit64>::uninit();
    // SAFETY: the call writes one `rlimit64`, which is read only if it succeeds.
    let limit = unsafe {
        let unchanged = std::ptr::null();
        Errno::result(libc::prlimit64(
            process.as_raw(),
            number as _,
            unchanged,
            limit.as_mut_ptr(),
        ))?;
        limit.assume_init()
    };
    Ok(ResourceLimit { soft: limit.rlim_cur, hard: limit.rlim_max })
}

pub(crate) fn set_limit(number: usize, limit: ResourceLimit) -> Result<(), Errno> {
    let limit = libc::rlimit64 { rlim_cur: limit.soft, rlim_max: limit.hard };
    // SAFETY: the call reads one `rlimit64`.
    Errno::result(unsafe { libc::setrlimit64(number as _, &limit) }).map(drop)
}

pub(crate) fn own_niceness() -> i32 {
    niceness(THIS_PROCESS)
}

/// A process that is gone reads as -1.
fn niceness(process: Pid) -> i32 {
    // SAFETY: this call takes no pointer.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, process.as_raw() as libc::id_t) }
}

pub(crate) fn set_niceness(niceness: i32) -> Result<(), Errno> {
    // SAFETY: this call takes no pointer.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) }).map(drop)
}
