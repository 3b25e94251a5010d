//! Which news is worth a letter. A pipeline's jobs that ask for the same mail get one between them.

use std::sync::Arc;

use actix::Recipient;
use rota_lifecycle::notices::{Letter, Occasion};
use rota_model::JobId;
use rota_model::job::MailEvent;
use rota_model::view::{JobView, State};
use rota_protocol::Failure;

use crate::messages::{ToDirectory, ToMailer};
use crate::request::request;

/// The first job of its pipeline that asks for this mail, or else the job itself.
pub(super) fn first_asker(news: &ToMailer) -> JobId {
    match news.mail.pipeline {
        Some(pipeline) => job_at(news, pipeline.first_asker),
        None => news.job.id,
    }
}

/// The id of the job at this place in the pipeline.
fn job_at(news: &ToMailer, place: u32) -> JobId {
    let own_place = news.mail.pipeline.map_or(0, |pipeline| pipeline.place);
    JobId(news.job.id.0.strict_sub(own_place.into()) + u64::from(place))
}

pub(super) fn letter_of_start(news: &ToMailer) -> Option<Letter> {
    let at = news.job.started_at?;
    if !news.mail.on.contains(&MailEvent::Begin) || first_asker(news) != news.job.id {
        return None;
    }
    let occasion = Occasion { at, job: news.job.id, is_end: false };
    Some(letter(news, occasion, vec![Arc::new((*news.job).clone())]))
}

/// `jobs` are all that the letter is about, and have all ended.
pub(super) fn letter_of_end(news: &ToMailer, jobs: Vec<Arc<JobView>>) -> Option<Letter> {
    let has_failed = jobs.iter().any(|job| job.state == State::Failed);
    let on = &news.mail.on;
    if !(on.contains(&MailEvent::End) || (has_failed && on.contains(&MailEvent::Fail))) {
        return None;
    }
    let at = jobs.iter().filter_map(|job| job.finished_at).max()?;
    Some(letter(news, Occasion { at, job: first_asker(news), is_end: true }, jobs))
}

fn letter(news: &ToMailer, occasion: Occasion, jobs: Vec<Arc<JobView>>) -> Letter {
    let to = if news.mail.to.is_empty() {
        vec![news.job.user.to_string()]
    } else {
        news.mail.to.clone()
    };
    Letter { occasion, to, jobs, is_about_pipeline: news.mail.pipeline.is_some(), failed_tries: 0 }
}

/// Waits until all of the job's pipeline has ended, and gives those of its jobs that are still kept.
pub(super) async fn pipeline_at_end(
    news: &ToMailer,
    directory: &Recipient<ToDirectory>,
) -> Result<Vec<Arc<JobView>>, Failure> {
    let count = news.mail.pipeline.map_or(1, |pipeline| pipeline.jobs);
    loop {
        let mut jobs = Vec::new();
        let mut has_waited = false;
        for id in (0..count).map(|place| job_at(news, place)) {
            let Ok(job) = request(directory, |reply| ToDirectory::Job(id, reply)).await? else {
                continue;
            };
            if !job.state.is_finished() {
                request(directory, |reply| ToDirectory::AwaitEnd(id, reply)).await?;
                has_waited = true;
            }
            jobs.push(job);
        }
        // While it waited for one job, another may have been retried.
        if !has_waited {
            return Ok(jobs);
        }
    }
}
