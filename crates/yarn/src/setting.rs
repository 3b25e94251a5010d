//! One setting of a queue, in either kind of file.

use std::str::FromStr;

/// The reason for leaving out a setting that Rota has nothing like.
pub(crate) const NO_SUCH_SETTING: &str = "Rota has no such setting";
/// The reason for leaving out a queue's own admins.
pub(crate) const NO_QUEUE_ADMINS: &str = "admins are for the whole cluster; see `admins`";

/// A setting's name and value. An error about one is the reason for leaving it out.
pub(crate) struct Setting<'a> {
    pub(crate) name: &'a str,
    /// The value, trimmed and in lower case.
    pub(crate) value: String,
    raw_value: &'a str,
}

impl<'a> Setting<'a> {
    pub(crate) fn new(name: &'a str, raw_value: &'a str) -> Self {
        Self { name, value: raw_value.trim().to_lowercase(), raw_value }
    }

    pub(crate) fn parse<T: FromStr>(&self) -> Result<T, String> {
        self.value.parse().map_err(|_| self.unreadable())
    }

    pub(crate) fn unreadable(&self) -> String {
        format!("{:?} cannot be read", self.value)
    }

    /// The value as an access rule, where case matters, and a leading space means "no users".
    pub(crate) fn access_rule(&self) -> String {
        self.raw_value.trim_matches('\n').to_owned()
    }
}
