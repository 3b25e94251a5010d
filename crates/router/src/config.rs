//! `[members]` in the configuration.

use rota_model::config::Config;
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
    member_tickets(config)?;
    Ok(())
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
