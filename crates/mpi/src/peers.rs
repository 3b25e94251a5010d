//! What a node's server needs of the other nodes' servers.

use bytes::Bytes;
use rota_model::step::Layout;

/// The way to the rest of the world.
#[expect(async_fn_in_trait, reason = "the server runs on one thread")]
pub trait Peers {
    /// Says that a rank here has begun to use MPI, and learns where all the ranks are.
    async fn join(&self) -> anyhow::Result<Layout>;

    /// Says that every rank here has.
    async fn ready(&self) -> anyhow::Result<()>;

    /// Gives this node's part, and waits for those of all the nodes.
    async fn exchange(&self, part: Bytes) -> anyhow::Result<Vec<Bytes>>;

    /// Has every rank stopped, through the fault of this one.
    async fn abort(&self, rank: u32, code: i32, cause: String);
}
