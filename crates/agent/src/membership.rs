//! Which name and credential an agent uses, given what it kept and what it was started with.

use std::net::{IpAddr, UdpSocket};

use rota_model::Name;
use rota_protocol::{Login, Ticket};
use serde::{Deserialize, Serialize};

/// What an agent keeps once it has joined, so that it needs neither its ticket nor its name again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub login: Login,
    pub name: Name,
}

impl Membership {
    /// The membership of an agent that is started with a ticket, or `None` if the kept one stands.
    ///
    /// The kept one stands when the ticket and the name are the same as before, so a command line
    /// with `--join` can be run again after its ticket is used up.
    pub fn for_ticket(ticket: Ticket, name: &Name, kept: Option<&Self>) -> Option<Self> {
        let login = match kept {
            Some(kept) if kept.name == *name && kept.login.ticket.secret == ticket.secret => {
                return None;
            }
            // Within one cluster the old credential may still be good, where the new ticket is not.
            Some(kept) if kept.login.ticket.fingerprint == ticket.fingerprint => {
                Login { ticket, credential: kept.login.credential }
            }
            _ => Login::from(ticket),
        };
        Some(Self { login, name: name.clone() })
    }
}

/// This machine's address on the route to the first of a ticket's managers that has a route.
pub fn address_towards(ticket: &Ticket) -> Option<IpAddr> {
    ticket.addresses.iter().find_map(|manager| {
        let is_ipv6 = manager.starts_with('[');
        let socket = UdpSocket::bind(if is_ipv6 { "[::]:0" } else { "0.0.0.0:0" }).ok()?;
        // Connecting a UDP socket picks a route, and sends nothing.
        socket.connect(manager).ok()?;
        Some(socket.local_addr().ok()?.ip())
    })
}

#[cfg(test)]
mod tests {
    use rota_protocol::Secret;
    use rota_protocol::tls::Identity;

    use super::*;

    fn ticket_of_new_cluster() -> Ticket {
        let fingerprint = Identity::generate().unwrap().fingerprint();
        Ticket { addresses: Vec::new(), fingerprint, secret: Secret::random() }
    }

    #[test]
    fn a_credential_is_kept_within_its_cluster_and_never_shown_to_another() {
        let ticket = ticket_of_new_cluster();
        let kept = Membership::for_ticket(ticket.clone(), &"a".into(), None).unwrap();
        let restart = |ticket: &Ticket, name: &str| {
            Membership::for_ticket(ticket.clone(), &name.into(), Some(&kept))
        };
        assert_eq!(restart(&ticket, "a"), None);

        let renamed = restart(&ticket, "b").unwrap();
        assert_eq!(renamed, Membership { login: kept.login.clone(), name: "b".into() });

        let second_ticket = Ticket { secret: Secret::random(), ..ticket };
        let rejoined = restart(&second_ticket, "a").unwrap();
        assert_eq!(rejoined.login.ticket, second_ticket);
        assert_eq!(rejoined.login.credential, kept.login.credential);

        let moved = restart(&ticket_of_new_cluster(), "a").unwrap();
        assert_ne!(moved.login.credential, kept.login.credential);
    }
}
