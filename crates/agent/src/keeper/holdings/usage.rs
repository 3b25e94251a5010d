//! What one allocation and its steps have used, from readings and from exits. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::live::{StepUse, Use};
use rota_protocol::agent::{AllocationTotals, Exit};
use tokio::time::Instant;

use crate::keeper::children::Reaped;
use crate::keeper::containment::{Reading, StepReading, Totals};

const KIB_PER_MIB: u64 = 1024;
/// The rate of CPU use is taken over at least this long, since `/proc` counts in hundredths.
const RATE_WINDOW: Duration = Duration::from_secs(1);

/// The use of one allocation on this node.
pub(super) struct Usage {
    /// `None` until it has been measured.
    memory_kib: Option<u64>,
    peak_kib: u64,
    cpu_s: f64,
    /// That of the steps that have ended.
    ended_cpu_s: f64,
    /// The start of the present window, and the CPU time then.
    window: (Instant, f64),
    has_full_window: bool,
    cpu_percent: u32,
    /// The steps with commands that have not ended.
    steps: BTreeMap<u32, StepUsage>,
    steps_begun: u32,
}

#[derive(Default)]
struct StepUsage {
    memory_kib: u64,
    /// `None` until it has been measured.
    peak_kib: Option<u64>,
    file_kib: u64,
    cpu_s: f64,
    /// Of the processes that the keeper has reaped: their CPU time, and the most pages that any one
    /// ever had, those of files included. `None` if it has reaped none.
    reaped: Option<(f64, u64)>,
}

impl Usage {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            memory_kib: None,
            peak_kib: 0,
            cpu_s: 0.0,
            ended_cpu_s: 0.0,
            window: (now, 0.0),
            has_full_window: false,
            cpu_percent: 0,
            steps: BTreeMap::new(),
            steps_begun: 0,
        }
    }

    pub(super) fn begin_step(&mut self, step: u32) {
        self.steps.insert(step, StepUsage::default());
        self.steps_begun += 1;
    }

    pub(super) fn is_one_step(&self) -> bool {
        self.steps_begun == 1
    }

    pub(super) fn is_measured(&self) -> bool {
        self.memory_kib.is_some()
    }

    /// The step that held the most memory when it was last measured.
    pub(super) fn largest_of(&self, steps: impl Iterator<Item = u32>) -> Option<u32> {
        steps.max_by_key(|step| self.steps.get(step).map(|usage| usage.memory_kib))
    }

    pub(super) fn record(&mut self, reading: &Reading, now: Instant) {
        self.memory_kib = Some(reading.memory_kib);
        self.peak_kib = self.peak_kib.max(reading.memory_kib);
        // The kernel's count for a whole cgroup has the reaped processes in it already.
        let is_whole = reading.cpu_s.is_some() && self.is_one_step();
        for part in &reading.steps {
            if let Some(step) = self.steps.get_mut(&part.step.step) {
                step.record(part, is_whole);
            }
        }
        self.add_up_cpu(reading.cpu_s);

        let (began, cpu_s_then) = self.window;
        let elapsed = now - began;
        if elapsed >= RATE_WINDOW || !self.has_full_window && !elapsed.is_zero() {
            self.cpu_percent =
                (100.0 * (self.cpu_s - cpu_s_then) / elapsed.as_secs_f64()).round() as u32;
        }
        if elapsed >= RATE_WINDOW {
            self.window = (now, self.cpu_s);
            self.has_full_window = true;
        }
    }

    /// The kernel kills only at the limit, so the allocation has reached it.
    pub(super) fn record_kill_at(&mut self, limit_kib: u64) {
        self.peak_kib = self.peak_kib.max(limit_kib);
    }

    pub(super) fn record_exit(&mut self, step: u32, child: &Reaped) {
        let Some(step) = self.steps.get_mut(&step) else { return };
        let (cpu_s, most_kib) = step.reaped.get_or_insert_default();
        *cpu_s += child.cpu_s;
        *most_kib = child.max_rss_kib.max(*most_kib);
        step.cpu_s = step.cpu_s.max(*cpu_s);
    }

    /// Writes what the step used into its exit, unless it never ran. `keeper_kib` is the most that
    /// the keeper has had, which the kernel counts to each process that it starts.
    pub(super) fn end_step(
        &mut self,
        step: u32,
        totals: &Totals,
        keeper_kib: u64,
        exit: &mut Exit,
    ) {
        let Some(ended) = self.steps.remove(&step) else {
            // It had no command, and held the grant for other steps.
            exit.allocation = (self.steps_begun > 0).then(|| self.whole(totals));
            return;
        };
        let Some((_, resident_kib)) = ended.reaped else { return };
        // The kernel's record of each process catches a peak between two readings.
        let unseen_kib = match ended.peak_kib {
            Some(_) if resident_kib <= keeper_kib => 0,
            _ => resident_kib.saturating_sub(ended.file_kib),
        };
        let unseen_kib = unseen_kib.min(totals.most_kib.unwrap_or(u64::MAX));
        let peak_kib = unseen_kib.max(ended.peak_kib.unwrap_or(0));
        self.peak_kib = self.peak_kib.max(peak_kib);
        self.ended_cpu_s += ended.cpu_s;

        let whole = self.whole(totals);
        if self.is_one_step() {
            exit.max_rss_mib = Some(whole.max_rss_mib);
            exit.cpu_s = Some(whole.cpu_s);
        } else {
            exit.max_rss_mib = Some(mib(peak_kib));
            exit.cpu_s = Some(ended.cpu_s);
            exit.allocation = Some(whole);
        }
    }

    pub(super) fn now(&self) -> Use {
        Use {
            rss_mib: mib(self.memory_kib.filter(|_| !self.steps.is_empty()).unwrap_or(0)),
            max_rss_mib: mib(self.peak_kib),
            cpu_s: self.cpu_s,
            cpu_percent: if self.steps.is_empty() { 0 } else { self.cpu_percent },
            ..Use::default()
        }
    }

    pub(super) fn steps_now(&self) -> Vec<StepUse> {
        let describe = |(&step, usage): (&u32, &StepUsage)| StepUse {
            step,
            rss_mib: mib(usage.memory_kib),
            max_rss_mib: mib(usage.peak_kib.unwrap_or(0)),
            cpu_s: usage.cpu_s,
        };
        self.steps.iter().map(describe).collect()
    }

    fn whole(&mut self, totals: &Totals) -> AllocationTotals {
        self.add_up_cpu(totals.cpu_s);
        AllocationTotals { max_rss_mib: mib(self.peak_kib), cpu_s: self.cpu_s }
    }

    /// It never falls, though `/proc` loses the time of a process that nobody waits for.
    fn add_up_cpu(&mut self, counted_s: Option<f64>) {
        let of_steps = self.steps.values().fold(self.ended_cpu_s, |sum, step| sum + step.cpu_s);
        self.cpu_s = self.cpu_s.max(counted_s.unwrap_or(of_steps));
    }
}

impl StepUsage {
    fn record(&mut self, reading: &StepReading, includes_reaped: bool) {
        self.memory_kib = reading.memory_kib;
        self.peak_kib = self.peak_kib.max(Some(reading.memory_kib));
        self.file_kib = self.file_kib.max(reading.file_kib);
        let reaped_s = self.reaped.filter(|_| !includes_reaped).map_or(0.0, |(cpu_s, _)| cpu_s);
        self.cpu_s = self.cpu_s.max(reaped_s + reading.cpu_s);
    }
}

pub(super) fn mib(kib: u64) -> u64 {
    kib.div_ceil(KIB_PER_MIB)
}

pub(super) fn kib(mib: u64) -> u64 {
    mib.saturating_mul(KIB_PER_MIB)
}
