//! A workload, read from any of the formats that Rota knows.

mod sls;
mod swf;
mod tables;

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use rota_model::ask::Shape;
use rota_model::node::NodeSpec;
use rota_model::{Amount, Invalid, Name, invalid, text};
use serde::de::DeserializeOwned;

use crate::table::Table;
pub use tables::EXPORT_HEADER;

const UNPACKED_BYTES: u64 = 2 << 30;
const LARGEST_PART: u64 = 1 << 40;
const WEEK: i64 = 7 * 24 * 60 * 60 * 1000;

#[derive(Clone, Default)]
pub struct Trace {
    pub(crate) jobs: Vec<Job>,
    /// The machine that the file describes, if it does.
    pub(crate) nodes: Vec<NodeSpec>,
    /// Rows that are no job that can be replayed, by why.
    pub skipped: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Job {
    pub(crate) name: Name,
    pub(crate) user: Name,
    pub(crate) pool: Option<Name>,
    /// In milliseconds, as are the `runs`.
    pub(crate) submit: i64,
    pub(crate) shape: Shape,
    /// How long each task really takes. The scheduler never sees this.
    pub(crate) runs: Vec<i64>,
    pub(crate) prefer: Vec<Name>,
    /// Its size is a count of processors, which may lie on any nodes.
    pub(crate) spans_nodes: bool,
}

impl Trace {
    /// Knows the format by the content.
    pub fn read(file: &[u8]) -> Result<Self, Invalid> {
        let text = unpack(file)?;
        let mut trace = if text.trim_start().starts_with(['{', '[']) {
            sls::read(&text)?
        } else if let Some(table) = Table::with_any(&text, &["gpu_milli"]) {
            tables::alibaba(&table)?
        } else if let Some(table) = Table::with_any(&text, &["jobid", "jobidraw"]) {
            tables::sacct(&table)?
        } else if let Some(table) = Table::with_any(&text, &["submitted_at"]) {
            tables::export(&table)?
        } else {
            swf::read(&text)?
        };
        let is_absurd = |job: &mut Job| {
            job.shape.resources.amount.to_array().iter().any(|&part| part > LARGEST_PART)
        };
        for _ in 0..trace.jobs.extract_if(.., is_absurd).count() {
            trace.skip("a size beyond any machine");
        }
        if trace.jobs.is_empty() {
            return Err(invalid!(
                "it holds no job that can be replayed ({} rows were skipped)",
                trace.skipped.values().sum::<u64>()
            ));
        }
        trace.jobs.sort_by_key(|job| job.submit);
        Ok(trace)
    }

    fn skip(&mut self, why: &'static str) {
        *self.skipped.entry(why).or_default() += 1;
    }

    pub fn set_nodes(&mut self, nodes: Vec<NodeSpec>) {
        self.nodes = nodes;
    }

    /// Says whether the file named no machine, so that one was made up: a flat one, as large as its
    /// largest job and large enough to keep up on average with a third to spare.
    pub fn ensure_nodes(&mut self) -> Option<Amount> {
        if !self.nodes.is_empty() {
            return None;
        }
        let ends = self.jobs.iter().map(|job| job.submit + job.runs.iter().max().unwrap_or(&0));
        let length = (ends.max()? - self.jobs[0].submit).max(1) as f64;
        let size = Amount::from_array(std::array::from_fn(|part| {
            let sizes = self
                .jobs
                .iter()
                .map(|job| (job.shape.resources.amount.to_array()[part], &job.runs));
            let work: f64 = sizes
                .clone()
                .map(|(size, runs)| size as f64 * runs.iter().sum::<i64>() as f64)
                .sum();
            sizes
                .map(|(size, _)| size)
                .fold((1.5 * work / length) as u64, u64::max)
                .min(LARGEST_PART << 10)
                .next_multiple_of(1000)
        }));
        self.nodes = vec![flat_node(size)];
        Some(size)
    }

    /// Jobs arrive `factor` times as often.
    pub fn speed_up(&mut self, factor: f64) {
        let origin = self.jobs[0].submit;
        self.jobs
            .iter_mut()
            .for_each(|job| job.submit = origin + ((job.submit - origin) as f64 / factor) as i64);
    }

    /// Keeps the `number`th of `parts` equal parts, from 1.
    pub fn keep_part(&mut self, number: usize, parts: usize) {
        let count = self.jobs.len();
        self.jobs = self.jobs[(count * (number - 1)).div_ceil(parts).min(count - 1)
            ..(count * number).div_ceil(parts)]
            .to_vec();
    }

    /// Plays it `times` over, end to end.
    pub fn repeat(&mut self, times: u32) {
        let length = self.jobs[self.jobs.len() - 1].submit - self.jobs[0].submit + 1;
        let copy = |turn: u32| {
            self.jobs.iter().map(move |job| Job {
                submit: job.submit + i64::from(turn) * length,
                ..job.clone()
            })
        };
        self.jobs = (0..times).flat_map(copy).collect();
    }

    /// Puts each user's weeks in a random order of their own.
    pub fn reshuffle(&mut self, seed: u64) {
        let (mut rng, origin) = (fastrand::Rng::with_seed(seed), self.jobs[0].submit);
        let weeks = (self.jobs[self.jobs.len() - 1].submit - origin) / WEEK + 1;
        let mut orders = HashMap::new();
        for job in &mut self.jobs {
            let order = orders.entry(job.user.clone()).or_insert_with(|| {
                let mut order: Vec<_> = (0..weeks).collect();
                rng.shuffle(&mut order);
                order
            });
            let offset = job.submit - origin;
            job.submit = origin + order[(offset / WEEK) as usize] * WEEK + offset % WEEK;
        }
        self.jobs.sort_by_key(|job| job.submit);
    }
}

fn flat_node(size: Amount) -> NodeSpec {
    NodeSpec { name: "machine".into(), resources: size.into(), ..NodeSpec::default() }
}

pub(crate) fn unpack(file: &[u8]) -> Result<String, Invalid> {
    if !file.starts_with(&[0x1f, 0x8b]) {
        return Ok(text::decode(file));
    }
    let mut content = Vec::new();
    match flate2::read::MultiGzDecoder::new(file).take(UNPACKED_BYTES).read_to_end(&mut content) {
        Ok(size) if size as u64 == UNPACKED_BYTES => {
            Err(invalid!("it unpacks to over 2 GiB; split it"))
        }
        Ok(_) => Ok(text::decode(&content)),
        Err(error) => Err(invalid!("it is a damaged gzip file: {error}")),
    }
}

/// Objects one after another, or an array of them.
pub(crate) fn json_values<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Invalid> {
    let values = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    };
    values.map_err(|error| invalid!("{error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWF: &str = "; MaxProcs: 8\n1 0 5 100 4 -1 -1 4 60 -1 1 7 1 -1 -1 -1 -1 -1\n2 9 0 -1 2 -1 -1 2 60 -1 0 7 1 -1 -1 -1 -1 -1\n";
    const SACCT: &str = "JobID|User|Submit|Elapsed|Timelimit|NCPUS|ReqMem\n\
        7|ann|2026-01-05T09:00:00|1-00:00:05|UNLIMITED|4|2Gc\n7.batch||2026-01-05T09:00:00|00:01:00||4|\n";
    const PODS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n\
        a,2000,512,1,460,T4|A10,10,40,20\n";
    const SLS: &str = r#"{"job.start.ms": 5, "job.tasks": [{"container.start.ms": 6, "container.end.ms": 9, "count": 2}]}"#;
    const EXPORT: &str = "job,user,pool,submitted_at,run_s,time_limit_s,cpus,memory_mib,gpus\n\
        3,ann,lab,2026-01-05T09:00:00Z,1.5,,1,0,0\n3,ann,lab,2026-01-05T09:00:00Z,2,,1,0,0\n";

    fn jobs(file: impl AsRef<[u8]>) -> Vec<Job> {
        Trace::read(file.as_ref()).unwrap().jobs
    }

    #[test]
    fn each_format_gives_its_sizes_and_times() {
        let read = |file| {
            jobs(file)
                .iter()
                .map(|it| (it.shape.resources.amount.to_array(), it.runs.clone()))
                .collect::<Vec<_>>()
        };
        assert_eq!(read(SWF), [([4000, 0, 0], vec![60_000])]);
        assert_eq!(read(SACCT), [([4000, 8192, 0], vec![86_405_000])]);
        assert_eq!(read(PODS), [([2000, 512, 460], vec![20_000])]);
        assert_eq!(read(SLS), [([1000, 1024, 0], vec![3, 3])]);
        assert_eq!(read(EXPORT), [([1000, 0, 0], vec![1500, 2000])]);
    }

    #[test]
    fn a_file_saved_another_way_reads_the_same() {
        for file in [SWF, SACCT, PODS, SLS, EXPORT] {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            std::io::Write::write_all(&mut gzip, file.as_bytes()).unwrap();
            assert_eq!(jobs(gzip.finish().unwrap()), jobs(file));
            assert_eq!(jobs(format!("\u{feff}\r\n{}", file.replace('\n', "\r\n\r\n"))), jobs(file));
        }
        let resaved =
            format!("Pods of March\n{}", PODS.replace(',', ";").replace("cpu_milli", "CPU_Milli"));
        assert_eq!(jobs(resaved), jobs(PODS));
    }

    #[test]
    fn a_bad_row_names_its_line() {
        for (file, line) in [
            (format!("{SWF}3 x\n"), "line 4"),
            (format!("{PODS}\nb,many,1,0,0,,1,2,1\n"), "line 4"),
        ] {
            let error = Trace::read(file.as_bytes()).err().unwrap().0;
            assert!(error.starts_with(line), "{error}");
        }
    }
}
