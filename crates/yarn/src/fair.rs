//! `fair-scheduler.xml`.

use rota_model::config::{Bound, Order};
use rota_model::units::{Mib, Span};
use roxmltree::Node;

use crate::Import;

pub(crate) fn read(allocations: Node, import: &mut Import) {
    read_queue(allocations, "", import);
    // What is set on the root holds for the queues that do not say otherwise.
    let root = import.queue("").pool.clone();
    for (_, queue) in import.queues.iter_mut().filter(|(name, _)| !name.contains('.')) {
        queue.pool.preempt_after = queue.pool.preempt_after.or(root.preempt_after);
        queue.pool.order = queue.pool.order.or(root.order);
        queue.pool.preemptable &= root.preemptable;
    }
    if (root.min, root.max) != Default::default() {
        import.leave_out("root", "minResources and maxResources", "the root is the whole cluster");
    }
}

fn read_queue(queue: Node, path: &str, import: &mut Import) {
    import.queue(path);
    for child in queue.children().filter(Node::is_element) {
        let (setting, text) = (
            child.tag_name().name(),
            child.children().filter(Node::is_text).filter_map(|it| it.text()).collect::<String>(),
        );
        match (setting, child.attribute("name").map(str::trim)) {
            ("queue" | "pool", Some("root")) if path.is_empty() => read_queue(child, path, import),
            ("queue" | "pool", Some(name)) => {
                read_queue(child, format!("{path}.{name}").trim_start_matches('.'), import)
            }
            _ => {
                if let Err(why) = apply(setting, &text, path, import) {
                    import.leave_out(path, setting, &why);
                }
            }
        }
    }
}

fn apply(setting: &str, raw: &str, path: &str, import: &mut Import) -> Result<(), String> {
    let (queue, text) = (import.queue(path), raw.trim().to_lowercase());
    let unreadable = || format!("{text:?} cannot be read");
    match setting {
        "weight" => queue.pool.weight = text.parse().map_err(|_| unreadable())?,
        "minResources" => read_resources(&text, &mut queue.pool.min)?,
        "maxResources" => read_resources(&text, &mut queue.pool.max)?,
        "aclSubmitApps" => queue.acl = Some(raw.trim_matches('\n').to_owned()),
        "allowPreemptionFrom" => queue.pool.preemptable = text.parse().map_err(|_| unreadable())?,
        "schedulingPolicy" | "schedulingMode" | "defaultQueueSchedulingPolicy" => {
            queue.pool.order = Some(match text.as_str() {
                "fifo" => Order::Fifo,
                "fair" | "drf" => Order::Fair,
                _ => return Err(unreadable()),
            });
        }
        "fairSharePreemptionTimeout" | "defaultFairSharePreemptionTimeout" => {
            queue.pool.preempt_after =
                Some(Span::secs(text.parse::<u32>().map_err(|_| unreadable())?.into()));
        }
        "minSharePreemptionTimeout" | "defaultMinSharePreemptionTimeout" => {
            return Err(
                "a pool takes back its whole share or nothing; set preempt_after if you want that"
                    .to_owned(),
            );
        }
        "aclAdministerApps" => {
            return Err("admins are for the whole cluster; see `admins`".to_owned());
        }
        "reservation" => {
            return Err("add [pools.NAME.reservations], with the users who may reserve".to_owned());
        }
        _ => return Err("Rota has no such setting".to_owned()),
    }
    Ok(())
}

/// `1024 mb, 2 vcores`, or `memory-mb=1024, vcores=2`. The parts that can be read are kept.
fn read_resources(text: &str, bound: &mut Bound) -> Result<(), String> {
    let unread = text.split(',').map(str::trim).filter(|part| {
        let number = part.trim_matches(|it: char| !it.is_ascii_digit() && it != '%');
        let read =
            match part.replace(number, "").trim_matches(|it: char| it.is_whitespace() || it == '=')
            {
                "mb" | "memory-mb" => number.parse().ok().map(|mib| bound.memory = Some(Mib(mib))),
                "vcores" => number.parse().ok().map(|cpus| bound.cpus = Some(cpus)),
                "yarn.io/gpu" => number.parse().ok().map(|gpus| bound.gpus = Some(gpus)),
                _ => None,
            };
        read.is_none()
    });
    match unread.collect::<Vec<_>>().join(", ") {
        unread if unread.is_empty() => Ok(()),
        unread => Err(format!("{unread:?} is no fixed amount of CPUs, memory or GPUs; write one")),
    }
}
