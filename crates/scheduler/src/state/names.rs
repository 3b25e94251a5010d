//! Numbers for the names that users give, which are taken back once nothing uses them.

use std::hash::Hash;

use foldhash::HashMap;

/// A sweep is not worth its while for fewer new names than this.
const FEWEST_SWEPT: usize = 1024;
/// A sweep visits every use of a name. It waits for one new name for each this many visits, which
/// bounds what it adds to the cost of a name.
const VISITS_PER_NEW_NAME: usize = 16;

/// Gives each different key a small number. Numbers that a sweep has freed are used again.
pub(crate) struct Numbering<K> {
    numbers: HashMap<K, usize>,
    freed: Vec<usize>,
    /// How many keys there must be before the next sweep.
    sweep_at: usize,
}

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), freed: Vec::new(), sweep_at: FEWEST_SWEPT }
    }
}

impl<K: Clone + Eq + Hash> Numbering<K> {
    pub(crate) fn get(&self, key: &K) -> Option<usize> {
        self.numbers.get(key).copied()
    }

    /// Numbers a key that has no number.
    pub(crate) fn add(&mut self, key: &K) -> usize {
        let number = self.freed.pop().unwrap_or(self.numbers.len());
        self.numbers.insert(key.clone(), number);
        number
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = usize> {
        self.numbers.values().copied()
    }

    pub(crate) fn is_due_for_sweep(&self) -> bool {
        self.numbers.len() >= self.sweep_at
    }

    /// Frees every number that is not among those `in_use`, which may repeat.
    pub(crate) fn sweep(&mut self, in_use: impl Iterator<Item = usize>) {
        let mut is_used = vec![false; self.numbers.len() + self.freed.len()];
        let mut visits = 0;
        for number in in_use {
            is_used[number] = true;
            visits += 1;
        }
        self.numbers.retain(|_, number| is_used[*number]);
        self.freed = (0..is_used.len()).rev().filter(|&number| !is_used[number]).collect();
        self.sweep_at = 2 * self.numbers.len() + FEWEST_SWEPT + visits / VISITS_PER_NEW_NAME;
    }
}
