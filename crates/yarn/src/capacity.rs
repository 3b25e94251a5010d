//! `capacity-scheduler.xml`: a flat list of properties, whose names hold the queues' paths.

use std::collections::BTreeMap;

use rota_model::config::Order;
use rota_model::limits;
use rota_model::units::{Mib, Span};
use roxmltree::Node;

use crate::queues::{Queue, Queues, ROOT, child};
use crate::setting::{NO_QUEUE_ADMINS, NO_SUCH_SETTING, Setting};

/// What the name of every property starts with.
const PREFIX: &str = "yarn.scheduler.capacity.";

/// Each property's value, by its name less [`PREFIX`].
type Properties<'a> = BTreeMap<&'a str, &'a str>;

/// Adds the queues of a `<configuration>` element.
pub(crate) fn read(configuration: Node, queues: &mut Queues) {
    let properties = read_properties(configuration);
    add_queues(&properties, queues);
    for (key, value) in properties {
        let (path, name) = split_key(key, queues);
        let applied = apply(&Setting::new(name, value), queues.entry(path), path == ROOT);
        if let Err(why) = applied {
            queues.leave_out(path, name, &why);
        }
    }
}

fn read_properties<'a>(configuration: Node<'a, '_>) -> Properties<'a> {
    let mut properties = Properties::new();
    for property in configuration.children() {
        let field = |tag| {
            let element = property.children().find(|element| element.has_tag_name(tag))?;
            Some(element.text().unwrap_or(""))
        };
        if let Some(name) = field("name") {
            properties.insert(name.trim().trim_start_matches(PREFIX), field("value").unwrap_or(""));
        }
    }
    properties
}

/// Adds the root, and every queue that a `queues` property lists below it.
fn add_queues(properties: &Properties, queues: &mut Queues) {
    let mut unvisited = vec![ROOT.to_owned()];
    while let Some(path) = unvisited.pop() {
        // The capacity scheduler's own default.
        queues.entry(&path).pool.order = Some(Order::Fifo);
        let key = format!("root.{path}.queues").replace("..", ".");
        let Some(names) = properties.get(key.as_str()) else { continue };
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let child = child(&path, name);
            let is_new = !queues.by_path.contains_key(child.as_str());
            if is_new && child.matches('.').count() <= limits::POOL_DEPTH {
                unvisited.push(child);
            }
        }
    }
}

/// Splits a property's name into the deepest queue that it names, and the name of the setting.
fn split_key<'a>(key: &'a str, queues: &Queues) -> (&'a str, &'a str) {
    let Some(below_root) = key.strip_prefix("root.") else { return (ROOT, key) };
    for (dot, _) in below_root.rmatch_indices('.') {
        let path = &below_root[..dot];
        if queues.by_path.contains_key(path) {
            return (path, &below_root[dot + 1..]);
        }
    }
    (ROOT, below_root)
}

fn apply(setting: &Setting, queue: &mut Queue, is_root: bool) -> Result<(), String> {
    let value = setting.value.as_str();
    let pool = &mut queue.pool;
    match setting.name {
        "queues" => {}
        "acl_submit_applications" => queue.access_rule = Some(setting.access_rule()),
        "state" => queue.stopped = value != "running",
        _ if is_root => return Err(format!("{NO_SUCH_SETTING} for the whole cluster")),
        "capacity" => {
            // A percentage, or a weight such as `2w`.
            pool.weight = value.trim_end_matches('w').parse().map_err(|_| setting.unreadable())?;
        }
        "maximum-capacity" if sets_no_maximum(setting) => {}
        "maximum-capacity" => {
            return Err(format!("{value} is a percentage; write a fixed amount in `max`"));
        }
        "ordering-policy" if value == "fair" => pool.order = Some(Order::Fair),
        "ordering-policy" if value == "fifo" => {}
        "maximum-application-lifetime" => pool.max_time = limit(setting)?.map(Span::secs),
        "default-application-lifetime" => pool.default_time = limit(setting)?.map(Span::secs),
        "maximum-allocation-mb" => pool.max_memory = limit(setting)?.map(Mib),
        "disable_preemption" => pool.preemptable = value != "true",
        "acl_administer_queue" => return Err(NO_QUEUE_ADMINS.to_owned()),
        _ => return Err(NO_SUCH_SETTING.to_owned()),
    }
    Ok(())
}

/// Whether a percentage is the whole, or negative, which YARN reads as the whole.
fn sets_no_maximum(setting: &Setting) -> bool {
    setting.parse::<f64>().is_ok_and(|percent| !(0.0..100.0).contains(&percent))
}

/// A whole number, where zero or less means no limit.
fn limit(setting: &Setting) -> Result<Option<u64>, String> {
    let number: i32 = setting.parse()?;
    Ok((number > 0).then_some(number as u64))
}
