//! How Slurm's commands name jobs, the members of arrays, and steps.

use rota_client::{Client, Code, Error, JobView};
use rota_model::{Invalid, JobId, TaskIndex, TaskSet, invalid};
use rota_protocol::calls::ListJobs;

/// `12`, `12_3`, `12_[1-5]`, or any of those with a step, as in `12.0` and `12.batch`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SlurmId {
    /// Until it is [resolved](Self::resolve), this may be the id of an array's member.
    pub(crate) job: JobId,
    /// `None` is all of them.
    pub(crate) tasks: Option<TaskSet>,
    pub(crate) step: Option<StepId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum StepId {
    /// The script.
    Batch,
    Number(u32),
}

impl SlurmId {
    /// Reads words that are each a list of ids, with commas or spaces between them.
    pub(crate) fn read_all(words: &[impl AsRef<str>]) -> Result<Vec<Self>, Invalid> {
        let mut ids = Vec::new();
        for word in words {
            let mut is_in_brackets = false;
            let is_separator = |letter: char| {
                is_in_brackets = letter == '[' || (is_in_brackets && letter != ']');
                !is_in_brackets && (letter == ',' || letter.is_whitespace())
            };
            for text in word.as_ref().split(is_separator).filter(|text| !text.is_empty()) {
                ids.push(Self::read(text)?);
            }
        }
        Ok(ids)
    }

    pub(crate) fn read(text: &str) -> Result<Self, Invalid> {
        let no_id = || invalid!("{text:?} is no job id; write 12, 12_3, 12_[1-5] or 12.0");
        let (id, step) = match text.split_once('.') {
            None => (text, None),
            Some((id, "batch")) => (id, Some(StepId::Batch)),
            Some((id, step)) => (id, Some(StepId::Number(step.parse().map_err(|_| no_id())?))),
        };
        let (job, tasks) = match id.split_once('_') {
            None => (id, None),
            Some((job, "*")) => (job, None),
            Some((job, indexes)) => {
                let indexes = indexes.trim_start_matches('[').trim_end_matches(']');
                let without_limit = indexes.split('%').next().unwrap_or(indexes);
                (job, Some(without_limit.parse().map_err(|_| no_id())?))
            }
        };
        Ok(Self { job: job.parse().map_err(|_| no_id())?, tasks, step })
    }

    /// Finds its job, and turns a member's own id into the array's and an index.
    pub(crate) async fn resolve(&mut self, client: &mut Client) -> Result<Option<JobView>, Error> {
        match client.job(self.job).await {
            Err(failure) if failure.code == Code::NotFound && self.tasks.is_none() => {}
            Err(failure) if failure.code == Code::NotFound => return Ok(None),
            found => return found.map(Some),
        }
        let query = ListJobs { before: Some(self.job), limit: 1, ..ListJobs::default() };
        let Some(array) = client.call(query).await?.pop() else { return Ok(None) };
        let position = u32::try_from(self.job.0 - array.id.0 - 1).ok();
        let indexes = indexes_of(&array).filter(|_| array.has_task_ids);
        let Some(index) = indexes.zip(position).and_then(|(set, at)| set.index_at(at)) else {
            return Ok(None);
        };
        self.job = array.id;
        self.tasks = TaskSet::of([index].into_iter());
        Ok(Some(array))
    }

    /// The same, for a command that can do nothing without the job.
    pub(crate) async fn find(&mut self, client: &mut Client) -> anyhow::Result<JobView> {
        let job = self.resolve(client).await?;
        job.ok_or_else(|| anyhow::anyhow!("Invalid job id specified: there is no job {}", self.job))
    }

    pub(crate) fn includes(&self, index: TaskIndex) -> bool {
        self.tasks.as_ref().is_none_or(|tasks| tasks.position_of(index).is_some())
    }
}

/// The indexes of a job's tasks, if it is an array.
pub(crate) fn indexes_of(job: &JobView) -> Option<TaskSet> {
    job.array.as_ref()?.parse().ok()
}

/// The own id of an array's member. Those ids follow the array's, in the order of the indexes.
pub(crate) fn member_id(array: JobId, indexes: &TaskSet, index: TaskIndex) -> JobId {
    JobId(array.0 + 1 + u64::from(indexes.count_below(index)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_squeue_prints_can_be_given_to_scancel() {
        let describe = |id: SlurmId| {
            format!("{} {:?} {:?}", id.job, id.tasks.map(|tasks| tasks.to_string()), id.step)
        };
        let ids = SlurmId::read_all(&["7,21_[1-5,9%2] 3_4.batch", "8_*,9.1"]).unwrap();
        assert_eq!(
            ids.into_iter().map(describe).collect::<Vec<_>>(),
            [
                "7 None None",
                "21 Some(\"1-5,9\") None",
                "3 Some(\"4\") Some(Batch)",
                "8 None None",
                "9 None Some(Number(1))"
            ]
        );
        for text in ["", "x", "1_", "1.x", "1_[5-1]", "-1"] {
            assert!(SlurmId::read(text).is_err(), "{text}");
        }
    }
}
