//! The keys by which the scheduler's tables refer to each other.

slotmap::new_key_type! {
    /// Names an open session. Once the session is closed, calls that give this key do nothing.
    pub struct SessionKey;
    /// Names a grant until it is released.
    pub struct GrantKey;
    /// Names a demand until its session is closed.
    pub(crate) struct DemandKey;
    /// Names a class for as long as any demand is in it.
    pub(crate) struct ClassKey;
    /// Names a shape for as long as any demand has it.
    pub(crate) struct ShapeKey;
}

impl GrantKey {
    /// A key that sorts before every grant's.
    pub(crate) fn lowest() -> Self {
        slotmap::KeyData::from_ffi(0).into()
    }

    /// The key as a number. No two grants of one scheduler have the same.
    pub fn number(self) -> u64 {
        slotmap::Key::data(&self).as_ffi()
    }
}

/// Names a node. Keys count from 0, and a node keeps its key until it is forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeKey(pub u32);

impl NodeKey {
    /// The node's position in a list that has one item for each node.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The position of a pool in the list of pools.
pub(crate) type PoolId = usize;

/// The position of a user in the list of users.
pub(crate) type UserId = usize;

/// The position of an account, which is one user in one pool, in the list of accounts.
pub(crate) type AccountId = usize;

/// The number of a name that an ask may prefer or exclude. It need not be a node's or a rack's yet.
pub(crate) type PlaceId = u32;

/// The position of a rack in the list of racks.
pub(crate) type RackId = u32;

/// The number of a named resource, such as a licence or a type of slot.
pub type CounterId = u32;

/// The number of a set of labels that some shape requires.
pub(crate) type RequirementId = usize;
