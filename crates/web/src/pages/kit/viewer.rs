//! Who is looking at a page: what they may do, and their time zone.

use std::time::Duration;

use actix_web::HttpRequest;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use rota_manager::Serve;
use rota_model::config::ReservationsConfig;
use rota_model::units::parse_time;
use rota_model::{Invalid, Name, Timestamp};
use rota_protocol::{Failure, failure};

use crate::auth::Visitor;

/// `zone.js` keeps the browser's time zone in this cookie.
const ZONE_COOKIE: &str = "rota-zone";
/// A node that hangs must not keep the rest of a page, and its buttons, from being shown.
const NODE_PATIENCE: Duration = Duration::from_secs(2);

/// A visitor with a browser. Times are shown, and read, in that browser's zone.
pub(crate) struct Viewer {
    pub(crate) visitor: Visitor,
    zone: TimeZone,
}

impl Viewer {
    /// A browser that has not named its zone gets UTC.
    pub(super) async fn of(request: &HttpRequest) -> Result<Self, Failure> {
        let named = request.cookie(ZONE_COOKIE).and_then(|name| TimeZone::get(name.value()).ok());
        Ok(Self { visitor: Visitor::of(request).await?, zone: named.unwrap_or(TimeZone::UTC) })
    }

    pub(crate) async fn call<C: Serve>(&self, call: C) -> Result<C::Reply, Failure> {
        self.visitor.call(call).await
    }

    /// Waits only briefly for something that nodes must answer.
    pub(crate) async fn briefly<T>(
        answer: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let slow = |_| failure!(Unavailable, "a node is slow to answer");
        tokio::time::timeout(NODE_PATIENCE, answer).await.map_err(slow)?
    }

    pub(crate) fn user(&self) -> &Name {
        &self.visitor.caller.user
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.visitor.caller.is_admin()
    }

    /// Whether they may change, and look into, what belongs to `owner`.
    pub(crate) fn may_act_for(&self, owner: &Name) -> bool {
        self.user() == owner || self.is_admin()
    }

    /// Whether some plan takes their reservations. At a router, only the members know that.
    pub(crate) fn may_reserve(&self) -> bool {
        let config = self.visitor.manager.config();
        let admits = |plan: &ReservationsConfig| {
            plan.users.iter().any(|user| user == self.user() || user == "*")
        };
        let mut pools_plans = config.pools.values().filter_map(|pool| pool.reservations.as_ref());
        self.is_admin()
            || self.is_at_router()
            || admits(&config.reservations)
            || pools_plans.any(admits)
    }

    pub(crate) fn is_at_router(&self) -> bool {
        !self.visitor.manager.config().members.is_empty()
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.visitor.now()
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub(crate) fn local(&self, time: Timestamp) -> ZonedDateTime {
        jiff::Timestamp::from(time).to_zoned_datetime(self.zone.clone())
    }

    /// A time with its zone, and with its date unless that is today.
    pub(crate) fn time(&self, time: Timestamp) -> Markup {
        let local = self.local(time);
        let is_today = local.date() == self.local(self.now()).date();
        let pattern = if is_today { "%T %Z" } else { "%F %T %Z" };
        html! { time datetime=(time) { (local.strftime(pattern)) } }
    }

    /// A time as it would be typed into a form.
    pub(crate) fn typed_time(&self, time: Timestamp) -> String {
        self.local(time).strftime("%F %T").to_string()
    }

    pub(crate) fn parse_time(&self, text: &str) -> Result<Timestamp, Invalid> {
        parse_time(text, self.now(), &self.zone)
    }

    /// Reads a field that was filled in with `old`. Left as it was, it is exactly that, even in the
    /// hour that a clock shows twice.
    pub(crate) fn edited_time(&self, text: &str, old: Timestamp) -> Result<Timestamp, Invalid> {
        if text == self.typed_time(old) { Ok(old) } else { self.parse_time(text) }
    }

    /// One of the manager's messages, with its commands as code and its times in this zone.
    pub(crate) fn message(&self, text: &str) -> Markup {
        html! {
            @for (place, piece) in text.split('`').enumerate() {
                @if place % 2 == 1 {
                    code { (piece) }
                } @else {
                    @for word in piece.split_inclusive(' ') { (self.word(word)) }
                }
            }
        }
    }

    fn word(&self, word: &str) -> Markup {
        let bare = word.trim_end_matches([' ', ',', ';', '.', ':', ')']);
        match bare.ends_with('Z').then(|| bare.parse::<jiff::Timestamp>()) {
            Some(Ok(time)) => html! { (self.time(time.into())) (word[bare.len()..]) },
            _ => html! { (word) },
        }
    }

    /// A failure, where a screen reader announces it.
    pub(crate) fn alert(&self, failure: Option<&Failure>) -> Markup {
        html! {
            @if let Some(failure) = failure {
                p.notice.failed.sentence role="alert" { (self.message(&failure.message)) "." }
            }
        }
    }
}
