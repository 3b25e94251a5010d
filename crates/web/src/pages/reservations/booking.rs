//! The page that makes or changes a reservation: a form, its preview, and a button that books that.

use maud::{Markup, html};
use rota_model::reservation::{Purpose, ReservationRequest};
use rota_protocol::{Failure, failure};

use super::form::Form;
use super::offer::{Application, Offer, Preview, Terms};
use super::shared::{Existing, time_and_place};
use crate::pages::kit::form::{filled, hidden, key};
use crate::pages::kit::parts::card;
use crate::pages::kit::{Answer, Page, Request, Viewer, reservation_path};

/// The form, and the reservation that it changes.
struct Draft<'a> {
    viewer: &'a Viewer,
    path: &'a str,
    form: Form,
    existing: Option<Existing>,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let mut draft = Draft::read(request).await?;
    if filled(&draft.form.by).is_some() {
        return Ok(draft.page_with_preview(None).await);
    }
    if let Some(existing) = &draft.existing {
        draft.form = Form::of(&existing.request, draft.viewer);
    }
    Ok(draft.page(None, html! {}))
}

pub(crate) async fn book(request: &Request) -> Result<Answer, Failure> {
    let draft = Draft::read(request).await?;
    let terms: Terms = request.read()?;
    let booked = match draft.application() {
        Ok(application) => application.book(&terms, request.nonce()).await,
        Err(failure) => Err(failure),
    };
    Ok(match booked {
        Ok(Some(id)) => Answer::Redirect(reservation_path(id)),
        Ok(None) => {
            let stale = failure!(
                Refused,
                "nothing was booked, since the place that was shown has gone. This is how it stands now"
            );
            draft.page_with_preview(Some(stale)).await
        }
        Err(failure) => draft.page(Some(&failure), html! {}),
    })
}

impl<'a> Draft<'a> {
    async fn read(request: &'a Request) -> Result<Self, Failure> {
        let viewer = &request.viewer;
        if !viewer.may_reserve() {
            return Err(failure!(
                Forbidden,
                "you may not reserve; an admin can add you to `users` in [reservations]"
            ));
        }
        let existing = Existing::own(request).await?;
        if existing.as_ref().is_some_and(|existing| existing.request.purpose != Purpose::Room) {
            return Err(failure!(Invalid, "this form changes neither maintenance nor a deadline"));
        }
        Ok(Self { viewer, path: request.http.path(), form: request.read()?, existing })
    }

    fn old_request(&self) -> ReservationRequest {
        self.existing.as_ref().map(|existing| existing.request.clone()).unwrap_or_default()
    }

    fn application(&self) -> Result<Application<'a>, Failure> {
        Ok(Application {
            viewer: self.viewer,
            request: self.form.to_request(&self.old_request(), self.viewer)?,
            replaces: self.existing.as_ref().map(|existing| existing.id),
        })
    }

    async fn preview(&self) -> Result<Preview, Failure> {
        self.application()?.preview(filled(&self.form.from).is_none()).await
    }

    async fn page_with_preview(&self, failure: Option<Failure>) -> Answer {
        let Preview { refusal, offer } = match self.preview().await {
            Ok(preview) => preview,
            Err(failure) => return self.page(Some(&failure), html! {}),
        };
        let preview = html! {
            @if let Some(cause) = &refusal {
                p #refusal.notice.failed role="alert" { "Refused: " (self.viewer.message(cause)) "." }
            }
            @if let Some(offer) = &offer { (self.offer_card(offer, refusal.is_some())) }
        };
        self.page(failure.as_ref(), preview)
    }

    /// Its button books what it shows, whatever has been typed into the form since.
    fn offer_card(&self, offer: &Offer, is_alternative: bool) -> Markup {
        let body = html! {
            dl { (time_and_place(self.viewer, &offer.view)) }
            p { small {
                @if offer.begins_at_once { "It begins as soon as it is booked. " }
                "Its nodes may change until it begins."
            } }
            form #book method="post" action=(self.path) {
                (hidden(&self.form))
                (hidden(&offer.terms))
                (key())
                button.primary { @if is_alternative { "Book this instead" } @else { "Book it" } }
            }
        };
        let title = if is_alternative {
            "With a later deadline, it would go here"
        } else {
            "It would go here"
        };
        card("preview", title, body)
    }

    fn page(&self, failure: Option<&Failure>, preview: Markup) -> Answer {
        let body = html! {
            (self.viewer.alert(failure))
            (preview)
            form.card.fields action=(self.path) {
                (self.form.fields(&self.old_request(), self.viewer))
                .whole.actions { button { "Preview" } }
            }
        };
        let title = match &self.existing {
            Some(existing) => format!("Change reservation {}", existing.id),
            None => "Reserve".to_owned(),
        };
        Page::still(title, body).showing(failure).into()
    }
}
