//! `PMI_process_mapping`, by which ranks learn which of them share a node.

/// A client has no room for a longer value.
const MOST_CHARACTERS: usize = 1000;

/// Consecutive nodes that each have the same number of consecutive ranks.
struct Block {
    first_node: u32,
    nodes: u32,
    ranks_each: usize,
}

/// The layout as blocks, such as `(vector,(0,2,4))` for four ranks on each of two nodes.
///
/// `None` if the layout is too irregular to fit. Ranks then compare their host names.
pub(super) fn process_mapping(node_of_rank: &[u32]) -> Option<String> {
    let mut blocks: Vec<Block> = Vec::new();
    for run in node_of_rank.chunk_by(|one, next| one == next) {
        match blocks.last_mut() {
            Some(last)
                if last.first_node + last.nodes == run[0] && last.ranks_each == run.len() =>
            {
                last.nodes += 1;
            }
            _ => blocks.push(Block { first_node: run[0], nodes: 1, ranks_each: run.len() }),
        }
    }
    // A client goes round the blocks again for as long as it has ranks left.
    let period = blocks.first().map(|first| first.nodes as usize * first.ranks_each)?;
    if node_of_rank[period..].iter().zip(node_of_rank).all(|(later, earlier)| later == earlier) {
        blocks.truncate(1);
    }
    let describe =
        |block: &Block| format!(",({},{},{})", block.first_node, block.nodes, block.ranks_each);
    let text = format!("(vector{})", blocks.iter().map(describe).collect::<String>());
    (text.len() <= MOST_CHARACTERS).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_uneven_and_cyclic_layouts_are_described() {
        assert_eq!(process_mapping(&[0, 0, 1, 1]).unwrap(), "(vector,(0,2,2))");
        assert_eq!(process_mapping(&[0, 0, 1, 2]).unwrap(), "(vector,(0,1,2),(1,2,1))");
        assert_eq!(process_mapping(&[0, 1, 0, 1, 0]).unwrap(), "(vector,(0,2,1))");
        assert_eq!(process_mapping(&[0, 1, 1, 0]).unwrap(), "(vector,(0,1,1),(1,1,2),(0,1,1))");
    }
}
