//! Keeping a cgroup's processes from opening some devices.
//!
//! Version 2 has no file for this. The kernel runs a small BPF program on each `open` of a device,
//! which answers 1 to allow it and 0 to refuse it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::{major, minor};

/// From `linux/bpf.h`.
const BPF_PROG_LOAD: u32 = 5;
const BPF_PROG_ATTACH: u32 = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
/// The filters of the cgroups above, such as systemd's, still apply.
const BPF_F_ALLOW_MULTI: u32 = 2;
const BPF_DEVCG_DEV_CHAR: i32 = 2;

/// The operations that the program uses.
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SET: u8 = 0xb7;
const SKIP_IF_NOT_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

/// Registers. The request is three words: the kind of device in the low half of the first, and then
/// the major and the minor number.
const ANSWER: u8 = 0;
const REQUEST: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

/// `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    operation: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

impl Instruction {
    fn new(operation: u8, register: u8, offset: i16, constant: i32) -> Self {
        Self::with_source(operation, register, 0, offset, constant)
    }

    fn with_source(operation: u8, register: u8, source: u8, offset: i16, constant: i32) -> Self {
        let is_little = cfg!(target_endian = "little");
        let registers = if is_little { source << 4 | register } else { register << 4 | source };
        Self { operation, registers, offset, constant }
    }
}

/// The first fields of `union bpf_attr`, for each of the two commands.
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

#[repr(C)]
struct Attach {
    cgroup: u32,
    program: u32,
    kind: u32,
    flags: u32,
}

/// Whether this process may filter devices at all. Root in a container often may not.
pub(super) fn is_allowed() -> bool {
    nix::unistd::geteuid().is_root() && load(&program(&[])).is_ok()
}

/// Refuses the cgroup these devices, by whatever path they are opened. A file that is not there
/// is passed over.
pub(super) fn forbid(cgroup: &Path, files: &[PathBuf]) -> io::Result<()> {
    let found = files.iter().filter_map(|file| file.metadata().ok());
    let devices: Vec<u64> =
        found.filter(|file| file.file_type().is_char_device()).map(|file| file.rdev()).collect();
    if devices.is_empty() {
        return Ok(());
    }
    let program = load(&program(&devices))?;
    let cgroup = File::open(cgroup)?;
    let attach = Attach {
        cgroup: cgroup.as_raw_fd() as u32,
        program: program.as_raw_fd() as u32,
        kind: BPF_CGROUP_DEVICE,
        flags: BPF_F_ALLOW_MULTI,
    };
    // SAFETY: these attributes hold no pointer.
    unsafe { bpf(BPF_PROG_ATTACH, &attach) }.map(drop)
}

fn program(forbidden: &[u64]) -> Vec<Instruction> {
    let answer = |value| [Instruction::new(SET, ANSWER, 0, value), Instruction::new(EXIT, 0, 0, 0)];
    let mut program = Vec::new();
    for (register, offset) in [(KIND, 0), (MAJOR, 4), (MINOR, 8)] {
        program.push(Instruction::with_source(LOAD_WORD, register, REQUEST, offset, 0));
    }
    program.push(Instruction::new(AND, KIND, 0, 0xffff));
    for &device in forbidden {
        // Each test skips the tests after it, and the refusal.
        program.push(Instruction::new(SKIP_IF_NOT_EQUAL, KIND, 4, BPF_DEVCG_DEV_CHAR));
        program.push(Instruction::new(SKIP_IF_NOT_EQUAL, MAJOR, 3, major(device) as i32));
        program.push(Instruction::new(SKIP_IF_NOT_EQUAL, MINOR, 2, minor(device) as i32));
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}

fn load(program: &[Instruction]) -> io::Result<OwnedFd> {
    let load = Load {
        kind: BPF_PROG_TYPE_CGROUP_DEVICE,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
    };
    // SAFETY: both pointers outlive the call, which gives a new descriptor that nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load)?)) }
}

/// # Safety
/// `attributes` must be those of `command`, and any pointers in them must be valid.
unsafe fn bpf<T>(command: u32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads that many bytes, and takes the fields after them for zeros.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attributes as *const T, size_of::<T>()) };
    Ok(Errno::result(result)? as i32)
}
