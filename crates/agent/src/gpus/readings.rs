//! How busy and how full the GPUs are.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::Duration;

use rota_model::live::GpuUse;
use tokio::process::Command;

use super::devices::Gpu;

/// `nvidia-smi` can hang with its driver. The manager waits a little longer than this for a node.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// What `nvidia-smi` showed at one moment.
#[derive(Default)]
pub(crate) struct Readings {
    /// By UUID. MIG instances have no row.
    cards: HashMap<String, GpuUse>,
    /// The GPU memory of each process, if the driver tells.
    memory_mib_by_pid: Option<HashMap<i32, u64>>,
}

impl Readings {
    pub(crate) async fn take() -> Self {
        let (cards, processes) = tokio::join!(
            query("--query-gpu=uuid,utilization.gpu,memory.used,memory.total"),
            query("--query-compute-apps=pid,used_gpu_memory"),
        );
        Self::parse(&cards.unwrap_or_default(), processes.as_deref())
    }

    /// A figure that a device does not give is written `[N/A]`.
    fn parse(cards: &str, processes: Option<&str>) -> Self {
        let mut readings = Self::default();
        for row in cards.lines() {
            let [uuid, percent, used, total] = cells(row)[..] else { continue };
            let card = GpuUse {
                percent: percent.parse().ok(),
                memory_mib: used.parse().ok(),
                total_memory_mib: total.parse().ok(),
                ..GpuUse::default()
            };
            readings.cards.insert(uuid.to_owned(), card);
        }
        let Some(processes) = processes else { return readings };
        let by_pid = readings.memory_mib_by_pid.insert(HashMap::new());
        for row in processes.lines() {
            if let [pid, used] = cells(row)[..]
                && let (Ok(pid), Ok(used)) = (pid.parse(), used.parse::<u64>())
            {
                *by_pid.entry(pid).or_default() += used;
            }
        }
        readings
    }

    pub(crate) fn of(&self, gpu: &Gpu) -> GpuUse {
        let figures = self.cards.get(&gpu.id).cloned().unwrap_or_default();
        GpuUse { id: gpu.id.clone(), model: gpu.model.clone(), ..figures }
    }

    /// What these processes hold on all GPUs together.
    pub(crate) fn memory_mib_of(&self, pids: &[i32]) -> Option<u64> {
        let by_pid = self.memory_mib_by_pid.as_ref()?;
        Some(pids.iter().filter_map(|pid| by_pid.get(pid)).sum())
    }
}

fn cells(row: &str) -> Vec<&str> {
    row.split(',').map(str::trim).collect()
}

async fn query(fields: &str) -> Option<String> {
    let mut command = Command::new("nvidia-smi");
    command.args([fields, "--format=csv,noheader,nounits"]).stdin(Stdio::null()).kill_on_drop(true);
    let answer = tokio::time::timeout(ANSWER_TIME, command.output()).await.ok()?.ok()?;
    answer.status.success().then(|| String::from_utf8_lossy(&answer.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_is_not_given_is_unknown_and_not_zero() {
        let readings =
            Readings::parse("GPU-a, [N/A], 87, 40960\n", Some("7, 10\n7, 5\n8, [N/A]\n"));
        let card = readings.of(&Gpu { id: "GPU-a".into(), ..Gpu::default() });
        assert_eq!((card.percent, card.memory_mib), (None, Some(87)));
        assert_eq!(readings.memory_mib_of(&[7, 8, 9]), Some(15));
        assert_eq!(Readings::parse("", None).memory_mib_of(&[7]), None);
    }
}
