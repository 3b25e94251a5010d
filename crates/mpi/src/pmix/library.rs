//! Loading OpenPMIx, and telling it of the world.

use std::ffi::{CStr, CString, c_char, c_void};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;

use super::ffi::{self, Info, Process, Status, Upcalls, Value};
use crate::peers::Peers;
use crate::variables::{PMIX_SERVER_NAME, pmix_host};
use crate::world::World;

/// Names the library's file, where that is not the system's.
const LIBRARY_VARIABLE: &str = "ROTA_PMIX_LIBRARY";
const SYSTEM_LIBRARY: &CStr = c"libpmix.so.2";
/// Libraries before version 4.1 do not set this, and cannot talk to ranks that expect it.
const SERVER_VARIABLE: &str = "PMIX_SERVER_URI41=";

/// The library's server, once it knows the world. It runs until the process ends.
pub(super) struct Library {
    /// Where it listens.
    pub(super) address: SocketAddr,
    /// For its own files, and those of the ranks.
    _folder: TempDir,
}

impl Library {
    pub(super) fn start(
        world: &World<impl Peers>,
        upcalls: &'static Upcalls,
    ) -> anyhow::Result<Self> {
        let functions = Functions::load().with_context(|| {
            let node = &world.address.node;
            format!(
                "it needs PMIx; install OpenPMIx 4.1 or later on node {node} (Debian's libpmix2), or start the program with mpirun"
            )
        })?;
        let folder = tempfile::Builder::new().prefix("rota-mpi.").tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let path = folder.path().to_string_lossy();
        let name = &world.address.world;

        let settings = describe_server(world, &path).leak();
        // SAFETY: the table and the settings live for ever.
        let status = unsafe { (functions.init)(upcalls, settings.as_ptr(), settings.len()) };
        check(status, "start")?;

        let facts = describe_world(world, &path).leak();
        let namespace = Process::new(name, ffi::ALL_RANKS).namespace;
        let local_count = world.local_ranks.len() as i32;
        // SAFETY: the facts live for ever. With no callback, the call returns when it is done.
        let status = unsafe {
            let register = functions.register_namespace;
            register(namespace.as_ptr(), local_count, facts.as_ptr(), facts.len(), None, null_mut())
        };
        check(status, "take the world's layout")?;

        for &rank in &world.local_ranks {
            let process = Process::new(name, rank);
            // SAFETY: with no callback, the call returns when it is done with the process.
            let status = unsafe {
                let register = functions.register_client;
                register(&process, libc::geteuid(), libc::getegid(), null_mut(), None, null_mut())
            };
            check(status, "take a rank")?;
        }
        let address = functions.own_address(&Process::new(name, world.local_ranks[0]))?;
        Ok(Self { address, _folder: folder })
    }
}

fn check(status: Status, act: &str) -> anyhow::Result<()> {
    let is_success = matches!(status, ffi::SUCCESS | ffi::OPERATION_SUCCEEDED);
    ensure!(is_success, "OpenPMIx could not {act}: error {status}");
    Ok(())
}

/// The library's functions that are used here.
struct Functions {
    init: ffi::ServerInit,
    register_namespace: ffi::RegisterNamespace,
    register_client: ffi::RegisterClient,
    setup_fork: ffi::SetupFork,
}

impl Functions {
    fn load() -> anyhow::Result<Self> {
        let named = std::env::var_os(LIBRARY_VARIABLE).map(|path| CString::new(path.into_vec()));
        let named = named.transpose()?;
        let file = named.as_deref().unwrap_or(SYSTEM_LIBRARY);
        // SAFETY: the name ends with a NUL. The library's plugins need its symbols, hence GLOBAL.
        let handle = unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        if handle.is_null() {
            // SAFETY: after a failure this gives a text that ends with a NUL.
            bail!("{}", unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy());
        }
        // SAFETY: the PMIx standard gives these functions these types, and the library stays loaded.
        unsafe {
            Ok(Self {
                init: find(handle, c"PMIx_server_init")?,
                register_namespace: find(handle, c"PMIx_server_register_nspace")?,
                register_client: find(handle, c"PMIx_server_register_client")?,
                setup_fork: find(handle, c"PMIx_server_setup_fork")?,
            })
        }
    }

    /// Reads the library's port from the variables that it would give a rank.
    fn own_address(&self, rank: &Process) -> anyhow::Result<SocketAddr> {
        let mut list: *mut *mut c_char = null_mut();
        // SAFETY: the call makes a list of texts that ends with a null, and points `list` at it.
        check(unsafe { (self.setup_fork)(rank, &mut list) }, "give a rank's variables")?;
        // SAFETY: this reads no further than the null.
        let entry = |at| (!list.is_null()).then(|| unsafe { *list.add(at) });
        let entries = (0..).map_while(|at| entry(at).filter(|text| !text.is_null()));
        // SAFETY: each text ends with a NUL, and is never freed.
        let mut variables = entries.map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        let server = variables.find(|variable| variable.starts_with(SERVER_VARIABLE));
        let server = server.context("the node's OpenPMIx is too old; install 4.1 or later")?;
        let address = server.rsplit("//").next().and_then(|address| address.parse().ok());
        address.with_context(|| format!("OpenPMIx gave {server}, which is no TCP address"))
    }
}

/// # Safety
/// `F` must be the type of a pointer to that function.
unsafe fn find<F>(library: *mut c_void, name: &CStr) -> anyhow::Result<F> {
    // SAFETY: the library is open, and the name ends with a NUL.
    let function = unsafe { libc::dlsym(library, name.as_ptr()) };
    ensure!(!function.is_null(), "the library has no {name:?}");
    // SAFETY: the caller has promised this type.
    Ok(unsafe { std::mem::transmute_copy(&function) })
}

fn text(key: &str, value: impl Into<String>) -> Info {
    Info::new(key, Value::Text(value.into()))
}

fn number(key: &str, value: usize) -> Info {
    Info::new(key, Value::Number(value as u32))
}

fn describe_server(world: &World<impl Peers>, folder: &str) -> Vec<Info> {
    vec![
        text("pmix.srv.nspace", PMIX_SERVER_NAME),
        Info::new("pmix.srv.rank", Value::Rank(0)),
        text("pmix.hname", pmix_host(&world.address.node)),
        text("pmix.srvr.tmpdir", folder),
        text("pmix.sys.tmpdir", folder),
    ]
}

/// The standard's keys for a job of one application.
fn describe_world(world: &World<impl Peers>, folder: &str) -> Vec<Info> {
    let list = |ranks: &Vec<u32>| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let hosts: Vec<_> = world.layout.nodes.iter().map(|node| pmix_host(node)).collect();
    let ranks_by_node: Vec<_> = world.layout.ranks_by_node().iter().map(list).collect();
    let size = world.size() as usize;
    let mut facts = vec![
        text("pmix.jobid", &world.address.world),
        number("pmix.univ.size", size),
        number("pmix.job.size", size),
        number("pmix.max.size", size),
        number("pmix.job.napps", 1),
        number("pmix.appnum", 0),
        number("pmix.local.size", world.local_ranks.len()),
        number("pmix.node.size", world.local_ranks.len()),
        text("pmix.lpeers", &ranks_by_node[world.node]),
        Info::new("pmix.lldr", Value::Rank(world.local_ranks[0])),
        text("pmix.nmap", hosts.join(",")),
        text("pmix.pmap", ranks_by_node.join(";")),
        text("pmix.tmpdir", folder),
        text("pmix.nsdir", folder),
        Info::new("pmix.tdir.rmclean", Value::Flag(true)),
    ];
    let places = world.layout.node_of_rank.iter().zip(world.layout.local_ranks());
    for ((&node, local_rank), rank) in places.zip(0..) {
        let own = vec![
            Info::new("pmix.rank", Value::Rank(rank)),
            Info::new("pmix.grank", Value::Rank(rank)),
            Info::new("pmix.apprank", Value::Rank(rank)),
            number("pmix.appnum", 0),
            Info::new("pmix.lrank", Value::Short(local_rank as u16)),
            Info::new("pmix.nrank", Value::Short(local_rank as u16)),
            number("pmix.nodeid", node as usize),
            text("pmix.hname", &hosts[node as usize]),
        ];
        facts.push(Info::new("pmix.pdata", Value::List(own)));
    }
    facts
}
