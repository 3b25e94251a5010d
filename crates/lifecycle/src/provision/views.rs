//! What `rota providers` and `rota why` say.

use rota_model::provider::{ProviderView, StartState, StartView};
use rota_model::units::Span;
use rota_model::view::{Explanation, Reason};
use rota_scheduler::Census;

use super::forecast::suits;
use super::state::{Phase, Provider, Provisioner, Start};
use crate::machine::World;

impl Provisioner {
    pub fn views(&self, world: &World) -> Vec<ProviderView> {
        self.providers.values().map(|provider| provider.view(world)).collect()
    }

    /// Adds to the scheduler's explanation what the providers are doing for the job. `census` is of
    /// that job alone.
    pub fn explain(&self, world: &World, mut census: Census, mut why: Explanation) -> Explanation {
        let Some(work) = census.waiting.first() else { return why };
        if !matches!(why.reason, Some(Reason::NoNodeFits | Reason::Resources | Reason::Priority)) {
            return why;
        }
        self.label_offers(&mut census.offers);
        let offers = census.offers.iter().filter(|offer| self.takes(offer) && suits(offer, work));
        let providers: Vec<_> = offers.map(|offer| &self.providers[&offer.provider]).collect();
        let has_no_node = why.reason == Some(Reason::NoNodeFits);
        if providers.is_empty() {
            // The census has only work that an offer fits, apart from whose work it takes.
            if has_no_node {
                why.message.push_str("; the providers' nodes would not take work from its user");
                why.advice = Some("ask an admin to set trust_all_users for a provider".to_owned());
            }
            return why;
        }

        let states: Vec<_> = providers.iter().map(|provider| provider.describe(world)).collect();
        if has_no_node {
            why.message = format!("needs {}, and waits for a new node", work.amount);
            why.advice = None;
        }
        why.message = format!("{}; {}", why.message, states.join("; "));
        if providers.iter().all(|provider| provider.health.failures_in_a_row > 0) {
            why.advice =
                Some("mend that, and run `rota config reload`; see `rota providers`".to_owned());
        }
        why
    }
}

impl Provider {
    fn view(&self, world: &World) -> ProviderView {
        let starts: Vec<_> = self.starts.values().map(Start::view).collect();
        let count = |state| starts.iter().filter(|start| start.state == state).count() as u32;
        let last_error = self.health.last_error.as_ref();
        ProviderView {
            name: self.name.clone(),
            kind: self.config.kind,
            size: self.config.node_spec().resources.into(),
            nodes: count(StartState::Joined),
            queued: count(StartState::Queued),
            max_nodes: if self.is_configured { self.config.max_nodes } else { 0 },
            start_time_s: self.start_time().as_secs_f64(),
            last_error: last_error.map(|(error, _)| error.clone()),
            last_error_at: last_error.map(|&(_, time)| time),
            retry_at: self.rests_until(world.now).map(|until| world.wall + until.since(world.now)),
            starts,
        }
    }

    /// What it is doing about work that waits.
    fn describe(&self, world: &World) -> String {
        let name = &self.name;
        let queued = self.queued();
        let start_time = Span::secs(self.start_time().as_secs().max(1));
        if let (1.., Some((error, _))) = (self.health.failures_in_a_row, &self.health.last_error) {
            let rest = self.rests_until(world.now).map(|until| until.since(world.now));
            let next = match rest {
                Some(rest) => format!("tries again in {}", Span::secs(rest.as_secs() + 1)),
                None => "is trying again".to_owned(),
            };
            format!("provider {name} failed, and {next}: {error}")
        } else if let Some(first) = queued.first() {
            let reason = first.reason.as_ref().map(|reason| format!(" ({reason})"));
            format!(
                "provider {name} has {} node(s) queued{}, and a start takes about {start_time}",
                queued.len(),
                reason.unwrap_or_default()
            )
        } else if self.places_left() == 0 {
            format!("provider {name} is at its max_nodes, {}", self.config.max_nodes)
        } else {
            format!("provider {name} adds a node if that is worth a start of about {start_time}")
        }
    }
}

impl Start {
    fn view(&self) -> StartView {
        let state = match self.phase {
            Phase::Submitting | Phase::InDoubt { .. } | Phase::Queued { .. } => StartState::Queued,
            Phase::Joined(_) => StartState::Joined,
            Phase::Ending { .. } | Phase::Stopped => StartState::Ending,
        };
        StartView {
            node: self.record.node.clone(),
            state,
            asked_at: self.record.asked_at,
            outer_id: self.record.outer_id.clone(),
            reason: self.reason.clone(),
        }
    }
}
