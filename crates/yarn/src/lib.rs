//! Turns `fair-scheduler.xml` or `capacity-scheduler.xml` into Rota's configuration.
//!
//! Internal to Rota, with no stable API.

mod capacity;
mod fair;

use std::collections::BTreeMap;

use rota_model::config::{Config, DEFAULT_POOL, PoolConfig};
use rota_model::{Invalid, Name, invalid, limits, text};

pub struct Imported {
    pub toml: String,
    /// Each setting that could not be carried over.
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Import {
    /// By path, less `root`, which is itself the empty name.
    queues: BTreeMap<Name, Queue>,
    warnings: Vec<String>,
}

#[derive(Default)]
struct Queue {
    pool: PoolConfig,
    /// Who may submit, as YARN writes it: `USERS GROUPS`.
    acl: Option<String>,
    stopped: bool,
}

pub fn import(file: &[u8]) -> Result<Imported, Invalid> {
    let text = text::decode(file);
    // The parser recurses, so it is kept from what no real file has.
    let depth = text.split('<').skip(1).scan(0_i64, |depth, tag| {
        let is_open = !tag.starts_with(['/', '!', '?'])
            && !tag.split('>').next().is_some_and(|it| it.ends_with('/'));
        *depth += i64::from(is_open) - i64::from(tag.starts_with('/'));
        Some(*depth)
    });
    if depth.max().unwrap_or(0) > 8 * limits::POOL_DEPTH as i64 {
        return Err(invalid!("it is nested too deeply; pools may be {} deep", limits::POOL_DEPTH));
    }
    let document = roxmltree::Document::parse(text.trim_start())
        .map_err(|error| invalid!("it is not XML: {error}"))?;
    let (root, mut import) = (document.root_element(), Import::default());
    match root.tag_name().name() {
        "allocations" => fair::read(root, &mut import),
        "configuration" => capacity::read(root, &mut import),
        other => {
            return Err(invalid!(
                "it begins with <{other}>; give fair-scheduler.xml or capacity-scheduler.xml"
            ));
        }
    }
    import.finish()
}

impl Import {
    fn leave_out(&mut self, queue: &str, setting: &str, why: &str) {
        let place = if queue.is_empty() { String::new() } else { format!(" of {queue}") };
        self.warnings.push(format!("left out {setting}{place}: {why}"));
    }

    fn queue(&mut self, name: &str) -> &mut Queue {
        self.queues.entry(name.into()).or_default()
    }

    /// In YARN, whoever may submit to a queue may submit to those below it. `None` is everyone.
    fn users(&self, name: &str) -> Option<Vec<Name>> {
        let parents = std::iter::successors(Some(name), |it| {
            (!it.is_empty()).then(|| it.rsplit_once('.').map_or("", |it| it.0))
        });
        let lineage: Vec<_> = parents.filter_map(|name| self.queues.get(name)).collect();
        let acls: Vec<_> = lineage.iter().filter_map(|queue| queue.acl.as_deref()).collect();
        if lineage.iter().any(|queue| queue.stopped) {
            return Some(Vec::new());
        }
        let named = acls
            .iter()
            .flat_map(|acl| acl.split(' ').next().unwrap_or("").split(','))
            .filter(|user| !user.is_empty());
        let users: std::collections::BTreeSet<_> = named.map(Name::from).collect();
        (!acls.is_empty() && !users.contains("*")).then(|| users.into_iter().collect())
    }

    fn finish(mut self) -> Result<Imported, Invalid> {
        let restricted = self
            .queues
            .values()
            .any(|queue| queue.acl.as_deref().is_some_and(|acl| acl.trim() != "*"));
        if restricted && self.queue("").acl.is_none() {
            self.warnings.push("root has no access rule, so YARN let everyone into every queue; here each queue's own rule holds".to_owned());
        }
        // Rota always has this pool, and it must not be a way round the rules.
        if !self.queues.contains_key(DEFAULT_POOL) && restricted {
            self.queue(DEFAULT_POOL).stopped = true;
            self.warnings.push(
                "there is no queue named default, so Rota's is closed; users must give --pool"
                    .to_owned(),
            );
        }
        let (usual, mut pools) =
            (toml::Table::try_from(PoolConfig::default()).unwrap_or_default(), toml::Table::new());
        for (name, queue) in &self.queues {
            if let Some((_, groups)) = queue
                .acl
                .as_deref()
                .and_then(|acl| acl.split_once(' '))
                .filter(|it| !it.1.trim().is_empty())
            {
                self.warnings.push(format!(
                    "left out the groups {} of {}: list their members in `users`",
                    groups.trim(),
                    if name.is_empty() { "root" } else { name }
                ));
            }
            let users = self
                .users(name)
                .or_else(|| name.contains('.').then(|| vec!["*".into()]).filter(|_| restricted));
            let mut table = toml::Table::try_from(PoolConfig { users, ..queue.pool.clone() })
                .map_err(|error| invalid!("{error}"))?;
            table.retain(|key, value| key == "weight" || usual.get(key) != Some(value));
            pools.extend((!name.is_empty()).then(|| (name.to_string(), table.into())));
        }
        let toml = toml::Table::from_iter([("pools".to_owned(), pools.into())]).to_string();
        toml.parse::<Config>()
            .map_err(|cause| invalid!("it gives a configuration that is not valid: {cause}"))?;
        Ok(Imported { toml, warnings: self.warnings })
    }
}

#[cfg(test)]
mod tests {
    use rota_model::config::Order;

    use super::*;

    fn pools(xml: &str) -> (BTreeMap<Name, PoolConfig>, String) {
        let imported = import(format!("\u{feff}{xml}").replace('\n', "\r\n").as_bytes()).unwrap();
        (imported.toml.parse::<Config>().unwrap().pools, imported.warnings.join("\n"))
    }

    #[test]
    fn fair_queues_keep_their_shares_and_their_doors() {
        let (pools, warnings) = pools(
            "<allocations><queue name='root'><aclSubmitApps>boss </aclSubmitApps>
               <queue name='lab'><weight>2.5</weight><maxRunningApps>3</maxRunningApps><aclSubmitApps>ann staff</aclSubmitApps>
                 <queue name='gpu'><minResources>2048 mb, 3vcores</minResources><schedulingMode>FIFO</schedulingMode>
                   <maxResources>vcores=8, memory-mb=50%</maxResources></queue></queue></queue></allocations>",
        );
        let gpu = &pools["lab.gpu"];
        assert_eq!(
            (pools["lab"].weight, gpu.order, gpu.min.floor().to_array()),
            (2.5, Some(Order::Fifo), [3000, 2048, 0])
        );
        assert_eq!(
            [&gpu.users, &pools["default"].users],
            [&Some(vec!["ann".into(), "boss".into()]), &Some(Vec::new())]
        );
        assert!(
            ["maxRunningApps of lab", "groups staff", "50%"].iter().all(|it| warnings.contains(it)),
            "{warnings}"
        );
    }

    #[test]
    fn a_capacity_acl_with_a_leading_space_names_no_user() {
        let property = |(name, value)| {
            format!(
                "<property><name>\nyarn.scheduler.capacity.root.{name}</name><value>{value}</value></property>"
            )
        };
        let settings = [
            ("queues", "default, b"),
            ("default.capacity", "70"),
            ("b.capacity", "30.0"),
            ("b.acl_submit_applications", " staff"),
            ("b.maximum-capacity", "40"),
        ];
        let (pools, warnings) =
            pools(&format!("<configuration>{}</configuration>", settings.map(property).concat()));
        assert_eq!(
            (
                pools["default"].weight,
                pools["b"].weight,
                &pools["b"].users,
                &pools["default"].users
            ),
            (70.0, 30.0, &Some(Vec::new()), &None)
        );
        assert!(warnings.contains("maximum-capacity of b"), "{warnings}");
    }
}
