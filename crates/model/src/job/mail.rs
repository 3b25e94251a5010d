//! Who gets mail about a job, and when.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::bounds::at_most;
use crate::{Invalid, invalid, limits};

/// The longest address that SMTP carries.
const ADDRESS_BYTES: usize = 254;

/// The mail that a job asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mail {
    /// With none, it goes to the name of the job's user.
    pub to: Vec<String>,
    pub on: BTreeSet<MailEvent>,
    /// Set if the mail is about the job's whole pipeline. The manager sets it.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<PipelineMail>,
}

/// When mail is sent.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum MailEvent {
    /// The first task has started.
    Begin,
    /// The job has ended, in any way.
    End,
    /// The job has failed.
    Fail,
}

crate::enum_text::named_as_in_json!(MailEvent);

/// Where a job stands in a pipeline of which several jobs ask for the same mail. The jobs of a
/// pipeline have ids that follow each other, so this is enough to find them all.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineMail {
    /// How many jobs the pipeline has.
    pub jobs: u32,
    /// This job's place among them, from 0.
    pub place: u32,
    /// The place of the first job that asks for this mail.
    pub first_asker: u32,
}

impl Default for Mail {
    fn default() -> Self {
        Self { to: Vec::new(), on: BTreeSet::from([MailEvent::Fail]), pipeline: None }
    }
}

impl Mail {
    /// The mail that `--mail` and `--mail-on` ask for, on top of what was asked for before.
    #[doc(hidden)]
    pub fn from_options(
        to: Vec<String>,
        on: Vec<MailEvent>,
        before: Option<Box<Self>>,
    ) -> Option<Box<Self>> {
        if to.is_empty() && on.is_empty() {
            return before;
        }
        let mut mail = before.unwrap_or_default();
        if !to.is_empty() {
            mail.to = to.iter().map(|address| address.trim().to_owned()).collect();
        }
        if !on.is_empty() {
            mail.on = on.into_iter().collect();
        }
        Some(mail)
    }

    /// Allows only what can be nothing but a mailbox. To `sendmail`, other text may be a second
    /// header, an option, a file or a program.
    pub fn check_address(address: &str) -> Result<(), Invalid> {
        let is_word = |part: &str| {
            part.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_')
                && part
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || ".+-_='".contains(letter))
        };
        at_most("a mail address", address.len(), ADDRESS_BYTES, "bytes")?;
        if !address.splitn(2, '@').all(is_word) {
            return Err(invalid!(
                "{address:?} is no mail address; write one such as ann@example.org"
            ));
        }
        Ok(())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        at_most("--mail", self.to.len(), limits::MAIL_ADDRESSES, "addresses")?;
        self.to.iter().try_for_each(|address| Self::check_address(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mailbox_is_an_address() {
        for good in ["ann", "a.o'neil+jobs@lab.example.org", "_x"] {
            assert_eq!(Mail::check_address(good), Ok(()), "{good}");
        }
        for bad in ["", "-oQ/tmp", "|sh", "/etc/passwd", "a@", "a@b@c", "a b", "a\nBcc: b", "a,b"] {
            assert!(Mail::check_address(bad).is_err(), "{bad}");
        }
    }
}
