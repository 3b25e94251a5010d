//! A step function with hundreds of thousands of edges, in blocks that each know their own sums.

use std::ops::Range;

use rota_model::{Amount, Run, Timeline};

use crate::share::Scale;

/// A block with more edges than this is split.
const MOST_EDGES: usize = 128;
/// A new block has room to grow.
const NEW_BLOCK_EDGES: usize = MOST_EDGES * 2 / 3;

/// An amount over time, like a [`Timeline`], which answers for long spans without visiting each edge.
///
/// The *cost* of a span is the integral over it of the amount's share of the capacity.
#[derive(Clone)]
pub(crate) struct Profile {
    scale: Scale,
    /// In order. Together they cover all time.
    blocks: Vec<Block>,
}

#[derive(Clone, Default)]
struct Block {
    span: Range<i64>,
    /// The first is at the block's start.
    edges: Vec<Edge>,
    /// The least of each resource at any instant.
    low: Amount,
    /// The most of each resource at any instant.
    peak: Amount,
    /// The cost from the block's start to each edge.
    costs: Vec<u128>,
    /// The cost of the whole block.
    total_cost: u128,
}

/// An instant, and the amount from then on.
#[derive(Clone, Copy)]
struct Edge {
    time: i64,
    amount: Amount,
}

impl Profile {
    pub(crate) fn new(capacity: Amount, amounts: &Timeline) -> Self {
        let mut edges = vec![Edge { time: i64::MIN, amount: Amount::ZERO }];
        edges.extend(amounts.edges().iter().map(|&(time, amount)| Edge { time, amount }));
        let scale = Scale::of(capacity);
        Self { scale, blocks: Block::split(&edges, i64::MAX, scale) }
    }

    pub(crate) fn set_capacity(&mut self, capacity: Amount) {
        self.scale = Scale::of(capacity);
        for block in &mut self.blocks {
            block.sum_up(self.scale);
        }
    }

    /// When the last run that is not zero ends.
    pub(crate) fn end(&self) -> Option<i64> {
        let last = self.blocks.iter().rfind(|block| !block.peak.is_zero())?;
        last.runs(last.span.clone()).rfind(|run| !run.amount.is_zero()).map(|run| run.end)
    }

    /// Runs, zeros included, that cover exactly `span`.
    pub(crate) fn runs(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = Run> {
        self.blocks_in(&span).iter().flat_map(move |block| block.runs(span.clone()))
    }

    /// Where the last run of `span` begins, if it is at least `length` long.
    pub(crate) fn steady_from(&self, span: Range<i64>, length: i64) -> Option<i64> {
        let latest_start = span.end - length;
        let block = &self.blocks[self.blocks.partition_point(|block| block.span.end < span.end)];
        if block.span.start > latest_start {
            return None;
        }
        let last = block.runs(span).next_back()?;
        (last.start <= latest_start).then_some(last.start)
    }

    /// The most of each resource at any instant of `span`.
    pub(crate) fn peak(&self, span: Range<i64>) -> Amount {
        let blocks = self.blocks_in(&span);
        let mut peak = Amount::ZERO;
        // The whole blocks go first, so that those at the ends seldom need a look inside.
        for block in blocks.iter().filter(|block| block.is_within(&span)) {
            peak = peak.zip(block.peak, u64::max);
        }
        for block in blocks {
            if block.peak.fits_in(peak) {
                continue;
            }
            for run in block.runs(span.clone()) {
                peak = peak.zip(run.amount, u64::max);
            }
        }
        peak
    }

    /// The cost of `span` if `extra` were added throughout.
    pub(crate) fn cost(&self, span: Range<i64>, extra: Amount) -> u128 {
        self.blocks_in(&span).iter().map(|block| block.cost(&span, extra, self.scale)).sum()
    }

    /// A lower bound on the cost of `span`, from the blocks' sums alone. Their edges are seldom in
    /// the CPU's cache.
    pub(crate) fn least_cost(&self, span: Range<i64>) -> u128 {
        self.blocks_in(&span).iter().map(|block| block.least_cost(&span, self.scale)).sum()
    }

    pub(crate) fn add(&mut self, run: Run) {
        self.update(run.span(), |held| held + run.amount);
    }

    /// Takes back a run that was added.
    pub(crate) fn subtract(&mut self, run: Run) {
        self.update(run.span(), |held| {
            assert!(run.amount.fits_in(held), "{} is taken from {held}", run.amount);
            held - run.amount
        });
        // Blocks that have emptied join up, so that the past takes no memory.
        self.blocks.dedup_by(|later, earlier| {
            let both_empty = later.peak.is_zero() && earlier.peak.is_zero();
            if both_empty {
                earlier.span.end = later.span.end;
            }
            both_empty
        });
    }

    fn update(&mut self, span: Range<i64>, change: impl Fn(Amount) -> Amount) {
        // From the back, so that a split does not move the blocks that are still to come.
        for index in self.indexes_in(&span).rev() {
            let block = &mut self.blocks[index];
            let first = block.cut(span.start);
            let end = block.cut(span.end);
            for edge in &mut block.edges[first..end] {
                edge.amount = change(edge.amount);
            }
            block.edges.dedup_by_key(|edge| edge.amount);
            if block.edges.len() > MOST_EDGES {
                let parts = Block::split(&block.edges, block.span.end, self.scale);
                self.blocks.splice(index..=index, parts);
            } else {
                block.sum_up(self.scale);
            }
        }
    }

    fn blocks_in(&self, span: &Range<i64>) -> &[Block] {
        &self.blocks[self.indexes_in(span)]
    }

    /// The indexes of the blocks that overlap `span`.
    fn indexes_in(&self, span: &Range<i64>) -> Range<usize> {
        let first = self.blocks.partition_point(|block| block.span.end <= span.start);
        let overlapping =
            self.blocks[first..].iter().take_while(|block| block.span.start < span.end);
        first..first + overlapping.count()
    }

    /// Panics unless the blocks cover all time, and each block's sums agree with its edges.
    pub(crate) fn check_invariants(&self) {
        let mut covered_until = i64::MIN;
        for block in &self.blocks {
            assert_eq!(block.span.start, covered_until, "blocks leave a gap or overlap");
            assert_eq!(block.edges[0].time, block.span.start, "a block begins without an edge");
            assert!(block.edges.is_sorted_by(|edge, next| edge.time < next.time));
            let mut afresh = block.clone();
            afresh.sum_up(self.scale);
            assert_eq!(block.low, afresh.low);
            assert_eq!(block.peak, afresh.peak);
            assert_eq!(block.costs, afresh.costs);
            assert_eq!(block.total_cost, afresh.total_cost);
            covered_until = block.span.end;
        }
        assert_eq!(covered_until, i64::MAX, "the last block ends");
    }
}

impl Block {
    /// Blocks that hold `edges`, the last of which lasts until `end`.
    fn split(edges: &[Edge], end: i64, scale: Scale) -> Vec<Self> {
        let mut blocks = Vec::new();
        let mut chunks = edges.chunks(NEW_BLOCK_EDGES).peekable();
        while let Some(chunk) = chunks.next() {
            let end = chunks.peek().map_or(end, |next| next[0].time);
            let mut block =
                Self { span: chunk[0].time..end, edges: chunk.to_vec(), ..Self::default() };
            block.sum_up(scale);
            blocks.push(block);
        }
        blocks
    }

    /// Works out the block's sums from its edges.
    fn sum_up(&mut self, scale: Scale) {
        self.costs.clear();
        self.low = Amount::UNBOUNDED;
        self.peak = Amount::ZERO;
        self.total_cost = 0;
        for index in 0..self.edges.len() {
            let run = self.run(index);
            self.costs.push(self.total_cost);
            self.low = self.low.zip(run.amount, u64::min);
            self.peak = self.peak.zip(run.amount, u64::max);
            self.total_cost += scale.cost(run);
        }
    }

    /// The length of the part of `span` that is in the block. There must be such a part.
    fn overlap(&self, span: &Range<i64>) -> u128 {
        self.span.end.min(span.end).abs_diff(self.span.start.max(span.start)).into()
    }

    fn is_within(&self, span: &Range<i64>) -> bool {
        span.start <= self.span.start && self.span.end <= span.end
    }

    fn cost(&self, span: &Range<i64>, extra: Amount, scale: Scale) -> u128 {
        let rise =
            if extra.is_zero() { Some(0) } else { scale.uniform_rise(self.low, self.peak, extra) };
        let Some(rise) = rise else {
            let raised = |run: Run| Run::new(run.span(), run.amount + extra);
            return self.runs(span.clone()).map(|run| scale.cost(raised(run))).sum();
        };
        let without_extra = self.cost_until(span.end, scale) - self.cost_until(span.start, scale);
        without_extra + u128::from(rise) * self.overlap(span)
    }

    fn least_cost(&self, span: &Range<i64>, scale: Scale) -> u128 {
        if self.is_within(span) {
            return self.total_cost;
        }
        let inside = self.overlap(span);
        let outside = self.overlap(&self.span) - inside;
        let if_low_inside = u128::from(scale.share(self.low)) * inside;
        let most_outside = u128::from(scale.share(self.peak)) * outside;
        if_low_inside.max(self.total_cost.saturating_sub(most_outside))
    }

    /// The cost from the block's start to `time`.
    fn cost_until(&self, time: i64, scale: Scale) -> u128 {
        if time <= self.span.start {
            return 0;
        }
        if time >= self.span.end {
            return self.total_cost;
        }
        let index = self.edges.partition_point(|edge| edge.time <= time) - 1;
        let edge = self.edges[index];
        self.costs[index] + scale.cost(Run::new(edge.time..time, edge.amount))
    }

    /// The run that begins at an edge.
    #[inline]
    fn run(&self, index: usize) -> Run {
        let edge = self.edges[index];
        let end = self.edges.get(index + 1).map_or(self.span.end, |next| next.time);
        Run::new(edge.time..end, edge.amount)
    }

    fn runs(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = Run> {
        let first = self.edges.partition_point(|edge| edge.time <= span.start).saturating_sub(1);
        let end = self.edges.partition_point(|edge| edge.time < span.end);
        (first..end).map(move |index| {
            let run = self.run(index);
            Run::new(run.start.max(span.start)..run.end.min(span.end), run.amount)
        })
    }

    /// The index of the first edge from `time` on. If `time` is inside a run, it gets an edge.
    fn cut(&mut self, time: i64) -> usize {
        let index = self.edges.partition_point(|edge| edge.time < time);
        let is_inside = self.span.start < time && time < self.span.end;
        let has_edge = self.edges.get(index).is_some_and(|edge| edge.time == time);
        if is_inside && !has_edge {
            self.edges.insert(index, Edge { time, amount: self.edges[index - 1].amount });
        }
        index
    }
}
