//! Named jobs that wait for each other, and are submitted as one.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::job::{Command, Need, Submission};
use crate::{Invalid, invalid, limits};

/// Jobs that are submitted together, and wait for each other by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pipeline {
    pub name: String,
    pub jobs: Vec<PipelineJob>,
    /// A folder in a copy of which every job runs; see [`Submission::snapshot`].
    pub snapshot: Option<Bytes>,
}

/// One job of a pipeline, with the names of its parents: the jobs that it waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineJob {
    pub job: Submission,
    /// Jobs that must succeed first.
    pub after: Vec<String>,
    /// Jobs that must end first, in any way.
    pub after_any: Vec<String>,
    /// Jobs that must fail first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_fail: Vec<String>,
    /// Jobs whose task of the same index must succeed before each of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_each: Vec<String>,
}

impl PipelineJob {
    pub fn name(&self) -> &str {
        &self.job.spec.name
    }

    /// The name of each parent, and what it must do.
    pub fn parents(&self) -> impl Iterator<Item = (&str, Need)> {
        let lists = [
            (&self.after, Need::Succeeds),
            (&self.after_any, Need::Ends),
            (&self.after_fail, Need::Fails),
            (&self.after_each, Need::EachTask),
        ];
        lists.into_iter().flat_map(|(names, need)| names.iter().map(move |name| (&**name, need)))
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
        let graph = Graph::of(&self.jobs)?;
        // For each job, how many of its parents are not in a level yet.
        let mut waits: Vec<_> = graph.parents.iter().map(Vec::len).collect();
        let mut level: Vec<_> = (0..waits.len()).filter(|&job| waits[job] == 0).collect();
        let mut levels = Vec::new();
        while !level.is_empty() {
            levels.push(level.iter().map(|&job| &self.jobs[job]).collect());
            let mut next_level = Vec::new();
            for &child in level.iter().flat_map(|&job| &graph.children[job]) {
                waits[child] -= 1;
                if waits[child] == 0 {
                    next_level.push(child);
                }
            }
            level = next_level;
        }
        let Some(cycle) = graph.find_cycle(&waits) else { return Ok(levels) };
        let names: Vec<_> = cycle.iter().map(|&job| self.jobs[job].name()).collect();
        Err(invalid!(
            "the jobs wait in a cycle: {}; remove one of those waits",
            names.join(" after ")
        ))
    }

    /// What is run when its reservation or its schedule has something to report.
    pub fn hook(&self) -> Option<Command> {
        self.jobs.iter().find_map(|entry| entry.job.hook())
    }
}

/// Which of a pipeline's jobs wait for which. A job is its index in the pipeline.
struct Graph {
    parents: Vec<Vec<usize>>,
    children: Vec<Vec<usize>>,
}

impl Graph {
    /// Checks each job, and the names that it waits for.
    fn of(jobs: &[PipelineJob]) -> Result<Self, Invalid> {
        let by_name: HashMap<_, _> = jobs.iter().map(PipelineJob::name).zip(0..).collect();
        let mut parents = vec![Vec::new(); jobs.len()];
        let mut children = vec![Vec::new(); jobs.len()];
        for (index, entry) in jobs.iter().enumerate() {
            let name = entry.name();
            entry.job.validate().map_err(|cause| invalid!("job {name:?}: {cause}"))?;
            if by_name[name] != index {
                return Err(invalid!("two jobs are named {name:?}; rename one"));
            }
            for (parent_name, _) in entry.parents() {
                let Some(&parent) = by_name.get(parent_name) else {
                    return Err(invalid!(
                        "job {name:?} waits for {parent_name:?}, and no job has that name"
                    ));
                };
                parents[index].push(parent);
                children[parent].push(index);
            }
        }
        Ok(Self { parents, children })
    }

    /// A cycle among the jobs that still have `waits`, with its first job repeated at its end.
    fn find_cycle(&self, waits: &[usize]) -> Option<Vec<usize>> {
        let waiting_parent =
            |job: usize| self.parents[job].iter().copied().find(|&parent| waits[parent] > 0);
        // Every job that still waits has a parent that does. So after as many steps from child to
        // parent as there are jobs, the walk must be going round a cycle.
        let mut start = waits.iter().position(|&left| left > 0)?;
        for _ in 0..waits.len() {
            start = waiting_parent(start)?;
        }
        let mut cycle = vec![start];
        let mut job = start;
        loop {
            job = waiting_parent(job)?;
            cycle.push(job);
            if job == start {
                return Some(cycle);
            }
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
            job.spec.name = name.to_owned();
            job.command.argv = vec!["true".into()];
            PipelineJob {
                job,
                after: parents.split_terminator(',').map(str::to_owned).collect(),
                ..PipelineJob::default()
            }
        };
        let pipeline = Pipeline { jobs: text.split(' ').map(job).collect(), ..Pipeline::default() };
        let names = |level: &Vec<&PipelineJob>| level.iter().map(|job| job.name()).collect();
        match pipeline.levels() {
            Ok(levels) => levels.iter().map(names).collect::<Vec<String>>().join(" "),
            Err(Invalid(message)) => message,
        }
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
