//! The types of the PMIx standard's binary interface, as far as a server needs them.

use std::ffi::{CString, c_char, c_int, c_void};

pub(super) type Status = c_int;
pub(super) const SUCCESS: Status = 0;
pub(super) const ERROR: Status = -1;
pub(super) const NOT_SUPPORTED: Status = -47;
/// It is done already, so no callback follows.
pub(super) const OPERATION_SUCCEEDED: Status = -157;

/// Stands for every rank of a namespace.
pub(super) const ALL_RANKS: u32 = u32::MAX - 1;

const NAMESPACE_BYTES: usize = 256;
const KEY_BYTES: usize = 512;

/// `pmix_proc_t`.
#[repr(C)]
pub(super) struct Process {
    pub(super) namespace: [u8; NAMESPACE_BYTES],
    pub(super) rank: u32,
}

impl Process {
    pub(super) fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: padded(namespace), rank }
    }
}

/// `pmix_info_t`: a key and a typed value.
#[repr(C)]
pub(super) struct Info {
    key: [u8; KEY_BYTES],
    flags: u32,
    value: TypedValue,
}

/// `pmix_value_t`.
#[repr(C)]
struct TypedValue {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    short: u16,
    number: u32,
    pointer: *const c_void,
    /// The standard's largest member has three words.
    _room: [usize; 3],
}

/// `pmix_data_array_t`.
#[repr(C)]
struct Array {
    kind: u16,
    length: usize,
    items: *const Info,
}

/// The standard's numbers for the types that are used here.
mod kind {
    pub(super) const BOOL: u16 = 1;
    pub(super) const STRING: u16 = 3;
    pub(super) const UINT16: u16 = 13;
    pub(super) const UINT32: u16 = 14;
    pub(super) const INFO: u16 = 24;
    pub(super) const DATA_ARRAY: u16 = 39;
    pub(super) const RANK: u16 = 40;
}

/// What a key can be given.
pub(super) enum Value {
    Flag(bool),
    Short(u16),
    Number(u32),
    Rank(u32),
    Text(String),
    List(Vec<Info>),
}

impl Info {
    /// What the value points to is never freed. The library may keep it, and a server describes one
    /// world in its life.
    pub(super) fn new(key: &str, value: Value) -> Self {
        let (kind, data) = match value {
            Value::Flag(flag) => (kind::BOOL, Data { flag }),
            Value::Short(short) => (kind::UINT16, Data { short }),
            Value::Number(number) => (kind::UINT32, Data { number }),
            Value::Rank(number) => (kind::RANK, Data { number }),
            Value::Text(text) => {
                let pointer = CString::new(text).unwrap_or_default().into_raw().cast();
                (kind::STRING, Data { pointer })
            }
            Value::List(items) => {
                let array =
                    Array { kind: kind::INFO, length: items.len(), items: items.leak().as_ptr() };
                (kind::DATA_ARRAY, Data { pointer: Box::into_raw(Box::new(array)).cast() })
            }
        };
        Self { key: padded(key), flags: 0, value: TypedValue { kind, data } }
    }
}

/// The text, cut short if need be so that a NUL follows it.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    let length = text.len().min(N - 1);
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

/// `pmix_op_cbfunc_t`.
pub(super) type Done = Option<unsafe extern "C" fn(Status, *mut c_void)>;
/// `pmix_release_cbfunc_t`.
pub(super) type Release = Option<unsafe extern "C" fn(*mut c_void)>;
/// `pmix_modex_cbfunc_t`: the outcome, the data and its length, and how to free that.
pub(super) type Fenced =
    Option<unsafe extern "C" fn(Status, *const c_char, usize, *mut c_void, Release, *mut c_void)>;

/// `pmix_server_module_t`: what the library may ask of its host.
#[repr(C)]
pub(super) struct Upcalls {
    pub(super) connected:
        unsafe extern "C" fn(*const Process, *mut c_void, Done, *mut c_void) -> Status,
    pub(super) finalized:
        unsafe extern "C" fn(*const Process, *mut c_void, Done, *mut c_void) -> Status,
    pub(super) abort: AbortUpcall,
    pub(super) fence: FenceUpcall,
    /// Nulls for all else. Each version has more, and reads as many as it knows.
    pub(super) others: [usize; 124],
}

type AbortUpcall = unsafe extern "C" fn(
    *const Process,
    *mut c_void,
    c_int,
    *const c_char,
    *const Process,
    usize,
    Done,
    *mut c_void,
) -> Status;

type FenceUpcall = unsafe extern "C" fn(
    *const Process,
    usize,
    *const Info,
    usize,
    *const u8,
    usize,
    Fenced,
    *mut c_void,
) -> Status;

pub(super) type ServerInit = unsafe extern "C" fn(*const Upcalls, *const Info, usize) -> Status;
pub(super) type RegisterNamespace =
    unsafe extern "C" fn(*const u8, c_int, *const Info, usize, Done, *mut c_void) -> Status;
pub(super) type RegisterClient = unsafe extern "C" fn(
    *const Process,
    libc::uid_t,
    libc::gid_t,
    *mut c_void,
    Done,
    *mut c_void,
) -> Status;
pub(super) type SetupFork = unsafe extern "C" fn(*const Process, *mut *mut *mut c_char) -> Status;
