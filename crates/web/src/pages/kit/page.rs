//! What a page's handler answers with.

use std::time::Duration;

use actix_web::http::StatusCode;
use maud::Markup;
use rota_protocol::Failure;

use crate::problem::status_for;

/// How often a page that costs little is fetched again while it is open.
const USUAL_REFRESH: Duration = Duration::from_millis(1500);
const SLOWEST_REFRESH: Duration = Duration::from_secs(30);

/// The response to a request from a browser.
pub(crate) enum Answer {
    Page(Page),
    /// Some markup that a script puts into the page which it is on.
    Fragment(Markup),
    /// Sends the browser to this address, so that a reload does not post a form again.
    Redirect(String),
}

/// A page without its frame.
pub(crate) struct Page {
    pub(super) title: String,
    pub(super) body: Markup,
    pub(super) status: StatusCode,
    pub(super) refresh: Option<Duration>,
}

impl Page {
    /// A page that stays as it was drawn, as a form should.
    pub(crate) fn still(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, status: StatusCode::OK, refresh: None }
    }

    /// A page that keeps itself up to date.
    pub(crate) fn live(title: impl Into<String>, body: Markup) -> Self {
        Self { refresh: Some(USUAL_REFRESH), ..Self::still(title, body) }
    }

    /// Puts off each refresh by a millisecond for each of the rows that the page had to read, so
    /// that no reader costs the manager much.
    pub(crate) fn having_read(self, rows: usize) -> Self {
        let later = |period| SLOWEST_REFRESH.min(period + Duration::from_millis(rows as u64));
        Self { refresh: self.refresh.map(later), ..self }
    }

    /// Gives it the status that goes with a failure which it shows.
    pub(crate) fn showing(self, failure: Option<&Failure>) -> Self {
        Self { status: failure.map_or(self.status, |failure| status_for(failure.code)), ..self }
    }
}

impl From<Page> for Answer {
    fn from(page: Page) -> Self {
        Self::Page(page)
    }
}
