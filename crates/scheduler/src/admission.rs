//! What is checked, and filled in, before a job or a framework's ask is accepted.

use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::config::DEFAULT_POOL;
use rota_model::job::JobSpec;
use rota_model::node::{ANY_IMAGE, IMAGE_OFFER, OFFER_PREFIX};
use rota_model::units::{Mib, Span};
use rota_model::{Invalid, Name, Resources, invalid};

use crate::explain::binding_part;
use crate::gangs::{GANG_OF_ONE, gang_fits};
use crate::keys::{CounterId, NodeKey, PoolId, SessionKey};
use crate::labels::{Labels, common_labels, has_labels};
use crate::load::Load;
use crate::offers::Offer;
use crate::room::Need;
use crate::scheduler::Scheduler;
use crate::state::accounts::User;
use crate::state::demand::Request;
use crate::state::pools::Pool;

/// How many pools an error suggests.
const POOLS_SUGGESTED: usize = 30;
/// How many providers an error describes.
const PROVIDERS_NAMED: usize = 5;

/// Stands for a named resource that no node has.
const UNKNOWN_COUNTER: CounterId = CounterId::MAX;

impl Scheduler {
    /// Gives the job its pool and that pool's defaults, or refuses it.
    pub fn admit(&self, user: &Name, is_admin: bool, job: &mut JobSpec) -> Result<(), Invalid> {
        let id = self.choose_pool(user, is_admin, job.pool.as_ref())?;
        let pool = &self.pools.pools[id];
        job.pool = Some(pool.name.clone());
        apply_time_limits(pool, job)?;
        apply_memory_limits(pool, job)?;
        self.check_grace(pool, job)?;
        self.check_within_ceilings(id, user, job)?;
        let labels = labels_in_pool(pool, job)?;
        if !job.wait_for_node {
            self.check_fits_somewhere(job, &labels)?;
        }
        Ok(())
    }

    fn check_grace(&self, pool: &Pool, job: &JobSpec) -> Result<(), Invalid> {
        let max = self.config.max_grace(pool.config.max_grace);
        match job.grace {
            Some(asked) if asked > max => Err(invalid!(
                "--grace {} is above the {} that pool {} allows; ask for less, or raise its max_grace",
                Span(asked),
                Span(max),
                pool.name
            )),
            _ => Ok(()),
        }
    }

    /// The pool that a framework's session goes in.
    pub fn admit_session(
        &self,
        user: &Name,
        is_admin: bool,
        pool: Option<&Name>,
    ) -> Result<Name, Invalid> {
        let id = self.choose_pool(user, is_admin, pool)?;
        Ok(self.pools.pools[id].name.clone())
    }

    /// Holds a framework's ask to its pool's `max_time` and `max_memory`, as a job is held to them.
    /// Where the pool has such a maximum, an ask that names no time, or no memory, gets the pool's
    /// default or else that maximum.
    pub fn admit_shape(&self, session: SessionKey, shape: &mut Shape) -> Result<(), Invalid> {
        let Some(session) = self.sessions.get(session) else { return Ok(()) };
        let pool = &self.pools.pools[self.pools.accounts[session.account].pool];
        let name = &pool.name;
        if let Some(max) = pool.config.max_time {
            let default = pool.config.default_time.unwrap_or(max);
            let asked = Span(*shape.time_limit.get_or_insert(default.0));
            if asked.0 > max.0 {
                return Err(invalid!(
                    "a time limit of {asked} is above the {max} that pool {name} allows"
                ));
            }
        }
        if let Some(max) = pool.config.max_memory {
            let memory_mib = &mut shape.resources.amount.memory_mib;
            if *memory_mib == 0 {
                *memory_mib = pool.config.default_memory.unwrap_or(max).0;
            }
            let asked = Mib(*memory_mib);
            if asked.0 > max.0 {
                return Err(invalid!(
                    "{asked} of memory is above the {max} that pool {name} allows"
                ));
            }
        }
        Ok(())
    }

    /// Whether a node that takes work, other than these, is large enough for one of the request's grants.
    pub fn has_node_besides(
        &self,
        session: SessionKey,
        request: &Request,
        others: &[Name],
    ) -> bool {
        let Some(session) = self.sessions.get(session) else { return false };
        let pool = self.pools.find(&session.spec.pool);
        let labels = match pool {
            Some(pool) => {
                common_labels(&request.shape.require, &self.pools.pools[pool].config.require)
            }
            None => request.shape.require.clone(),
        };
        let need = self.need_of(&request.shape.resources, &labels);
        self.nodes_allowed(&request.exclude, &labels).any(|node| {
            self.nodes.is_open(node)
                && self.nodes.total(node).copies(&need) > 0
                && !others.contains(&self.nodes.spec(node).name)
        })
    }

    /// The pool that was named, or else the one named after the user, or else the default.
    fn choose_pool(
        &self,
        user: &Name,
        is_admin: bool,
        named: Option<&Name>,
    ) -> Result<PoolId, Invalid> {
        let find =
            |name: &str| self.pools.find(name).filter(|&id| self.pools.pools[id].takes_jobs());
        let name = match named {
            Some(named) => named.as_str(),
            None if find(user).is_some() => user.as_str(),
            None => DEFAULT_POOL,
        };
        let Some(id) = find(name) else {
            let others = self.pools.pools.iter().filter(|pool| pool.takes_jobs());
            let others: Vec<_> =
                others.take(POOLS_SUGGESTED).map(|pool| pool.name.as_str()).collect();
            let others = others.join(", ");
            return Err(invalid!("there is no pool {name:?} that takes jobs; use one of {others}"));
        };
        if !is_admin && !self.pools.pools[id].admits(user) {
            return Err(invalid!(
                "{user} may not submit to pool {name}; choose another with --pool, or ask an admin"
            ));
        }
        Ok(id)
    }

    /// Refuses a job of which one unit alone would pass a limit of its user, its pool, or one above.
    fn check_within_ceilings(
        &self,
        pool: PoolId,
        user: &Name,
        job: &JobSpec,
    ) -> Result<(), Invalid> {
        let ranks = job.gang.unwrap_or(GANG_OF_ONE).size;
        let needed = job.shape.resources.amount.times(ranks.into());
        let load = Load::new(needed, 0);
        for pool in self.pools.lineage(pool).map(|id| &self.pools.pools[id]) {
            let mut ceilings = pool.max_per_user.into_iter().chain([pool.max]);
            if let Some(ceiling) = ceilings.find(|&ceiling| !load.fits_in(ceiling)) {
                return Err(invalid!(
                    "the job needs {needed} at once, and pool {} allows {}; ask for less, or use \
                     another pool",
                    pool.name,
                    binding_part(load, ceiling, ceiling)
                ));
            }
        }
        match User::new(self.config.users.get(user)).max {
            Some(ceiling) if !load.fits_in(ceiling) => Err(invalid!(
                "the job needs {needed} at once, and {user} may use {} in all; ask for less, or ask an admin",
                binding_part(load, ceiling, ceiling)
            )),
            _ => Ok(()),
        }
    }

    /// Refuses a job that the empty cluster could not run. Lost and drained nodes count, since
    /// they may come back, and so do all the nodes that providers could start.
    fn check_fits_somewhere(&self, job: &JobSpec, labels: &Labels) -> Result<(), Invalid> {
        let need = self.need_of(&job.shape.resources, labels);
        let copies = self
            .nodes_allowed(&job.exclude, labels)
            .map(|node| self.nodes.total(node).copies(&need));
        let stay = job.shape.time_limit.map(|limit| limit.saturating_add(self.grace_beyond(job)));
        let on_new_nodes = self.offers.iter().flat_map(|offer| {
            std::iter::repeat_n(offer.copies(&need, labels, stay), offer.max_nodes as usize)
        });
        let has_no_nodes_yet = self.nodes.count() == 0 && self.offers.is_empty();
        let gang = job.gang.unwrap_or(GANG_OF_ONE);
        if has_no_nodes_yet || gang_fits(gang, copies.chain(on_new_nodes)) {
            return Ok(());
        }
        let mut causes = Vec::new();
        match self.nodes.count() {
            0 => causes.push(format!("it needs {}", describe_size(job))),
            _ => causes.push(self.describe_misfit(job, labels)),
        }
        causes.extend(self.offers.iter().take(PROVIDERS_NAMED).map(describe_offer));
        let cause = causes.join("; ");
        Err(invalid!("the job could never run: {cause}; ask for less, or add --wait-for-node"))
    }

    /// By how much the job's grace period is longer than the cluster's.
    fn grace_beyond(&self, job: &JobSpec) -> Duration {
        job.grace.unwrap_or_default().saturating_sub(self.config.kill_grace.0)
    }

    pub(crate) fn need_of(&self, resources: &Resources, labels: &Labels) -> Need {
        Need::new(resources, labels, |name: &Name| {
            self.nodes.known_counter(name).unwrap_or(UNKNOWN_COUNTER)
        })
    }

    /// The nodes that have the labels, and are in none of the excluded places.
    pub(crate) fn nodes_allowed(
        &self,
        exclude: &[Name],
        labels: &Labels,
    ) -> impl Iterator<Item = NodeKey> {
        self.nodes.keys().filter(|&node| {
            let spec = self.nodes.spec(node);
            let is_excluded = |place: &Name| *place == spec.name || *place == spec.rack();
            has_labels(spec, labels) && !exclude.iter().any(is_excluded)
        })
    }

    /// Describes what the job needs, and what the node that comes nearest to it has.
    fn describe_misfit(&self, job: &JobSpec, labels: &Labels) -> String {
        let resources = &job.shape.resources;
        let largest = self.nodes_allowed(&job.exclude, labels).max_by_key(|&node| {
            let total = self.nodes.total(node);
            let useful = resources.amount.zip(total.amount(), u64::min);
            (useful.gpu_milli, useful.cpu_milli, useful.memory_mib, total.cpu_milli)
        });
        let Some(node) = largest else {
            if let Some(lack) = self.lack_of_offers(labels) {
                return lack;
            }
            let who = if *labels == job.shape.require {
                "it requires"
            } else {
                "it and its pool require"
            };
            return format!("no node has the labels that {who} and is not excluded");
        };
        let needs = describe_size(job);
        let name = &self.nodes.spec(node).name;
        let offered = self.nodes.resources(self.nodes.total(node));
        let models = self.nodes.total(node).gpu_models.as_ref();
        let models = models.map(|models| format!(" ({models})")).unwrap_or_default();
        format!("it needs {needs}, and the largest node, {name}, has {offered}{models}")
    }

    /// Names what the job needs of a node's software, if no node has that.
    fn lack_of_offers(&self, labels: &Labels) -> Option<String> {
        let is_lacking = |&(key, allowed): &(&Name, &Name)| {
            let alone = Labels::from([(key.clone(), allowed.clone())]);
            key.starts_with(OFFER_PREFIX) && self.nodes_allowed(&[], &alone).next().is_none()
        };
        let (key, allowed) = labels.iter().find(is_lacking)?;
        Some(match (key.as_str(), allowed.as_str()) {
            (IMAGE_OFFER, ANY_IMAGE) => {
                "no node has Apptainer, which such an image needs".to_owned()
            }
            (IMAGE_OFFER, _) => {
                "no node has Apptainer or bubblewrap on its agent's PATH".to_owned()
            }
            _ => format!("no node runs a release that offers {}", &key[OFFER_PREFIX.len()..]),
        })
    }
}

fn describe_size(job: &JobSpec) -> String {
    let mut needs = job.shape.resources.to_string();
    if let Some(gang) = job.gang {
        needs = format!("{} times {needs}", gang.size);
        if let Some(per_node) = gang.per_node {
            needs = format!("{needs} on {} node(s)", gang.size.div_ceil(per_node.max(1)));
        }
    }
    needs
}

fn describe_offer(offer: &Offer) -> String {
    let Offer { provider, spec, max_nodes, .. } = offer;
    let mut words =
        format!("provider {provider} has up to {max_nodes} node(s) of {}", spec.resources);
    if spec.resources.amount.memory_mib == 0 {
        words.push_str(", no stated memory");
    }
    for (key, value) in &spec.labels {
        words.push_str(&format!(", {key}={value}"));
    }
    if let Some(longest) = offer.longest_task {
        words.push_str(&format!(", for a --time of at most {}", Span(longest)));
    }
    words
}

/// The labels that the job's nodes need in this pool.
fn labels_in_pool(pool: &Pool, job: &JobSpec) -> Result<Labels, Invalid> {
    let labels = common_labels(&job.shape.require, &pool.config.require);
    for (key, allowed) in &pool.config.require {
        if let Some(asked) = job.shape.require.get(key).filter(|_| labels[key].is_empty()) {
            return Err(invalid!(
                "--require {key}={asked} rules out the nodes of pool {}, which have {key}={allowed}; \
                 leave it out, or use another pool",
                pool.name
            ));
        }
    }
    Ok(labels)
}

/// Gives the job the pool's default time limit if it has none, and holds it to the pool's maximum.
fn apply_time_limits(pool: &Pool, job: &mut JobSpec) -> Result<(), Invalid> {
    let default = pool.config.default_time.or(pool.config.max_time);
    job.shape.time_limit = job.shape.time_limit.or(default.map(|span| span.0));
    match (job.shape.time_limit, pool.config.max_time) {
        (Some(asked), Some(max)) if asked > max.0 => Err(invalid!(
            "--time {} is above the {max} that pool {} allows",
            Span(asked),
            pool.name
        )),
        _ => Ok(()),
    }
}

/// Gives the job the pool's default memory if it names none, and holds it to the pool's maximum.
fn apply_memory_limits(pool: &Pool, job: &mut JobSpec) -> Result<(), Invalid> {
    let asked = &mut job.shape.resources.amount.memory_mib;
    if *asked == 0 {
        *asked = pool.config.default_memory.or(pool.config.max_memory).map_or(0, |mib| mib.0);
    }
    match pool.config.max_memory {
        Some(max) if *asked > max.0 => {
            Err(invalid!("--mem {} is above the {max} that pool {} allows", Mib(*asked), pool.name))
        }
        _ => Ok(()),
    }
}
