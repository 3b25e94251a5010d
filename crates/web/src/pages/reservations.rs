//! The reservations on a timeline, with a form that previews and books one.

use std::ops::Range;

use maud::{Markup, html};
use rota_model::reservation::{ReservationRequest, ReservationView, Stage};
use rota_model::units::{Mib, Milli, Span, parse_time};
use rota_model::{Amount, Invalid, Timestamp, invalid};
use rota_protocol::calls::{ListReservations, Reserve};
use rota_protocol::{Failure, failure};
use serde::Deserialize;

use super::page::{Page, PageRequest};
use super::parts::{badge, bar, headings, time, time_or_dash};
use crate::auth::Visitor;

const ROWS: usize = 200;

/// The form as it was typed, so that it can be shown again.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Form {
    cpus: String,
    memory: String,
    count: String,
    gang: String,
    duration: String,
    by: String,
}

pub(super) async fn book(request: PageRequest<Form>) -> Result<Page, Failure> {
    let call = request.fields.to_call(request.visitor.now())?;
    reserve(&request.visitor, call).await?;
    Ok(Page::Redirect("/reservations".to_owned()))
}

pub(super) async fn show(request: PageRequest<Form>) -> Result<Page, Failure> {
    let PageRequest { visitor, fields: form, .. } = request;
    let mut rows = visitor.call(ListReservations { after: None, limit: ROWS, all: false }).await?;
    let mut can_book = false;
    let mut refusal = None;
    if !form.by.is_empty() {
        match preview(&visitor, &form).await {
            Ok(view) => {
                rows.push(view);
                can_book = true;
            }
            Err(failure) => refusal = Some(failure),
        }
    }
    let body = html! {
        form action="/reservations" {
            (form.inputs())
            button #preview { "Preview" }
            @if can_book { button #book formmethod="post" { "Book it" } }
        }
        @if let Some(failure) = refusal { p.empty role="alert" { (failure) } }
        div #plan data-live {
            @if rows.is_empty() {
                p.empty { "Nothing is booked. Fill in the form to see where a reservation would go." }
            } @else {
                (timeline(&rows, visitor.now()))
            }
        }
    };
    Ok(Page::titled("Reservations", body))
}

async fn preview(visitor: &Visitor, form: &Form) -> Result<ReservationView, Failure> {
    reserve(visitor, Reserve { dry_run: true, ..form.to_call(visitor.now())? }).await
}

/// Makes the call, and turns a refusal into a failure.
async fn reserve(visitor: &Visitor, call: Reserve) -> Result<ReservationView, Failure> {
    let view = visitor.call(call).await?;
    if view.accepted {
        return Ok(view);
    }
    let cause = view.message.unwrap_or_default();
    Err(match view.earliest_deadline {
        Some(deadline) => {
            failure!(Refused, "Refused: {cause}; the earliest deadline is {deadline}")
        }
        None => failure!(Refused, "Refused: {cause}"),
    })
}

impl Form {
    fn to_call(&self, now: Timestamp) -> Result<Reserve, Invalid> {
        let container = Amount {
            cpu_milli: or_default(&self.cpus, "1").parse::<Milli>()?.0,
            memory_mib: or_default(&self.memory, "0M").parse::<Mib>()?.0,
            gpu_milli: 0,
        };
        let stage = Stage {
            container,
            count: count_or_one(&self.count)?,
            gang: count_or_one(&self.gang)?,
            duration: self.duration.parse::<Span>()?.0,
        };
        let deadline = parse_time(&self.by, now, &jiff::tz::TimeZone::system())?;
        let request = ReservationRequest { deadline, stages: vec![stage], ..Default::default() };
        Ok(Reserve { request, ..Reserve::default() })
    }

    fn inputs(&self) -> Markup {
        let inputs = [
            ("CPUs each", "cpus", &self.cpus, "1"),
            ("Memory each", "memory", &self.memory, "4G"),
            ("How many", "count", &self.count, "1"),
            ("Together", "gang", &self.gang, "1"),
            ("For how long", "duration", &self.duration, "1h30m"),
            ("Done by", "by", &self.by, "+6h"),
        ];
        html! {
            @for (label, name, value, hint) in inputs {
                @let is_required = matches!(name, "duration" | "by");
                label {
                    (label)
                    input name=(name) value=(value) placeholder=(hint) required[is_required];
                }
            }
        }
    }
}

fn or_default<'a>(typed: &'a str, default: &'a str) -> &'a str {
    if typed.trim().is_empty() { default } else { typed.trim() }
}

fn count_or_one(typed: &str) -> Result<u64, Invalid> {
    or_default(typed, "1").parse().map_err(|_| invalid!("{typed:?} is not a whole number"))
}

fn timeline(rows: &[ReservationView], now: Timestamp) -> Markup {
    let last = rows.iter().map(|view| view.deadline).fold(now, Timestamp::max);
    html! {
        .card.scroll { table {
            tr {
                (headings(&["Id", "User", "State", "Peak CPUs", "Starts"]))
                th.wide { .ends { "now" (time(last)) } }
                th { "Note" }
            }
            @for view in rows { (row(view, &(now.0..last.0))) }
        } }
    }
}

/// A view with no id is a preview.
fn row(view: &ReservationView, track: &Range<i64>) -> Markup {
    let state = view.state.unwrap_or_default();
    let peak_cpus = Milli(view.allocation.iter().map(|run| run.cpus.0).max().unwrap_or(0));
    html! {
        tr {
            td { @if let Some(id) = view.id { (id) } }
            td { (view.user) }
            td { @if view.id.is_some() { (badge(state)) } @else { b { "preview" } } }
            td { (peak_cpus) }
            td { (time_or_dash(view.start)) }
            td.wide { .track {
                @for run in &view.allocation { (bar(run.start.0..run.end.0, track, state)) }
            } }
            td title=[&view.message] {
                @if let Some(period_s) = view.period_s { "every " (Span::secs(period_s as u64)) " " }
                @if let Some(message) = &view.message { (message) }
            }
        }
    }
}
