//! Passing ranks on to the library's own port, and answering the library's requests.

use std::cell::{OnceCell, RefCell};
use std::convert::Infallible;

use anyhow::anyhow;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};

use super::library::Library;
use super::upcalls::{self, Request};
use crate::peers::Peers;
use crate::world::World;

/// A rank names itself within this much of what it sends first.
const GREETING_BYTES: usize = 4096;

/// Serves all of a node's ranks that speak PMIx.
pub(crate) struct Pmix<'a, P> {
    world: &'a World<P>,
    /// Set by the first rank, to the library or to why it could not be started.
    library: OnceCell<Result<Library, String>>,
    sender: mpsc::UnboundedSender<Request>,
    requests: RefCell<Option<mpsc::UnboundedReceiver<Request>>>,
}

impl<'a, P: Peers> Pmix<'a, P> {
    pub(crate) fn new(world: &'a World<P>) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        Self { world, library: OnceCell::new(), sender, requests: Some(requests).into() }
    }

    pub(crate) async fn serve(&self, mut stream: TcpStream) {
        let Some((rank, greeting)) = self.read_greeting(&mut stream).await else { return };
        let mut library = match self.connect(rank, &greeting).await {
            Ok(library) => library,
            Err(error) => return self.world.fail(rank, error).await,
        };
        let (mut from_rank, mut to_rank) = stream.split();
        let (mut from_library, mut to_library) = library.split();
        tokio::select! {
            _ = tokio::io::copy(&mut from_rank, &mut to_library) => {}
            _ = tokio::io::copy(&mut from_library, &mut to_rank) => {}
        }
        drop((stream, library));
        if upcalls::take_unfinished(rank) {
            self.world.lose(rank).await;
        }
    }

    /// Reads until the rank has said which it is, and gives its number and all that was read.
    ///
    /// In every version, a rank's first message holds its namespace, a NUL, and then its number.
    async fn read_greeting(&self, stream: &mut TcpStream) -> Option<(u32, Vec<u8>)> {
        let name = format!("{}\0", self.world.address.world);
        let mut greeting = Vec::with_capacity(GREETING_BYTES);
        while greeting.len() < GREETING_BYTES && stream.read_buf(&mut greeting).await.ok()? > 0 {
            let at = greeting.windows(name.len()).position(|part| part == name.as_bytes());
            if let Some(&rank) = at.and_then(|at| greeting[at + name.len()..].first_chunk()) {
                return Some((u32::from_be_bytes(rank), greeting));
            }
        }
        None
    }

    async fn connect(&self, rank: u32, greeting: &[u8]) -> anyhow::Result<TcpStream> {
        let start = || Library::start(self.world, upcalls::install(self.sender.clone()));
        let library = self.library.get_or_init(|| start().map_err(|error| format!("{error:#}")));
        let address = library.as_ref().map_err(|cause| anyhow!("{cause}"))?.address;
        self.world.arrive(rank).await?;
        let mut stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        stream.write_all(greeting).await?;
        Ok(stream)
    }

    /// Answers the library's requests for as long as the server runs.
    ///
    /// Fences take turns, in the order that they came. An abort does not wait for them.
    pub(crate) async fn answer_library(&self) -> Infallible {
        let mut requests = self.requests.take().expect("the library has one listener");
        let turn = Mutex::new(());
        let answer = async |request| match request {
            Request::Abort { rank, code } => self.world.abort(rank, code).await,
            Request::Fence(part, reply) => {
                let _turn = turn.lock().await;
                reply.send(self.world.exchange(part).await.ok().map(|parts| parts.concat()));
            }
        };
        let mut answers = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(request) = requests.recv() => answers.push(answer(request)),
                Some(()) = answers.next() => {}
            }
        }
    }
}
