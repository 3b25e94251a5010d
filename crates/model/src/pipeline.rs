//! Named jobs that wait for each other, and are submitted as one.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::job::{Command, Submission};
use crate::reservation::Stage;
use crate::{Invalid, invalid, limits};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pipeline {
    pub name: String,
    pub jobs: Vec<PipelineJob>,
    /// For every job.
    pub snapshot: Option<Bytes>,
}

/// It is known by its job's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineJob {
    pub job: Submission,
    pub after: Vec<String>,
    pub after_any: Vec<String>,
}

impl PipelineJob {
    pub fn name(&self) -> &str {
        &self.job.spec.name
    }

    /// Each with whether it must succeed.
    pub fn parents(&self) -> impl Iterator<Item = (&str, bool)> {
        let strict = self.after.iter().map(|name| (name.as_str(), true));
        strict.chain(self.after_any.iter().map(|name| (name.as_str(), false)))
    }
}

impl Pipeline {
    /// Checks every job, and groups them so that each waits only for those of earlier groups.
    pub fn levels(&self) -> Result<Vec<Vec<&PipelineJob>>, Invalid> {
        if !(1..=limits::PIPELINE_JOBS).contains(&self.jobs.len()) {
            return Err(invalid!(
                "a pipeline has 1 to {} jobs, each in a [jobs.NAME]",
                limits::PIPELINE_JOBS
            ));
        }
        let by_name: HashMap<_, _> =
            self.jobs.iter().enumerate().map(|(at, it)| (it.name(), at)).collect();
        let mut dependants = vec![Vec::new(); self.jobs.len()];
        for (at, job) in self.jobs.iter().enumerate() {
            let name = job.name();
            job.job.validate().map_err(|cause| invalid!("job {name:?}: {cause}"))?;
            if by_name[name] != at {
                return Err(invalid!("two jobs are named {name:?}; rename one"));
            }
            for (parent, _) in job.parents() {
                let unknown =
                    || invalid!("job {name:?} waits for {parent:?}, and no job has that name");
                dependants[*by_name.get(parent).ok_or_else(unknown)?].push(at);
            }
        }
        let mut waits: Vec<_> = self.jobs.iter().map(|job| job.parents().count()).collect();
        let (mut levels, mut ready) =
            (Vec::new(), Vec::from_iter((0..waits.len()).filter(|&at| waits[at] == 0)));
        while !ready.is_empty() {
            levels.push(ready.iter().map(|&at| &self.jobs[at]).collect());
            let freed = ready.iter().flat_map(|&at| &dependants[at]).copied().filter(|&at| {
                waits[at] -= 1;
                waits[at] == 0
            });
            ready = freed.collect();
        }
        let Some(stuck) = waits.iter().position(|&left| left > 0) else { return Ok(levels) };
        // Every job that still waits has a parent that does, so following them must go round.
        let parent =
            |&at: &usize| self.jobs[at].parents().map(|it| by_name[it.0]).find(|&it| waits[it] > 0);
        let start = std::iter::successors(Some(stuck), parent).nth(waits.len()).unwrap_or(stuck);
        let rest = std::iter::successors(parent(&start), parent).take_while(|&at| at != start);
        let cycle: Vec<_> =
            [start].into_iter().chain(rest).chain([start]).map(|at| self.jobs[at].name()).collect();
        Err(invalid!(
            "the jobs wait in a cycle: {}; remove one of those waits",
            cycle.join(" after ")
        ))
    }

    /// What is run when its reservation or its schedule has something to report.
    pub fn hook(&self) -> Option<Command> {
        self.jobs.iter().find_map(|it| it.job.hook())
    }
}

impl Stage {
    /// Room for jobs that may run side by side, in any order: all their tasks, each as large and as
    /// long as the largest and longest.
    #[doc(hidden)]
    pub fn covering(self, other: Self) -> Self {
        let gang = self.gang.max(other.gang);
        Self {
            container: self.container.zip(other.container, u64::max),
            count: (self.count + other.count).next_multiple_of(gang),
            gang,
            duration: self.duration.max(other.duration),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `b:a,c` is a job `b` that waits for `a` and `c`.
    fn levels(text: &str) -> String {
        let job = |word: &str| {
            let (name, parents) = word.split_once(':').unwrap_or((word, ""));
            let mut job = Submission::default();
            (job.spec.name, job.command.argv) = (name.to_owned(), vec!["true".into()]);
            PipelineJob {
                job,
                after: parents.split_terminator(',').map(str::to_owned).collect(),
                after_any: Vec::new(),
            }
        };
        let pipeline = Pipeline { jobs: text.split(' ').map(job).collect(), ..Pipeline::default() };
        let names =
            |level: &Vec<&PipelineJob>| level.iter().map(|it| it.name()).collect::<String>();
        pipeline
            .levels()
            .map_or_else(|it| it.0, |it| it.iter().map(names).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn jobs_follow_their_parents_and_a_cycle_is_named() {
        assert_eq!(levels("d:b,c b:a c:a,a a e"), "ae bc d");
        assert!(levels("x:b a b:c c:a,d d:b").contains("c after d after b after c"));
        assert!(levels("a:a").contains("a after a;"));
        assert!(levels("a:z").contains("no job has that name"));
        assert!(levels("a a").contains("two jobs"));
    }
}
