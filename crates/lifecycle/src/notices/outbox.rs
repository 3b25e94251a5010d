//! The mail that waits to be sent: whose goes next, and what is joined into one message.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use rota_model::view::JobView;
use rota_model::{Allowance, JobId, Moment, Name, Timestamp, limits};
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(60 * 60);
/// The most letters in one message.
const MOST_JOINED: usize = 1000;
/// A message is tried this often, with a pause after each failure.
const TRIES: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(60);

/// One thing that is worth a letter, by which a repeat of the news is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Occasion {
    /// When the job started or ended. A job that is retried ends more than once.
    pub at: Timestamp,
    /// The first job that asks for the letter.
    pub job: JobId,
    pub is_end: bool,
}

/// What one job or one pipeline has to say.
#[derive(Clone, Debug)]
pub struct Letter {
    pub occasion: Occasion,
    pub to: Vec<String>,
    /// The job, or those of the pipeline's jobs that are still kept. It is never empty.
    pub jobs: Vec<Arc<JobView>>,
    pub is_about_pipeline: bool,
    pub failed_tries: u32,
}

impl Letter {
    pub fn user(&self) -> &Name {
        &self.jobs[0].user
    }
}

/// The letters of all users. They take turns, and each has an allowance of messages.
#[derive(Default)]
pub struct Outbox {
    queues: BTreeMap<Name, Queue>,
    last_served: Name,
}

/// One user's letters, oldest first.
struct Queue {
    letters: VecDeque<Letter>,
    allowance: Allowance,
    paused_until: Moment,
}

impl Queue {
    fn ready_at(&self) -> Option<Moment> {
        (!self.letters.is_empty()).then(|| self.allowance.next_at().max(self.paused_until))
    }
}

impl Outbox {
    /// Gives the letter back if its user has too many waiting.
    pub fn add(&mut self, letter: Letter) -> Result<(), Letter> {
        let queue = self.queues.entry(letter.user().clone()).or_insert_with(|| Queue {
            letters: VecDeque::new(),
            allowance: Allowance::new(limits::MAILS_AT_ONCE, limits::MAILS_PER_HOUR, HOUR),
            paused_until: Moment(i64::MIN),
        });
        if queue.letters.len() >= limits::WAITING_MAILS {
            return Err(letter);
        }
        queue.letters.push_back(letter);
        Ok(())
    }

    /// The letters of the next message, which all have one user and the same addresses. There are
    /// several if the user's allowance would not do for a message each.
    pub fn take(&mut self, now: Moment) -> Option<Vec<Letter>> {
        let after_last =
            self.queues.range::<Name, _>((Bound::Excluded(&self.last_served), Bound::Unbounded));
        let is_ready = |queue: &Queue| queue.ready_at().is_some_and(|at| at <= now);
        let (user, _) = after_last.chain(&self.queues).find(|(_, queue)| is_ready(queue))?;
        self.last_served = user.clone();
        let queue = self.queues.get_mut(&self.last_served).expect("it was just found");

        let must_join = queue.letters.len() > queue.allowance.left(now) as usize;
        assert!(queue.allowance.take(now, 1), "a queue that is ready has allowance");
        let mut message = vec![queue.letters.pop_front()?];
        if must_join {
            for letter in std::mem::take(&mut queue.letters) {
                if letter.to == message[0].to && message.len() < MOST_JOINED {
                    message.push(letter);
                } else {
                    queue.letters.push_back(letter);
                }
            }
        }
        Some(message)
    }

    /// Takes back a message that could not be sent. Gives those of its letters that are given up.
    pub fn failed(&mut self, now: Moment, message: Vec<Letter>) -> Vec<Letter> {
        let mut given_up = Vec::new();
        for mut letter in message {
            let queue = self.queues.get_mut(letter.user()).expect("the letter came from there");
            queue.paused_until = now + RETRY_PAUSE;
            letter.failed_tries += 1;
            if letter.failed_tries < TRIES {
                queue.letters.push_back(letter);
            } else {
                given_up.push(letter);
            }
        }
        given_up
    }

    /// When there will next be a message to take.
    pub fn next_deadline(&self) -> Option<Moment> {
        self.queues.values().filter_map(Queue::ready_at).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn letter(user: &str, job: u64) -> Letter {
        Letter {
            occasion: Occasion { job: JobId(job), ..Occasion::default() },
            to: vec![format!("{user}@{}", job % 2)],
            jobs: vec![Arc::new(JobView { user: user.into(), ..JobView::default() })],
            is_about_pipeline: false,
            failed_tries: 0,
        }
    }

    #[test]
    fn a_flood_is_joined_within_the_allowance_loses_nothing_and_delays_nobody_else() {
        let mut outbox = Outbox::default();
        let mut messages = 0;
        let mut heard = Vec::new();
        // Ten letters a second, for an hour. Another user has one each minute.
        for second in 0..3700 {
            let now = Moment(1000 * second as i64);
            for job in (10 * second..10 * (second + 1)).filter(|_| second < 3600) {
                outbox.add(letter("ann", job)).unwrap();
            }
            let mut bob_waits = second % 60 == 0 && outbox.add(letter("bob", 0)).is_ok();
            while let Some(message) = outbox.take(now) {
                assert!(message.iter().all(|letter| letter.to == message[0].to));
                if message[0].user() == "bob" {
                    bob_waits = false;
                } else {
                    messages += 1;
                    heard.extend(message.iter().map(|letter| letter.occasion.job.0));
                }
            }
            assert!(!bob_waits);
        }
        heard.sort_unstable();
        assert_eq!(heard, Vec::from_iter(0..36_000));
        assert!(messages <= limits::MAILS_AT_ONCE + limits::MAILS_PER_HOUR + 4, "{messages}");
    }

    #[test]
    fn a_message_that_fails_is_tried_three_times_a_minute_apart() {
        let mut outbox = Outbox::default();
        outbox.add(letter("ann", 1)).unwrap();
        for (minute, given_up) in [(0, 0), (1, 0), (2, 1)] {
            let now = Moment(60_000 * minute);
            let message = outbox.take(now).unwrap();
            assert_eq!(outbox.failed(now, message).len(), given_up);
            assert!(outbox.take(now + Duration::from_secs(59)).is_none());
        }
        assert_eq!(outbox.next_deadline(), None);
    }

    #[test]
    fn a_full_queue_refuses_its_own_user_alone() {
        let mut outbox = Outbox::default();
        let taken = (0..20_000).filter(|&job| outbox.add(letter("ann", job)).is_ok()).count();
        assert_eq!(taken, limits::WAITING_MAILS);
        assert!(outbox.add(letter("bob", 0)).is_ok());
    }
}
