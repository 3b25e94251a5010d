//! A framework's connection to a router. It has a session at each member, with the same ask ids.
//!
//! The relay keeps nothing that the framework would not say again. So when a member comes or goes
//! it hangs up, and the framework's next connection is split afresh.

use std::collections::HashMap;
use std::io;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rota_federation::{Split, route};
use rota_model::ask::{Ask, AskId, Shape};
use rota_model::{Amount, Name};
use rota_protocol::calls::MemberState;
use rota_protocol::handshake::Caller;
use rota_protocol::session::{FromFramework, Start, ToFramework};
use rota_protocol::{Code, Document, Failure, Wire, failure};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::Federation;
use super::legs::{Leg, PATIENCE, attach_all, pump};
use crate::{Cluster, FrameworkLink};

struct Relay<'a> {
    cluster: &'a Cluster,
    federation: &'a Federation,
    pool: Name,
    /// By member.
    legs: Vec<Option<UnboundedSender<FromFramework>>>,
    handed: Vec<u64>,
    home: Option<usize>,
    owners: HashMap<AskId, usize>,
}

/// `own` is the router's record of the session, which gives it its id, its timeout and its end.
pub(crate) async fn relay_session(
    cluster: &Cluster,
    federation: &Federation,
    mut client: Wire,
    (own, mut notices): (FrameworkLink, UnboundedReceiver<ToFramework>),
    (caller, holding): (Caller, Vec<AskId>),
) -> io::Result<()> {
    let Some(ToFramework::Attached { job, timeout: silence, .. }) = notices.recv().await else {
        return Ok(());
    };
    let view = crate::service::find(cluster, job).await.map_err(io::Error::other)?;
    let start = Start {
        name: view.name.clone(),
        pool: Some(view.pool.clone()),
        priority: view.priority,
        deadline: view.deadline,
    };
    let attached = attach_all(cluster, federation, job, &caller.user, (&start, &holding))
        .await
        .map_err(io::Error::other)?;
    let may_return: Vec<_> = attached.iter().map(|it| it.as_ref().is_err_and(is_passing)).collect();
    if let Some(Err(refusal)) = attached
        .first()
        .filter(|_| attached.iter().all(Result::is_err) && !may_return.contains(&true))
    {
        own.deliver(FromFramework::End { succeeded: false });
        return client.writer.send(&ToFramework::Closed(Some(refusal.clone()))).await;
    }

    let (handed, owners) = (vec![0; attached.len()], HashMap::new());
    let mut relay = Relay {
        cluster,
        federation,
        pool: view.pool.clone(),
        legs: Vec::new(),
        handed,
        home: None,
        owners,
    };
    let ((inbox, mut heard), mut pumps) = (mpsc::channel(1), FuturesUnordered::new());
    for (member, leg) in attached.into_iter().enumerate() {
        relay.legs.push(leg.ok().map(|Leg { wire, kept, .. }| {
            let (outbox, queued) = mpsc::unbounded_channel();
            relay.owners.extend(kept.into_iter().map(|ask| (ask, member)));
            pumps.push(pump(member, wire, queued, inbox.clone()));
            outbox
        }));
    }
    let kept = relay.owners.keys().copied().collect();
    client.writer.send(&ToFramework::Attached { job, timeout: silence, kept }).await?;

    let mut checks = tokio::time::interval_at(Instant::now() + PATIENCE, PATIENCE);
    // Once it is ending: how, and the router's own word if that came first.
    let (mut ending, mut closed) = (None, None);
    loop {
        tokio::select! {
            Some((member, message)) = heard.recv() => client.writer.send(&relay.pass_up(member, message)).await?,
            Some(_) = pumps.next() => if ending.is_none() { return Ok(()) },
            Some(notice) = notices.recv() => match notice {
                ToFramework::Closed(_) => {
                    relay.end(*ending.get_or_insert(false));
                    closed = Some(notice);
                }
                _ => client.writer.send(&notice).await?,
            },
            message = client.reader.receive() => match message? {
                FromFramework::Beat => own.deliver(FromFramework::Beat),
                FromFramework::End { succeeded } => relay.end(*ending.insert(succeeded)),
                message => {
                    let asks = relay.pass_down(message);
                    // Otherwise they are sent again when a member returns.
                    if !asks.is_empty() && !may_return.contains(&true) {
                        let refusal = failure!(Refused, "no member that takes this session has a weight in its pool");
                        client.writer.send(&ToFramework::Rejected(asks, refusal)).await?;
                    }
                }
            },
            _ = checks.tick(), if ending.is_none() => {
                let mut members = federation.members.iter().zip(&may_return);
                if members.any(|(member, &may)| may && member.state() == MemberState::Up) {
                    return Ok(());
                }
            }
        }
        match (ending.filter(|_| pumps.is_empty()), &closed) {
            (Some(_), Some(closed)) => return client.writer.send(closed).await,
            (Some(succeeded), None) => own.deliver(FromFramework::End { succeeded }),
            (None, _) => {}
        }
    }
}

fn is_passing(failure: &Failure) -> bool {
    matches!(failure.code, Code::Unavailable | Code::SafeMode)
}

impl Relay<'_> {
    fn send(&self, member: usize, message: FromFramework) {
        self.legs[member].iter().for_each(|leg| _ = leg.send(message.clone()));
    }

    fn end(&self, succeeded: bool) {
        (0..self.legs.len()).for_each(|member| self.send(member, FromFramework::End { succeeded }));
    }

    fn pass_up(&mut self, member: usize, mut message: ToFramework) -> ToFramework {
        match &mut message {
            ToFramework::Granted(grants) => grants
                .iter_mut()
                .for_each(|it| it.node = self.federation.members[member].link.qualify(&it.node)),
            ToFramework::Revoked(asks) => {
                asks.iter().for_each(|(ask, _)| _ = self.owners.remove(ask))
            }
            ToFramework::Rejected(asks, _) => {
                asks.iter().for_each(|ask| _ = self.owners.remove(ask))
            }
            _ => {}
        }
        message
    }

    /// Returns the asks that no member can take.
    fn pass_down(&mut self, message: FromFramework) -> Vec<AskId> {
        match message {
            FromFramework::Ask { shapes, places, asks } => {
                let ids = asks.iter().map(|ask| ask.id).collect();
                let Some(parts) = self.split(&shapes, &places, asks) else { return ids };
                for (member, asks) in parts.into_iter().enumerate() {
                    self.owners.extend(asks.iter().map(|ask| (ask.id, member)));
                    let places =
                        places.iter().map(|it| self.federation.members[member].link.localise(it));
                    if !asks.is_empty() {
                        self.send(
                            member,
                            FromFramework::Ask {
                                shapes: shapes.clone(),
                                places: places.collect(),
                                asks,
                            },
                        );
                    }
                }
            }
            FromFramework::Release(asks) => {
                let mut parts = HashMap::<usize, Vec<_>>::new();
                for (ask, member) in asks.iter().filter_map(|ask| self.owners.remove_entry(ask)) {
                    parts.entry(member).or_default().push(ask);
                }
                parts
                    .into_iter()
                    .for_each(|(member, asks)| self.send(member, FromFramework::Release(asks)));
            }
            FromFramework::Launch { ask, .. } if self.owners.contains_key(&ask) => {
                self.send(self.owners[&ask], message)
            }
            _ => {}
        }
        Vec::new()
    }

    /// Each member's asks.
    fn split(
        &mut self,
        shapes: &Document<Vec<Shape>>,
        names: &[Name],
        asks: Vec<Ask>,
    ) -> Option<Vec<Vec<Ask>>> {
        let (config, places) = (self.cluster.config(), self.federation.places.borrow());
        let (policy, mut rng) = (config.federation_of(Some(&self.pool)), fastrand::Rng::new());
        let size = shapes.read().ok().and_then(|shapes| Some(shapes.first()?.resources.amount));
        let mut members = self.federation.survey(size.unwrap_or(Amount::ZERO));
        for (member, leg) in members.iter_mut().zip(&self.legs) {
            (member.active, member.timed_out) = (leg.is_some(), false);
        }
        self.home = self.home.or_else(|| route(policy, &members, &places, names, &mut rng));
        let split = Split::new(policy, &members, &places, self.home?).ok()?;
        let (mut parts, mut anywhere) = (vec![Vec::new(); members.len()], Vec::new());
        for ask in asks {
            let preferred = ask
                .places
                .iter()
                .take(ask.preferred as usize)
                .filter_map(|&at| names.get(at as usize));
            match preferred.into_iter().find_map(|place| split.for_node(place, &mut rng)) {
                Some(member) => parts[member].push(ask),
                None => anywhere.push(ask),
            }
        }
        let counts = split.deal(&self.handed, anywhere.len() as u32, &[], &mut rng);
        let mut anywhere = anywhere.into_iter();
        for ((part, handed), count) in parts.iter_mut().zip(&mut self.handed).zip(counts) {
            part.extend(anywhere.by_ref().take(count as usize));
            *handed += u64::from(count);
        }
        Some(parts)
    }
}
