//! A step function with hundreds of thousands of edges, in blocks that each know their own sums.

use std::ops::Range;

use rota_model::{Amount, Run, Timeline};

const BLOCK_EDGES: usize = 128;

/// Turns an amount into its largest fraction of a capacity, as a numerator over one denominator.
#[derive(Clone, Copy)]
pub(crate) struct Share([u64; 3]);

impl Share {
    pub(crate) fn of(capacity: Amount) -> Self {
        // Exact unless the least common multiple is past this.
        const LARGEST: u128 = 1 << 56;
        let parts = capacity.to_array().map(u128::from);
        let common = parts
            .iter()
            .filter(|&&part| part > 0)
            .fold(1, |all, &part| (all * (part / gcd(all, part))).min(LARGEST));
        Self(parts.map(|part| common.checked_div(part).unwrap_or(0) as u64))
    }

    #[inline]
    pub(crate) fn size(self, amount: Amount) -> u64 {
        let [cpu, memory, gpu] = amount.to_array();
        cpu.saturating_mul(self.0[0])
            .max(memory.saturating_mul(self.0[1]))
            .max(gpu.saturating_mul(self.0[2]))
    }

    /// The least by which adding `amount` can raise a size.
    pub(crate) fn least(self, amount: Amount) -> u64 {
        let parts = amount.to_array().into_iter().zip(self.0).filter(|&(_, weight)| weight > 0);
        parts.map(|(part, weight)| part.saturating_mul(weight)).min().unwrap_or(0)
    }

    /// By how much `extra` raises the size of every amount from `low` to `peak`, if that is one figure.
    /// It is when the same resource leads throughout, with `extra` and without.
    fn rise(self, low: Amount, peak: Amount, extra: Amount) -> Option<u64> {
        let weigh = |amount: Amount, at: usize| amount.to_array()[at].saturating_mul(self.0[at]);
        let leads =
            |at, low, peak| (0..3).all(|other| other == at || weigh(peak, other) <= weigh(low, at));
        let leader =
            (0..3).find(|&at| leads(at, low, peak) && leads(at, low + extra, peak + extra));
        leader.filter(|_| self.size(peak + extra) < u64::MAX).map(|at| weigh(extra, at))
    }

    #[inline]
    fn cost(self, run: Run) -> u128 {
        u128::from(self.size(run.amount)) * u128::from(run.end.abs_diff(run.start))
    }
}

pub(crate) fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[derive(Clone)]
pub(crate) struct Profile {
    share: Share,
    /// Together they cover all time.
    blocks: Vec<Block>,
}

#[derive(Clone, Default)]
struct Block {
    span: Range<i64>,
    /// The first is at the block's start.
    edges: Vec<(i64, Amount)>,
    low: Amount,
    peak: Amount,
    /// The integral of the share from the block's start to each edge.
    costs: Vec<u128>,
    /// And to its end.
    total: u128,
}

impl Profile {
    pub(crate) fn new(capacity: Amount, amounts: &Timeline) -> Self {
        let edges = [(i64::MIN, Amount::ZERO)].into_iter().chain(amounts.edges().iter().copied());
        let share = Share::of(capacity);
        Self { share, blocks: Block::split(&edges.collect::<Vec<_>>(), i64::MAX, share) }
    }

    pub(crate) fn set_capacity(&mut self, capacity: Amount) {
        self.share = Share::of(capacity);
        self.blocks.iter_mut().for_each(|block| block.sum_up(self.share));
    }

    /// When the last run ends.
    pub(crate) fn end(&self) -> Option<i64> {
        let last = self.blocks.iter().rfind(|block| !block.peak.is_zero())?;
        last.runs(last.span.clone()).rfind(|run| !run.amount.is_zero()).map(|run| run.end)
    }

    fn overlapping(&self, span: &Range<i64>) -> Range<usize> {
        let first = self.blocks.partition_point(|block| block.span.end <= span.start);
        first
            ..first
                + self.blocks[first..]
                    .iter()
                    .take_while(|block| block.span.start < span.end)
                    .count()
    }

    /// Runs, zeros included, that cover exactly `span`.
    pub(crate) fn runs(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = Run> {
        self.blocks[self.overlapping(&span)].iter().flat_map(move |block| block.runs(span.clone()))
    }

    /// Where the stretch without a change that ends `span` begins, if it is at least `length` long.
    pub(crate) fn steady_from(&self, span: Range<i64>, length: i64) -> Option<i64> {
        let is_early = |start: i64| start <= span.end - length;
        let block = &self.blocks[self.blocks.partition_point(|block| block.span.end < span.end)];
        let last = is_early(block.span.start).then(|| block.runs(span.clone()).next_back())??;
        is_early(last.start).then_some(last.start)
    }

    pub(crate) fn peak(&self, span: Range<i64>) -> Amount {
        let most = |a: Amount, b| a.zip(b, u64::max);
        let blocks = self.blocks[self.overlapping(&span)].iter();
        // The whole blocks go first, so that those at the ends seldom need a look inside.
        let whole = blocks.clone().filter(|block| block.is_within(&span));
        let peak = whole.map(|block| block.peak).fold(Amount::ZERO, most);
        blocks.fold(peak, |peak, block| match block.peak.fits_in(peak) {
            true => peak,
            false => block.runs(span.clone()).map(|run| run.amount).fold(peak, most),
        })
    }

    /// The integral over `span` of the share of the amount with `extra` on top.
    pub(crate) fn cost(&self, span: Range<i64>, extra: Amount) -> u128 {
        let share = self.share;
        let each = |block: &Block| match share.rise(block.low, block.peak, extra) {
            None if !extra.is_zero() => block
                .runs(span.clone())
                .map(|run| share.cost(Run { amount: run.amount + extra, ..run }))
                .sum(),
            rise => {
                block.cost_until(span.end, share) - block.cost_until(span.start, share)
                    + u128::from(rise.unwrap_or(0)) * block.length_in(&span)
            }
        };
        self.blocks[self.overlapping(&span)].iter().map(each).sum()
    }

    /// At most [`Self::cost`], from the blocks' sums alone: their edges are seldom in the CPU's cache.
    pub(crate) fn least_cost(&self, span: Range<i64>) -> u128 {
        let size = |amount| u128::from(self.share.size(amount));
        let each = |block: &Block| {
            if block.is_within(&span) {
                return block.total;
            }
            let inside = block.length_in(&span);
            let outside = block.length_in(&block.span) - inside;
            (size(block.low) * inside).max(block.total.saturating_sub(size(block.peak) * outside))
        };
        self.blocks[self.overlapping(&span)].iter().map(each).sum()
    }

    pub(crate) fn update(&mut self, span: Range<i64>, change: impl Fn(Amount) -> Amount) {
        for at in self.overlapping(&span).rev() {
            let block = &mut self.blocks[at];
            let (first, end) = (block.cut(span.start), block.cut(span.end));
            block.edges[first..end].iter_mut().for_each(|edge| edge.1 = change(edge.1));
            block.edges.dedup_by_key(|edge| edge.1);
            if block.edges.len() > BLOCK_EDGES {
                let parts = Block::split(&block.edges, block.span.end, self.share);
                self.blocks.splice(at..=at, parts);
            } else {
                block.sum_up(self.share);
            }
        }
        // Stretches that have emptied join up, so the past takes no room.
        if change(Amount::UNBOUNDED) != Amount::UNBOUNDED {
            self.blocks.dedup_by(|later, earlier| {
                let both_empty = later.peak.is_zero() && earlier.peak.is_zero();
                earlier.span.end = if both_empty { later.span.end } else { earlier.span.end };
                both_empty
            });
        }
    }
}

impl Block {
    fn split(edges: &[(i64, Amount)], end: i64, share: Share) -> Vec<Self> {
        let chunks = edges.chunks(BLOCK_EDGES * 2 / 3);
        let ends = chunks.clone().skip(1).map(|chunk| chunk[0].0).chain([end]);
        let block = |(chunk, end): (&[(i64, Amount)], i64)| {
            let mut block =
                Self { span: chunk[0].0..end, edges: chunk.to_vec(), ..Self::default() };
            block.sum_up(share);
            block
        };
        chunks.zip(ends).map(block).collect()
    }

    fn sum_up(&mut self, share: Share) {
        let mut costs = std::mem::take(&mut self.costs);
        let (mut low, mut peak, mut total) = (Amount::UNBOUNDED, Amount::ZERO, 0);
        costs.clear();
        for run in self.runs(self.span.clone()) {
            costs.push(total);
            (low, peak) = (low.zip(run.amount, u64::min), peak.zip(run.amount, u64::max));
            total += share.cost(run);
        }
        (self.costs, self.low, self.peak, self.total) = (costs, low, peak, total);
    }

    /// `span` must overlap the block.
    fn length_in(&self, span: &Range<i64>) -> u128 {
        self.span.end.min(span.end).abs_diff(self.span.start.max(span.start)).into()
    }

    fn is_within(&self, span: &Range<i64>) -> bool {
        span.start <= self.span.start && self.span.end <= span.end
    }

    fn cost_until(&self, time: i64, share: Share) -> u128 {
        match time {
            _ if time <= self.span.start => 0,
            _ if time >= self.span.end => self.total,
            _ => {
                let at = self.edges.partition_point(|edge| edge.0 <= time) - 1;
                self.costs[at] + share.cost(Run::new(self.edges[at].0..time, self.edges[at].1))
            }
        }
    }

    fn runs(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = Run> {
        let first = self.edges.partition_point(|edge| edge.0 <= span.start).saturating_sub(1);
        (first..self.edges.partition_point(|edge| edge.0 < span.end)).map(move |at| {
            let end = self.edges.get(at + 1).map_or(self.span.end, |next| next.0);
            Run::new(self.edges[at].0.max(span.start)..end.min(span.end), self.edges[at].1)
        })
    }

    /// The index of the edge at `time`, which is made if the block has that time and no such edge.
    fn cut(&mut self, time: i64) -> usize {
        let at = self.edges.partition_point(|edge| edge.0 < time);
        if at > 0 && time < self.span.end && self.edges.get(at).is_none_or(|edge| edge.0 != time) {
            self.edges.insert(at, (time, self.edges[at - 1].1));
        }
        at
    }
}
