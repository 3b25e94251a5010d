//! Who is calling: a bearer token, or a browser that has followed a link from `rota web`.

use actix_web::body::BoxBody;
use actix_web::cookie::{Cookie, SameSite};
use actix_web::dev::{Payload, ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderName};
use actix_web::middleware::Next;
use actix_web::{FromRequest, HttpMessage, HttpRequest};
use futures_util::future::LocalBoxFuture;
use rota_manager::messages::Admission;
use rota_manager::{Manager, Serve};
use rota_model::Timestamp;
use rota_protocol::handshake::{Caller, Hello, Proof, Purpose, Role, VERSION};
use rota_protocol::{Failure, Secret, failure};
use tokio::sync::watch;

use crate::problem::Problem;

/// The sender of a request, whose credential has been checked. Its calls have that user's rights.
pub(crate) struct Visitor {
    pub(crate) manager: Manager,
    pub(crate) caller: Caller,
    /// Closes when the credential is revoked.
    revoked: watch::Receiver<()>,
}

impl Visitor {
    pub(crate) async fn of(request: &HttpRequest) -> Result<Self, Failure> {
        let Some(credential) = credential_in(request)? else {
            return Err(failure!(
                Unauthenticated,
                "open the link that `rota web` prints, or send the bearer token that `rota token` prints"
            ));
        };
        // A random secret matches no ticket, so only the credential counts.
        Self::admit(request, Proof { credential, ticket: Secret::random() }).await
    }

    async fn admit(request: &HttpRequest, proof: Proof) -> Result<Self, Failure> {
        let manager = manager_of(request).clone();
        let hello = Hello {
            version: VERSION,
            purpose: Purpose::Calls,
            proof: Some(proof),
            acting_for: None,
        };
        let Admission { caller, revoked } = manager.admit(&hello).await?;
        if caller.role == Role::Router {
            return Err(failure!(Forbidden, "a router's credential is no token; use `rota token`"));
        }
        Ok(Self { manager, caller, revoked })
    }

    pub(crate) async fn call<C: Serve>(&self, call: C) -> Result<C::Reply, Failure> {
        self.manager.call(&self.caller, call).await
    }

    /// The time by the manager's clock.
    pub(crate) fn now(&self) -> Timestamp {
        self.manager.clock().wall()
    }

    /// The nonce that this user's idempotency key stands for.
    pub(crate) fn nonce(&self, key: &str) -> uuid::Uuid {
        rota_manager::reservation_nonce(&self.caller.user, key)
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.has_changed().is_err()
    }
}

impl FromRequest for Visitor {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let already_checked = request.extensions_mut().remove::<Self>();
        let request = request.clone();
        Box::pin(async move {
            match already_checked {
                Some(visitor) => Ok(visitor),
                None => Ok(Self::of(&request).await?),
            }
        })
    }
}

/// Middleware that checks the credential before a route looks at its parameters or its body.
pub(crate) async fn check_first(
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    match Visitor::of(request.request()).await {
        Ok(visitor) => {
            request.extensions_mut().insert(visitor);
            next.call(request).await
        }
        Err(failure) => Ok(request.error_response(Problem::from(failure))),
    }
}

/// The bearer token, or else the cookie. One that is malformed counts as missing.
fn credential_in(request: &HttpRequest) -> Result<Option<Secret>, Failure> {
    let authorization = header_text(request, header::AUTHORIZATION).unwrap_or_default();
    if let Some((scheme, token)) = authorization.split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Ok(Secret::parse(token.trim()));
    }
    let Some(cookie) = request.cookie(&cookie_name(request)) else { return Ok(None) };
    if !request.method().is_safe() && !is_from_own_page(request) {
        return Err(failure!(
            Forbidden,
            "another site may not act for you; use Rota's own pages, or a token"
        ));
    }
    Ok(Secret::parse(cookie.value()))
}

/// A browser sends its cookie whichever page made the request, but says which page that was.
fn is_from_own_page(request: &HttpRequest) -> bool {
    let origin = header_text(request, header::ORIGIN).unwrap_or_default();
    let Some((_scheme, host)) = origin.split_once("://") else { return false };
    header_text(request, header::HOST) == Some(host)
}

fn header_text(request: &HttpRequest, name: HeaderName) -> Option<&str> {
    request.headers().get(name)?.to_str().ok()
}

/// Browsers do not keep the cookies of one host's ports apart, so each cluster has a name of its own.
fn cookie_name(request: &HttpRequest) -> String {
    format!("rota{}", manager_of(request).cluster_id().simple())
}

fn manager_of(request: &HttpRequest) -> &Manager {
    request.app_data().expect("the app is given the manager")
}

/// Trades the ticket in a link from `rota web` for a new credential, which a browser keeps in a cookie.
pub(crate) async fn sign_in(
    request: &HttpRequest,
    ticket: &str,
) -> Result<Cookie<'static>, Failure> {
    let credential = Secret::random();
    // A malformed ticket is refused as an unknown one is.
    let ticket = Secret::parse(ticket).unwrap_or_else(Secret::random);
    Visitor::admit(request, Proof { credential, ticket }).await?;
    Ok(Cookie::build(cookie_name(request), credential.reveal())
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(request.app_config().secure())
        .finish())
}
