//! What is checked, and filled in, before a job is accepted.

use rota_model::ask::Gang;
use rota_model::config::DEFAULT_POOL;
use rota_model::job::JobSpec;
use rota_model::units::{Mib, Span};
use rota_model::{Invalid, Name, invalid};

use crate::load::Load;
use crate::nodes::has_labels;
use crate::placement::members_on;
use crate::pools::PoolId;
use crate::room::{Need, quantity};
use crate::{NodeKey, Scheduler};

impl Scheduler {
    /// Gives the job its pool and that pool's defaults, or refuses it.
    pub fn admit(&self, user: &Name, is_admin: bool, job: &mut JobSpec) -> Result<(), Invalid> {
        let id = self.choose_pool(user, is_admin, job.pool.as_ref())?;
        let (name, config) = (&self.pools.pools[id].name, &self.pools.pools[id].config);
        job.pool = Some(name.clone());

        let time = &mut job.shape.time_limit;
        *time = time.or(config.default_time.or(config.max_time).map(|span| span.0));
        if let Some((asked, max)) = time.zip(config.max_time).filter(|(asked, max)| *asked > max.0)
        {
            let asked = Span(asked);
            return Err(invalid!("--time {asked} is above the {max} that pool {name} allows"));
        }
        let memory = &mut job.shape.resources.amount.memory_mib;
        if *memory == 0 {
            *memory = config.default_memory.or(config.max_memory).map_or(0, |mib| mib.0);
        }
        if let Some(max) = config.max_memory.filter(|max| *memory > max.0) {
            let asked = Mib(*memory);
            return Err(invalid!("--mem {asked} is above the {max} that pool {name} allows"));
        }

        let needed = job.shape.resources.amount.times(job.gang.map_or(1, |gang| gang.size.into()));
        for pool in self.pools.lineage(id).map(|id| &self.pools.pools[id]) {
            let mut ceilings = pool.max_per_user.into_iter().chain([pool.max]);
            if let Some(ceiling) = ceilings.find(|&it| !Load::new(needed, 0).fits_in(it)) {
                return Err(invalid!(
                    "the job needs {needed} at once, and pool {} allows {}; ask for less, or use \
                     another pool",
                    pool.name,
                    crate::explain::binding_part(Load::new(needed, 0), ceiling, ceiling)
                ));
            }
        }
        if job.wait_for_node { Ok(()) } else { self.check_fits_somewhere(job) }
    }

    /// The pool that a framework's session goes in.
    pub fn admit_session(
        &self,
        user: &Name,
        is_admin: bool,
        pool: Option<&Name>,
    ) -> Result<Name, Invalid> {
        self.choose_pool(user, is_admin, pool).map(|id| self.pools.pools[id].name.clone())
    }

    /// The pool that was named, or else the one named after the user, or else the default.
    fn choose_pool(
        &self,
        user: &Name,
        is_admin: bool,
        named: Option<&Name>,
    ) -> Result<PoolId, Invalid> {
        let takes_jobs =
            |&id: &PoolId| self.pools.pools[id].configured && !self.pools.pools[id].has_children;
        let own = self.pools.find(user).filter(takes_jobs).map(|_| user.as_str());
        let name = named.map(Name::as_str).or(own).unwrap_or(DEFAULT_POOL);
        let id = self.pools.find(name).filter(takes_jobs).ok_or_else(|| {
            let known = (0..self.pools.pools.len()).filter(takes_jobs).take(30);
            let known: Vec<_> = known.map(|id| self.pools.pools[id].name.as_str()).collect();
            invalid!("there is no pool {name:?} that takes jobs; use one of {}", known.join(", "))
        })?;
        let allowed = self.pools.pools[id].config.users.as_ref();
        if !is_admin && allowed.is_some_and(|users| !users.iter().any(|it| it == user || it == "*"))
        {
            return Err(invalid!(
                "{user} may not submit to pool {name}; choose another with --pool, or ask an admin"
            ));
        }
        Ok(id)
    }

    /// Lost and drained nodes count, since they may come back.
    fn check_fits_somewhere(&self, job: &JobSpec) -> Result<(), Invalid> {
        let resources = &job.shape.resources;
        let named = resources.named.iter().filter(|&(_, &count)| count > 0);
        let counter = |name| self.nodes.known_counter(name).unwrap_or(u32::MAX);
        let need = Need {
            cpu_milli: quantity(resources.amount.cpu_milli),
            memory_mib: quantity(resources.amount.memory_mib),
            gpu_milli: quantity(resources.amount.gpu_milli),
            counters: named.map(|(name, &count)| (counter(name), quantity(count))).collect(),
        };
        let allowed = |&node: &NodeKey| {
            let spec = self.nodes.spec(node);
            has_labels(spec, &job.shape.require)
                && !job.exclude.iter().any(|place| *place == spec.name || *place == spec.rack())
        };
        let gang = job.gang.unwrap_or(Gang { size: 1, per_node: None });
        let mut left = u64::from(gang.size);
        let fits = self.nodes.keys().filter(allowed).any(|node| {
            left -= members_on(self.nodes.total(node).copies(&need), left, gang);
            left == 0
        });
        if fits || self.nodes.keys().len() == 0 {
            return Ok(());
        }

        let size = |&node: &NodeKey| {
            let total = self.nodes.total(node);
            let parts = resources.amount.zip(total.amount(), u64::min);
            (parts.gpu_milli, parts.cpu_milli, parts.memory_mib, total.cpu_milli)
        };
        let cause = match self.nodes.keys().filter(allowed).max_by_key(size) {
            None => "no node has the labels that it requires and is not excluded".to_owned(),
            Some(node) => format!(
                "it needs {}{resources}{}, and the largest node, {}, has {}",
                job.gang.map(|gang| format!("{} times ", gang.size)).unwrap_or_default(),
                (gang
                    .per_node
                    .map(|each| format!(" on {} node(s)", gang.size.div_ceil(each.max(1)))))
                .unwrap_or_default(),
                self.nodes.spec(node).name,
                self.nodes.resources(self.nodes.total(node))
            ),
        };
        Err(invalid!("the job could never run: {cause}; ask for less, or add --wait-for-node"))
    }
}
