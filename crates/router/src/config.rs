//! What a router's configuration must hold, and what it must not.

use rota_model::config::{Config, PoolConfig, UserConfig};
use rota_model::{Invalid, Name, invalid};
use rota_protocol::Ticket;

/// Checks what a file must hold, beyond being valid, to be a router's or a manager's.
pub fn check_config(config: &Config, is_router: bool) -> Result<(), Invalid> {
    if is_router && config.members.is_empty() {
        return Err(invalid!("a router needs members; add [members.NAME] with a ticket"));
    }
    if !is_router && !config.members.is_empty() {
        return Err(invalid!("[members] is for `rota router`; run that, or remove it"));
    }
    if is_router && let Some(key) = key_for_members(config) {
        return Err(invalid!(
            "{key} has no effect at a router, which places nothing; set it at the members"
        ));
    }
    member_tickets(config)?;
    Ok(())
}

/// The first key that is set, of those that only a scheduler with nodes can keep to.
fn key_for_members(config: &Config) -> Option<String> {
    let first_set = |keys: &[(&'static str, bool)]| {
        keys.iter().find(|(_, is_set)| *is_set).map(|&(key, _)| key)
    };
    let unset = PoolConfig::default();
    for (name, pool) in &config.pools {
        let key = first_set(&[
            ("weight", pool.weight != unset.weight),
            ("priority", pool.priority != unset.priority),
            ("min", pool.min != unset.min),
            ("order", pool.order != unset.order),
            ("require", pool.require != unset.require),
            ("preempt_after", pool.preempt_after != unset.preempt_after),
            ("preemptable", pool.preemptable != unset.preemptable),
            ("half_life", pool.half_life != unset.half_life),
            ("reservations", pool.reservations != unset.reservations),
        ]);
        if let Some(key) = key {
            return Some(format!("pools.{name}.{key}"));
        }
    }
    if let Some((name, _)) =
        config.users.iter().find(|(_, user)| user.weight != UserConfig::default().weight)
    {
        return Some(format!("users.{name}.weight"));
    }
    let unset = Config::default();
    let key = first_set(&[
        ("policy", config.policy != unset.policy),
        ("[reservations]", config.reservations != unset.reservations),
        ("[slots]", config.slots != unset.slots),
        ("[locality]", config.locality != unset.locality),
    ]);
    key.map(str::to_owned)
}

/// Each member's name and ticket, by name.
pub(crate) fn member_tickets(config: &Config) -> Result<Vec<(Name, Ticket)>, Invalid> {
    let mut tickets = Vec::new();
    for (name, member) in &config.members {
        let ticket =
            member.ticket.parse().map_err(|cause| invalid!("members.{name}.ticket: {cause}"))?;
        tickets.push((name.clone(), ticket));
    }
    Ok(tickets)
}
