//! What only the cluster's own nodes can settle: alternatives among features, the hosts that join
//! those of `--nodelist`, and the size of a whole node. All are settled once, at submission.

use std::cmp::Reverse;
use std::collections::HashSet;

use rota_client::{NodeState, NodeView};
use rota_model::job::JobSpec;
use rota_model::node::NAME_LABEL;
use rota_model::{Amount, Invalid, Name, invalid, limits};

use super::constraint::{Constraint, Labels};
use crate::cluster::has_labels;
use crate::host_files::{hosts_in_file, hosts_or_file};
use crate::options::Options;

/// The nodes that a job may use, and those that it must.
pub(super) struct Candidates<'a> {
    /// Those that take work come first, and among them the least busy. `None` if no cluster has
    /// been asked, as under `rota submit`.
    nodes: Option<Vec<&'a NodeView>>,
    required: Vec<Name>,
}

impl<'a> Candidates<'a> {
    /// Applies `--exclude`, `--constraint` and `--nodelist` to the nodes of the job's partition.
    pub(super) fn read(
        options: &Options,
        partition: Option<&'a [NodeView]>,
        spec: &mut JobSpec,
    ) -> Result<Self, Invalid> {
        let excluded = options.read("exclude", hosts_or_file)?.unwrap_or_default();
        spec.exclude = excluded.into_iter().map(Name::from).collect();
        let mut nodes = partition.map(|nodes| nodes.iter().collect::<Vec<_>>());
        if let Some(nodes) = &mut nodes {
            drop_named(nodes, &spec.exclude);
            nodes.sort_by_key(|node| (node.state != NodeState::Up, node.used.cpus));
        }
        let mut candidates = Self { nodes, required: listed_hosts(options)? };
        if let Some(constraint) = options.read("constraint", Constraint::read)? {
            candidates.constrain(&constraint, spec)?;
        }
        Ok(candidates)
    }

    /// How many hosts are named, or counted by a feature.
    pub(super) fn required_count(&self) -> u32 {
        self.required.len() as u32
    }

    /// The most that one of them has of each resource.
    pub(super) fn largest(&self, spec: &JobSpec) -> Option<Amount> {
        let required: HashSet<&Name> = self.required.iter().collect();
        let mut nodes = self.suitable(spec);
        nodes.retain(|node| required.is_empty() || required.contains(&node.name));
        let sizes = nodes.iter().map(|node| node.total.amount());
        sizes.reduce(|most, size| most.zip(size, u64::max))
    }

    /// Keeps a job of `node_count` nodes to the hosts that it must use, and as many others as it needs.
    pub(super) fn place(&mut self, node_count: u32, spec: &mut JobSpec) -> Result<(), Invalid> {
        if self.required.is_empty() {
            return Ok(());
        }
        self.check_required(spec)?;
        let missing = (node_count as usize).saturating_sub(self.required.len());
        if missing > 0 {
            self.known("a --nodelist with fewer hosts than --nodes")?;
            let mut others = self.fitting(spec);
            drop_named(&mut others, &self.required);
            self.required.extend(others.iter().take(missing).map(|node| node.name.clone()));
        }
        self.keep_to(self.required.clone(), spec);
        Ok(())
    }

    /// What `node_count` of the largest nodes that the job fits on each have.
    pub(super) fn whole_node(&self, node_count: u32, spec: &JobSpec) -> Result<Amount, Invalid> {
        self.known("--exclusive, or --mem=0,")?;
        let mut nodes = self.fitting(spec);
        nodes.sort_by_key(|node| {
            (node.state != NodeState::Up, Reverse(node.total.amount().to_array()))
        });
        let sizes: Vec<_> =
            nodes.iter().take(node_count as usize).map(|node| node.total.amount()).collect();
        if sizes.iter().any(|size| size.cpu_milli != sizes[0].cpu_milli) {
            eprintln!(
                "rota: the nodes differ in size, so the job takes on each what the smallest has"
            );
        }
        Ok(sizes.into_iter().reduce(|least, size| least.zip(size, u64::min)).unwrap_or_default())
    }

    fn constrain(&mut self, constraint: &Constraint, spec: &mut JobSpec) -> Result<(), Invalid> {
        match &constraint.alternatives[..] {
            [only] => spec.shape.require.extend(only.clone()),
            alternatives => self.choose_among(alternatives, constraint.is_matching, spec)?,
        }
        for (alternatives, count) in &constraint.counted {
            self.known("a --constraint with counts")?;
            let mut nodes = self.suitable(spec);
            nodes.retain(|node| meets_any(node, alternatives));
            drop_named(&mut nodes, &self.required);
            let Some(chosen) = nodes.get(..*count as usize) else {
                return Err(invalid!(
                    "--constraint counts {count} nodes of a kind that has {}",
                    nodes.len()
                ));
            };
            self.required.extend(chosen.iter().map(|node| node.name.clone()));
        }
        Ok(())
    }

    /// With `is_matching` it takes the alternative that most nodes meet, and otherwise any of them.
    fn choose_among(
        &mut self,
        alternatives: &[Labels],
        is_matching: bool,
        spec: &mut JobSpec,
    ) -> Result<(), Invalid> {
        let nodes = self.known("a --constraint with alternatives")?;
        let node_count =
            |labels: &&Labels| nodes.iter().filter(|node| has_labels(node, labels)).count();
        let best = alternatives.iter().rev().max_by_key(node_count).expect("there are several");
        let meeting = nodes.iter().filter(|node| meets_any(node, alternatives));
        let names: Vec<_> = meeting.map(|node| node.name.clone()).collect();
        if is_matching || names.len() == node_count(&best) {
            spec.shape.require.extend(best.clone());
        } else {
            self.keep_to(names, spec);
        }
        Ok(())
    }

    /// Restricts the job to these nodes, by a label. If the list is too long for one, all other nodes
    /// are excluded instead.
    fn keep_to(&self, names: Vec<Name>, spec: &mut JobSpec) {
        let label = names.join("|");
        if label.len() > limits::NAME_BYTES && self.nodes.is_some() {
            let mut others = self.suitable(spec);
            drop_named(&mut others, &names);
            spec.exclude.extend(others.iter().map(|node| node.name.clone()));
        } else {
            spec.shape.require.insert(NAME_LABEL.into(), label.into());
        }
    }

    /// Fails if `--constraint` has kept the job to some nodes, and it must use another. The label
    /// of the hosts takes the place of the constraint's, so nothing later could tell.
    fn check_required(&self, spec: &JobSpec) -> Result<(), Invalid> {
        let Some(label) = spec.shape.require.get(NAME_LABEL) else { return Ok(()) };
        let allowed: HashSet<&str> = label.split('|').collect();
        match self.required.iter().find(|name| !allowed.contains(name.as_str())) {
            Some(name) => Err(invalid!("{name} does not meet --constraint; name another host")),
            None => Ok(()),
        }
    }

    fn suitable(&self, spec: &JobSpec) -> Vec<&'a NodeView> {
        let mut nodes = self.nodes.clone().unwrap_or_default();
        nodes.retain(|node| has_labels(node, &spec.shape.require));
        drop_named(&mut nodes, &spec.exclude);
        nodes
    }

    /// The suitable nodes that are large enough for one member.
    fn fitting(&self, spec: &JobSpec) -> Vec<&'a NodeView> {
        let need = spec.shape.resources.amount;
        let mut nodes = self.suitable(spec);
        nodes.retain(|node| need.zip(node.total.amount(), u64::min) == need);
        nodes
    }

    /// The nodes, or if no cluster has been asked, an error that says `what` needs them.
    fn known(&self, what: &str) -> Result<&[&'a NodeView], Invalid> {
        self.nodes
            .as_deref()
            .ok_or_else(|| invalid!("{what} needs sbatch; see `rota slurm install`"))
    }
}

/// Takes out the nodes of these names. Either list may be as long as the cluster is large.
fn drop_named(nodes: &mut Vec<&NodeView>, names: &[Name]) {
    let names: HashSet<&Name> = names.iter().collect();
    nodes.retain(|node| !names.contains(&node.name));
}

fn meets_any(node: &NodeView, alternatives: &[Labels]) -> bool {
    alternatives.iter().any(|labels| has_labels(node, labels))
}

/// The hosts of `--nodelist` or `--nodefile`, each once.
fn listed_hosts(options: &Options) -> Result<Vec<Name>, Invalid> {
    let listed =
        options.read("nodelist", hosts_or_file)?.or(options.read("nodefile", hosts_in_file)?);
    let Some(mut hosts) = listed else { return Ok(Vec::new()) };
    if hosts.is_empty() {
        return Err(invalid!("--nodelist names no host; name one, or leave it out"));
    }
    hosts.sort();
    hosts.dedup();
    Ok(hosts.into_iter().map(Name::from).collect())
}
