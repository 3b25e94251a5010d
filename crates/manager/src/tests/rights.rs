//! Tokens, tickets and schedules never outlive or outrank what they were made from.

use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::schedule::Timetable;
use rota_protocol::calls::{
    AddSchedule, ChangeSchedule, Invite, IssueToken, ListSchedules, RevokeCredential,
    ScheduleChange, SetSafeMode,
};
use rota_protocol::handshake::{Basis, Caller, Hello, Proof, Purpose, Role, VERSION};
use rota_protocol::{Code, Failure, Secret};
use tokio::time::sleep;

use super::harness::{ADMIN, Harness, submission, with_manager};
use crate::store::keys;

const HOUR: Duration = Duration::from_secs(3600);

impl Harness {
    async fn connect(&self, proof: Proof, acting_for: Option<&str>) -> Result<Caller, Failure> {
        let acting_for = acting_for.map(|user| Caller::vouched(user.into(), Role::User));
        let hello =
            Hello { version: VERSION, purpose: Purpose::Calls, proof: Some(proof), acting_for };
        Ok(self.manager().admit(&hello).await?.caller)
    }

    async fn ticket(&self, maker: &Caller, invite: Invite) -> Proof {
        let invite = Invite { uses: 1, expires: HOUR, ..invite };
        let ticket = self.manager().call(maker, invite).await.unwrap().secret;
        Proof { ticket, credential: Secret::random() }
    }

    /// Logs a user in with an admin's ticket.
    async fn new_admin(&self, maker: &Caller, user: &str) -> Caller {
        self.connect(self.ticket(maker, as_admin(user)).await, None).await.unwrap()
    }

    async fn token(&self, maker: &Caller, expires: Option<Duration>) -> Caller {
        let credential =
            self.manager().call(maker, IssueToken { expires, single_use: false }).await.unwrap();
        self.connect(Proof { credential, ticket: Secret::random() }, None).await.unwrap()
    }

    async fn revoke(&self, caller: &Caller) {
        let Basis::Credential(digest) = caller.basis else { panic!("it has no credential") };
        self.call(RevokeCredential { id: digest.to_hex()[..12].to_owned() }).await;
    }

    /// What comes of a call that only admins may make, on a connection that is already open.
    async fn refusal_of(&self, caller: &Caller) -> Option<Code> {
        let outcome = self.manager().call(caller, SetSafeMode { on: false }).await;
        outcome.err().map(|failure| failure.code)
    }

    fn owner(&self) -> Caller {
        self.manager().caller(ADMIN.into())
    }
}

fn as_admin(user: &str) -> Invite {
    Invite { user: Some(user.into()), admin: true, ..Invite::default() }
}

#[test]
fn what_a_revoked_admin_made_ends_or_loses_its_rank() {
    with_manager("", 0, async |rota| {
        let bea = rota.new_admin(&rota.owner(), "bea").await;
        let token = rota.token(&bea, None).await;
        let second_token = rota.token(&token, None).await;
        let cal = rota.new_admin(&bea, "cal").await;
        let unused_ticket = rota.ticket(&bea, as_admin("dee")).await;
        let link = rota
            .manager()
            .call(&bea, IssueToken { expires: Some(HOUR), single_use: true })
            .await
            .unwrap();
        let browser =
            rota.connect(Proof { ticket: link, credential: Secret::random() }, None).await.unwrap();
        rota.restart().await;
        for caller in [&token, &second_token, &browser, &cal] {
            assert_eq!(rota.refusal_of(caller).await, None);
        }

        rota.revoke(&bea).await;
        for caller in [&bea, &token, &second_token, &browser] {
            assert_eq!(rota.refusal_of(caller).await, Some(Code::Unauthenticated));
        }
        assert_eq!(rota.refusal_of(&cal).await, Some(Code::Forbidden));
        assert!(rota.connect(unused_ticket, None).await.is_err());
    });
}

#[test]
fn a_token_cannot_make_one_that_outlasts_it() {
    with_manager("", 0, async |rota| {
        let brief = rota.token(&rota.owner(), Some(HOUR)).await;
        let lasting = rota.token(&brief, None).await;
        assert_eq!(rota.refusal_of(&lasting).await, None);
        sleep(HOUR).await;
        assert_eq!(rota.refusal_of(&lasting).await, Some(Code::Unauthenticated));
    });
}

#[test]
fn expired_tokens_are_deleted_as_new_ones_are_issued() {
    with_manager("", 0, async |rota| {
        for _ in 0..200 {
            rota.token(&rota.owner(), Some(HOUR)).await;
        }
        sleep(HOUR).await;
        for _ in 0..10 {
            rota.token(&rota.owner(), None).await;
        }
        let stored = rota.disk.keys();
        assert_eq!(stored.iter().filter(|key| key.starts_with(keys::CREDENTIALS)).count(), 10);
    });
}

#[test]
fn a_token_that_a_router_made_for_a_user_ends_with_the_router() {
    with_manager("", 0, async |rota| {
        let ticket = rota
            .ticket(&rota.owner(), Invite { acts_for: vec!["*".into()], ..Invite::default() })
            .await;
        let bea = rota.connect(ticket, Some("bea")).await.unwrap();
        let token = rota.token(&bea, None).await;
        assert_eq!(rota.refusal_of(&token).await, Some(Code::Forbidden));
        rota.revoke(&bea).await;
        assert_eq!(rota.refusal_of(&token).await, Some(Code::Unauthenticated));
    });
}

#[test]
fn a_chain_of_tokens_has_a_limit_and_works_up_to_it() {
    with_manager("", 0, async |rota| {
        let mut last = rota.owner();
        for _ in 0..32 {
            last = rota.token(&last, None).await;
        }
        assert_eq!(rota.refusal_of(&last).await, None);
        let refusal = rota.manager().call(&last, IssueToken::default()).await.err().unwrap();
        assert!(refusal.message.contains("at most 32"), "{refusal}");
    });
}

#[test]
fn a_schedule_is_paused_when_its_token_ends_until_its_owner_resumes_it() {
    with_manager("", 0, async |rota| {
        rota.add_node("n", 1).await;
        let token = rota.token(&rota.owner(), Some(Duration::from_secs(150))).await;
        let job = PipelineJob {
            job: submission("1", JobSpec { name: "a".into(), ..JobSpec::default() }).job,
            after: Vec::new(),
            ..PipelineJob::default()
        };
        let pipeline = Pipeline { name: "often".to_owned(), jobs: vec![job], snapshot: None };
        let timetable = Timetable {
            cron: "* * * * *".to_owned(),
            tz: "UTC".to_owned(),
            ..Timetable::default()
        };
        let add = AddSchedule { timetable, pipeline, nonce: None };
        let id = rota.manager().call(&token, add).await.unwrap().id;

        sleep(Duration::from_secs(300)).await;
        let runs = rota.launches().len();
        assert!((2..=3).contains(&runs));
        let schedule = rota.call(ListSchedules {}).await.remove(0);
        assert!(schedule.paused && schedule.message.unwrap().contains("has ended"));

        rota.call(ChangeSchedule { id, change: ScheduleChange::Resume }).await;
        rota.until(async || rota.launches().len() > runs).await;
    });
}
