//! How a gang's ranks are spread over nodes.

use rota_model::ask::Gang;

/// A lone grant, seen as a gang.
pub(crate) const GANG_OF_ONE: Gang = Gang { size: 1, per_node: None };

/// How many of a gang's `left` ranks go on a node that has room for `copies` of them.
pub fn ranks_on_node(copies: u64, left: u64, gang: Gang) -> u64 {
    let Some(per_node) = gang.per_node else { return copies.min(left) };
    let exactly = left.min(per_node.into());
    if copies < exactly { 0 } else { exactly }
}

/// Whether a whole gang fits on some nodes, given how many ranks each has room for.
pub fn gang_fits(gang: Gang, copies_by_node: impl Iterator<Item = u64>) -> bool {
    let mut left = u64::from(gang.size);
    for copies in copies_by_node {
        left -= ranks_on_node(copies, left, gang);
        if left == 0 {
            return true;
        }
    }
    false
}
