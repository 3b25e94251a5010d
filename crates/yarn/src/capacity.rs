//! `capacity-scheduler.xml`.

use std::collections::BTreeMap;

use rota_model::config::Order;
use rota_model::limits;
use rota_model::units::{Mib, Span};
use roxmltree::Node;

use crate::Import;

const PREFIX: &str = "yarn.scheduler.capacity.";

pub(crate) fn read(configuration: Node, import: &mut Import) {
    let field = |property: Node, name| {
        Some(property.children().find(|it| it.has_tag_name(name))?.text().unwrap_or("").to_owned())
    };
    // A value is not trimmed, since a leading space means something in an access rule.
    let settings: BTreeMap<_, _> = (configuration.children())
        .filter_map(|it| {
            Some((
                field(it, "name")?.trim().trim_start_matches(PREFIX).to_owned(),
                field(it, "value").unwrap_or_default(),
            ))
        })
        .collect();

    let mut unvisited = vec![String::new()];
    while let Some(path) = unvisited.pop() {
        // The capacity scheduler's own default.
        import.queue(&path).pool.order = Some(Order::Fifo);
        let key = format!("root.{path}.queues").replace("..", ".");
        let children = settings
            .get(&key)
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|name| !name.is_empty());
        let children =
            children.map(|name| format!("{path}.{name}").trim_start_matches('.').to_owned());
        unvisited.extend(children.filter(|it| {
            !import.queues.contains_key(it.as_str())
                && it.matches('.').count() <= limits::POOL_DEPTH
        }));
    }
    for (key, value) in &settings {
        let within = key.strip_prefix("root.");
        let mut splits = within
            .into_iter()
            .flat_map(|it| it.rmatch_indices('.').map(move |(at, _)| (&it[..at], &it[at + 1..])));
        let (path, setting) = splits
            .find(|(path, _)| import.queues.contains_key(*path))
            .unwrap_or(("", within.unwrap_or(key)));
        if let Err(why) = apply(setting, value, path, import) {
            import.leave_out(path, setting, &why);
        }
    }
}

fn apply(setting: &str, raw: &str, path: &str, import: &mut Import) -> Result<(), String> {
    let (queue, text) = (import.queue(path), raw.trim().to_lowercase());
    let unreadable = || format!("{text:?} cannot be read");
    let positive = || {
        text.parse::<i32>()
            .map(|it| u64::try_from(it).ok().filter(|&it| it > 0))
            .map_err(|_| unreadable())
    };
    match setting {
        "queues" => {}
        "acl_submit_applications" => queue.acl = Some(raw.trim_matches('\n').to_owned()),
        "state" => queue.stopped = text != "running",
        _ if path.is_empty() => {
            return Err("Rota has no such setting for the whole cluster".to_owned());
        }
        "capacity" => {
            queue.pool.weight = text.trim_end_matches('w').parse().map_err(|_| unreadable())?
        }
        "maximum-capacity"
            if text.parse().is_ok_and(|percent: f64| !(0.0..100.0).contains(&percent)) => {}
        "maximum-capacity" => {
            return Err(format!("{text} is a percentage; write a fixed amount in `max`"));
        }
        "ordering-policy" if text == "fair" => queue.pool.order = Some(Order::Fair),
        "ordering-policy" if text == "fifo" => {}
        "maximum-application-lifetime" => queue.pool.max_time = positive()?.map(Span::secs),
        "default-application-lifetime" => queue.pool.default_time = positive()?.map(Span::secs),
        "maximum-allocation-mb" => queue.pool.max_memory = positive()?.map(Mib),
        "disable_preemption" => queue.pool.preemptable = text != "true",
        "acl_administer_queue" => {
            return Err("admins are for the whole cluster; see `admins`".to_owned());
        }
        _ => return Err("Rota has no such setting".to_owned()),
    }
    Ok(())
}
