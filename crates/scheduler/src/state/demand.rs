//! What sessions wait for.

use std::time::Duration;

use rota_model::ask::{Gang, Locality, Shape};
use rota_model::{Moment, Name};

use crate::gangs::GANG_OF_ONE;
use crate::keys::{AccountId, ClassKey, PlaceId, SessionKey, ShapeKey};
use crate::state::ask_queue::{AskQueue, PlaceWishes};
use crate::state::order_tree::VertexId;
use crate::state::waits::Wait;

/// What each of a batch job's tasks, or gangs, needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub shape: Shape,
    pub gang: Option<Gang>,
    /// Nodes or racks, by name.
    pub prefer: Vec<Name>,
    pub exclude: Vec<Name>,
}

/// All that one session waits for of one kind. Ten million tasks are one demand with a count.
///
/// A demand is served one *unit* at a time: one grant, or all the grants of one gang.
pub(crate) struct Demand {
    pub(crate) session: SessionKey,
    pub(crate) account: AccountId,
    pub(crate) class: DemandClass,
    pub(crate) class_key: ClassKey,
    /// The shape that it asked for, if its pool's `require` makes that of its class another.
    pub(crate) own_shape: Option<ShapeKey>,
    pub(crate) prefer: Box<[PlaceId]>,
    /// A framework's asks. A batch job has none.
    pub(crate) queue: AskQueue,
    /// How many units it waits for.
    pub(crate) pending: u64,
    /// How many grants it has.
    pub(crate) granted: u64,
    /// How far from its preferred places it will go without waiting.
    pub(crate) reach: Locality,
    /// Since when it has found nothing within its reach.
    pub(crate) missed_since: Option<Moment>,
    /// Whether its own places were what stopped it when a pass last tried it.
    pub(crate) waits_for_locality: bool,
    /// Whether a pass has held a place for its next unit.
    pub(crate) has_held: bool,
    /// Its vertex in the order tree, which is a child of its class's.
    pub(crate) vertex: VertexId,
    /// How many of its units are counted in its account's `waiting`.
    pub(crate) counted: u64,
    pub(crate) wait: Wait,
    /// Whether its place in the order, and `counted`, are out of date.
    pub(crate) is_stale: bool,
}

/// All that decides whether a demand can be placed, apart from its own timers and asks.
///
/// What stops one of an account's demands stops all those of the same class, so a pass skips them
/// together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct DemandClass {
    pub(crate) shape: ShapeKey,
    pub(crate) time_limit: Option<Duration>,
    /// By how much its job's grace period was longer than the cluster's when it was made.
    pub(crate) extra_grace: Duration,
    pub(crate) gang: Option<Gang>,
    pub(crate) exclude: Box<[PlaceId]>,
    /// Its grants cannot be preempted, so they must fit around the reservations.
    pub(crate) pinned: bool,
    /// Its job runs already, so `max_running_per_user` cannot stop it. This is set only in pools
    /// that have such a limit.
    pub(crate) is_of_running_job: bool,
}

impl DemandClass {
    /// How long a grant may stay, for backfill and estimates: its time limit, and then whatever its
    /// job asked for beyond the cluster's grace period.
    #[inline]
    pub(crate) fn longest_stay(&self) -> Option<Duration> {
        self.time_limit.map(|limit| limit.saturating_add(self.extra_grace))
    }
}

impl Demand {
    /// How many grants one unit is.
    #[inline]
    pub(crate) fn width(&self) -> u64 {
        self.gang().size.into()
    }

    #[inline]
    pub(crate) fn gang(&self) -> Gang {
        self.class.gang.unwrap_or(GANG_OF_ONE)
    }

    /// When the time limit of a grant made at `start` runs out.
    #[inline]
    pub(crate) fn end_if_started(&self, start: Moment) -> Moment {
        self.class.time_limit.map_or(Moment::NEVER, |limit| start + limit)
    }

    /// When a grant made at `start` will have left, by [`DemandClass::longest_stay`].
    pub(crate) fn gone_if_started(&self, start: Moment) -> Moment {
        self.class.longest_stay().map_or(Moment::NEVER, |stay| start + stay)
    }

    /// The shape that it asked for, before its pool had a say.
    pub(crate) fn asked_shape(&self) -> ShapeKey {
        self.own_shape.unwrap_or(self.class.shape)
    }

    /// Whether it is the demand for a request of this class, as that is before any pool has a say.
    pub(crate) fn was_asked_as(&self, class: &DemandClass, prefer: &[PlaceId]) -> bool {
        self.asked_shape() == class.shape
            && self.class.time_limit == class.time_limit
            && self.class.gang == class.gang
            && self.class.exclude == class.exclude
            && *self.prefer == *prefer
    }

    /// Every place that it, or an ask in its queue, names.
    pub(crate) fn places(&self) -> impl Iterator<Item = PlaceId> {
        self.prefer.iter().chain(&self.class.exclude).copied().chain(self.queue.places())
    }

    /// The places of the next unit: those of a framework's first ask, or a batch job's own.
    #[inline]
    pub(crate) fn wishes(&self) -> PlaceWishes<'_> {
        let own = PlaceWishes { prefer: &self.prefer, exclude: &self.class.exclude };
        self.queue.first_wishes().unwrap_or(own)
    }
}
