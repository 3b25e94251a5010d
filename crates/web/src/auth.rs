//! Who is calling: a bearer token, or a browser that has followed a link from `rota web`.

use std::sync::Arc;

use actix_web::cookie::{Cookie, SameSite};
use actix_web::dev::Payload;
use actix_web::http::header;
use actix_web::web::{Data, Query};
use actix_web::{FromRequest, HttpRequest, HttpResponse};
use futures_util::future::LocalBoxFuture;
use rota_manager::service::Serve;
use rota_manager::{Cluster, server};
use rota_protocol::handshake::{Caller, Hello, Proof, Purpose, Role, VERSION};
use rota_protocol::{Failure, Secret, failure};

use crate::Problem;

pub(crate) struct Visitor {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) caller: Caller,
    revoked: tokio::sync::watch::Receiver<()>,
}

impl Visitor {
    pub(crate) async fn call<C: Serve>(&self, call: C) -> Result<C::Reply, Failure> {
        call.serve(&self.cluster, &self.caller).await
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.has_changed().is_err()
    }

    pub(crate) async fn of(request: &HttpRequest) -> Result<Self, Failure> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let bearer = text(header::AUTHORIZATION)
            .and_then(|it| it.split_once(' '))
            .filter(|it| it.0.eq_ignore_ascii_case("bearer"));
        let credential = match bearer {
            Some((_, token)) => Secret::parse(token.trim()),
            None => {
                // A browser sends its cookie whichever page made the request, but says which that was.
                let is_own_page = text(header::ORIGIN)
                    .and_then(|it| it.split_once("://"))
                    .is_some_and(|it| Some(it.1) == text(header::HOST));
                let cookie = request.cookie(&cookie_name(request));
                if cookie.is_some() && !request.method().is_safe() && !is_own_page {
                    return Err(failure!(
                        Forbidden,
                        "another site may not act for you; use Rota's own pages, or a token"
                    ));
                }
                cookie.and_then(|cookie| Secret::parse(cookie.value()))
            }
        };
        let missing = || {
            failure!(
                Unauthenticated,
                "open the link that `rota web` prints, or send the bearer token that `rota token` prints"
            )
        };
        Self::admit(
            request,
            Proof { credential: credential.ok_or_else(missing)?, ticket: Secret::random() },
        )
        .await
    }

    async fn admit(request: &HttpRequest, proof: Proof) -> Result<Self, Failure> {
        let cluster = cluster_of(request).clone().into_inner();
        let hello = Hello {
            version: VERSION,
            purpose: Purpose::Calls,
            proof: Some(proof),
            acting_for: None,
        };
        let server::Admission { caller, revoked } = server::admit(&cluster, &hello).await?;
        if caller.role == Role::Router {
            return Err(failure!(Forbidden, "a router's credential is no token; use `rota token`"));
        }
        Ok(Self { cluster, caller, revoked })
    }
}

impl FromRequest for Visitor {
    type Error = Problem;
    type Future = LocalBoxFuture<'static, Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Ok(Self::of(&request).await?) })
    }
}

/// Browsers do not keep the cookies of one host's ports apart, so each cluster has a name of its own.
fn cookie_name(request: &HttpRequest) -> String {
    format!("rota{}", cluster_of(request).id.simple())
}

fn cluster_of(request: &HttpRequest) -> &Data<Cluster> {
    request.app_data().expect("the app is given the cluster")
}

#[derive(serde::Deserialize)]
pub(crate) struct Link {
    #[serde(default)]
    ticket: String,
}

pub(crate) async fn sign_in(
    request: HttpRequest,
    link: Query<Link>,
) -> Result<HttpResponse, Problem> {
    let proof = Proof {
        credential: Secret::random(),
        ticket: Secret::parse(&link.ticket).unwrap_or_else(Secret::random),
    };
    Visitor::admit(&request, proof).await?;
    let cookie = Cookie::build(cookie_name(&request), proof.credential.reveal())
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax);
    let cookie = cookie.secure(request.app_config().secure()).finish();
    Ok(HttpResponse::SeeOther().cookie(cookie).insert_header((header::LOCATION, "/")).finish())
}
