use maud::{Markup, html};
use rota_model::reservation::{ReservationRequest, ReservationView, Stage};
use rota_model::units::{Mib, Milli, Span, parse_time};
use rota_model::{Amount, Invalid, Timestamp, invalid};
use rota_protocol::calls::{ListReservations, Reserve};
use rota_protocol::{Failure, failure};
use serde::Deserialize;

use super::{Page, Visit, badge, stretch, time};

const ROWS: usize = 200;

/// As it was typed, so that it can be shown again.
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

impl Form {
    async fn reserve(&self, visit: &Visit, dry_run: bool) -> Result<ReservationView, Failure> {
        let request = self.request(visit.visitor.cluster.clock.wall())?;
        let view = visit.visitor.call(Reserve { request, dry_run, ..Reserve::default() }).await?;
        let advice = view
            .earliest_deadline
            .map(|it| format!("; the earliest deadline is {it}"))
            .unwrap_or_default();
        if view.accepted {
            Ok(view)
        } else {
            Err(failure!(Refused, "Refused: {}{advice}", view.message.unwrap_or_default()))
        }
    }

    fn request(&self, now: Timestamp) -> Result<ReservationRequest, Invalid> {
        fn or<'a>(text: &'a str, usual: &'a str) -> &'a str {
            if text.trim().is_empty() { usual } else { text.trim() }
        }
        let number =
            |text| or(text, "1").parse().map_err(|_| invalid!("{text:?} is not a whole number"));
        let container = Amount {
            cpu_milli: or(&self.cpus, "1").parse::<Milli>()?.0,
            memory_mib: or(&self.memory, "0M").parse::<Mib>()?.0,
            gpu_milli: 0,
        };
        let stage = Stage {
            container,
            count: number(&self.count)?,
            gang: number(&self.gang)?,
            duration: self.duration.parse::<Span>()?.0,
        };
        let deadline = parse_time(&self.by, now, &jiff::tz::TimeZone::system())?;
        Ok(ReservationRequest { deadline, stages: vec![stage], ..ReservationRequest::default() })
    }
}

pub(super) async fn book(visit: &Visit, form: Form) -> Result<Page, Failure> {
    form.reserve(visit, false).await.map(|_| Page::GoTo("/reservations".to_owned()))
}

pub(super) async fn show(visit: &Visit, form: Form) -> Result<Page, Failure> {
    let booked =
        visit.visitor.call(ListReservations { after: None, limit: ROWS, all: false }).await?;
    let preview = if form.by.is_empty() { None } else { Some(form.reserve(visit, true).await) };
    let rows: Vec<_> = booked.iter().chain(preview.iter().flatten()).collect();
    let fields = [
        ("CPUs each", "cpus", &form.cpus, "1"),
        ("Memory each", "memory", &form.memory, "4G"),
        ("How many", "count", &form.count, "1"),
        ("Together", "gang", &form.gang, "1"),
        ("For how long", "duration", &form.duration, "1h30m"),
        ("Done by", "by", &form.by, "+6h"),
    ];
    let body = html! {
        form action="/reservations" {
            @for (label, name, value, hint) in fields { label { (label) input name=(name) value=(value) placeholder=(hint) required[name == "duration" || name == "by"]; } }
            button #preview { "Preview" }
            @if matches!(preview, Some(Ok(_))) { button #book formmethod="post" { "Book it" } }
        }
        @if let Some(Err(failure)) = &preview { p.empty role="alert" { (failure) } }
        div #plan data-live {
            @if rows.is_empty() { p.empty { "Nothing is booked. Fill in the form to see where a reservation would go." } }
            @else { (timeline(&rows, visit.visitor.cluster.clock.wall())) }
        }
    };
    Ok(Page::Show("Reservations".to_owned(), body))
}

fn timeline(rows: &[&ReservationView], now: Timestamp) -> Markup {
    let last = rows.iter().map(|view| view.deadline).fold(now, Timestamp::max);
    html! {
        .card.scroll { table {
            tr { @for name in ["Id", "User", "State", "Peak CPUs", "Starts"] { th { (name) } } th.wide { .ends { "now" (time(Some(last))) } } th { "Note" } }
            @for view in rows {
                @let state = view.state.unwrap_or_default();
                tr {
                    td { @if let Some(id) = view.id { (id) } } td { (view.user) }
                    td { @if view.id.is_some() { (badge(state)) } @else { b { "preview" } } }
                    td { (Milli(view.allocation.iter().map(|run| run.cpus.0).max().unwrap_or(0))) } td { (time(view.start)) }
                    td.wide { .track { @for run in &view.allocation { (stretch(run.start.0, run.end.0, &(now.0..last.0), state)) } } }
                    td title=[&view.message] { @if let Some(period) = view.period_s { "every " (Span::secs(period as u64)) " " } (view.message.as_deref().unwrap_or("")) }
                }
            }
        } }
    }
}
