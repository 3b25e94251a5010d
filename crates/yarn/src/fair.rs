//! `fair-scheduler.xml`: nested `<queue>` elements, with an element for each setting.

use rota_model::config::{Bound, Order};
use rota_model::units::{Mib, Span};
use roxmltree::Node;

use crate::queues::{Queue, Queues, ROOT, child};
use crate::setting::{NO_QUEUE_ADMINS, NO_SUCH_SETTING, Setting};

/// Adds the queues of an `<allocations>` element.
pub(crate) fn read(allocations: Node, queues: &mut Queues) {
    read_queue(allocations, ROOT, queues);
    // What is set on the root holds for the queues that do not say otherwise.
    let root = queues.entry(ROOT).pool.clone();
    for (_, queue) in queues.by_path.iter_mut().filter(|(path, _)| !path.contains('.')) {
        queue.pool.preempt_after = queue.pool.preempt_after.or(root.preempt_after);
        queue.pool.order = queue.pool.order.or(root.order);
        queue.pool.preemptable &= root.preemptable;
    }
    if root.min != Bound::default() || root.max != Bound::default() {
        queues.leave_out("root", "minResources and maxResources", "the root is the whole cluster");
    }
}

fn read_queue(queue: Node, path: &str, queues: &mut Queues) {
    // A queue exists even if it has no settings.
    queues.entry(path);
    for element in queue.children().filter(Node::is_element) {
        let tag = element.tag_name().name();
        match (tag, element.attribute("name").map(str::trim)) {
            ("queue" | "pool", Some("root")) if path == ROOT => read_queue(element, ROOT, queues),
            ("queue" | "pool", Some(name)) => read_queue(element, &child(path, name), queues),
            _ => {
                let applied = apply(&Setting::new(tag, &text_of(element)), queues.entry(path));
                if let Err(why) = applied {
                    queues.leave_out(path, tag, &why);
                }
            }
        }
    }
}

/// All of an element's own text, which comments may have cut into parts.
fn text_of(element: Node) -> String {
    element.children().filter(Node::is_text).filter_map(|part| part.text()).collect()
}

fn apply(setting: &Setting, queue: &mut Queue) -> Result<(), String> {
    let pool = &mut queue.pool;
    match setting.name {
        "weight" => pool.weight = setting.parse()?,
        "minResources" => read_resources(&setting.value, &mut pool.min)?,
        "maxResources" => read_resources(&setting.value, &mut pool.max)?,
        "aclSubmitApps" => queue.access_rule = Some(setting.access_rule()),
        "allowPreemptionFrom" => pool.preemptable = setting.parse()?,
        "schedulingPolicy" | "schedulingMode" | "defaultQueueSchedulingPolicy" => {
            pool.order = Some(match setting.value.as_str() {
                "fifo" => Order::Fifo,
                "fair" | "drf" => Order::Fair,
                _ => return Err(setting.unreadable()),
            });
        }
        "fairSharePreemptionTimeout" | "defaultFairSharePreemptionTimeout" => {
            let seconds: u32 = setting.parse()?;
            pool.preempt_after = Some(Span::secs(seconds.into()));
        }
        "minSharePreemptionTimeout" | "defaultMinSharePreemptionTimeout" => {
            let why =
                "a pool takes back its whole share or nothing; set preempt_after if you want that";
            return Err(why.to_owned());
        }
        "aclAdministerApps" => return Err(NO_QUEUE_ADMINS.to_owned()),
        "reservation" => {
            return Err("add [pools.NAME.reservations], with the users who may reserve".to_owned());
        }
        _ => return Err(NO_SUCH_SETTING.to_owned()),
    }
    Ok(())
}

/// Reads `1024 mb, 2 vcores`, or `memory-mb=1024, vcores=2`. The parts that can be read are kept.
fn read_resources(text: &str, bound: &mut Bound) -> Result<(), String> {
    let mut unread = Vec::new();
    for part in text.split(',').map(str::trim) {
        match with_resource(*bound, part) {
            Some(changed) => *bound = changed,
            None => unread.push(part),
        }
    }
    let unread = unread.join(", ");
    if unread.is_empty() {
        return Ok(());
    }
    Err(format!("{unread:?} is no fixed amount of CPUs, memory or GPUs; write one"))
}

/// `bound`, with the one resource that `part` names set to its amount.
fn with_resource(mut bound: Bound, part: &str) -> Option<Bound> {
    // A percent sign stays with the number, which then does not parse.
    let number = part.trim_matches(|mark: char| !mark.is_ascii_digit() && mark != '%');
    let unit = part.replace(number, "");
    match unit.trim_matches(|mark: char| mark.is_whitespace() || mark == '=') {
        "mb" | "memory-mb" => bound.memory = Some(Mib(number.parse().ok()?)),
        "vcores" => bound.cpus = Some(number.parse().ok()?),
        "yarn.io/gpu" => bound.gpus = Some(number.parse().ok()?),
        _ => return None,
    }
    Some(bound)
}
