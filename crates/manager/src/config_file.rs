//! The configuration file, and the copy of it that managers with standbys share.
//!
//! Each of those has a file of its own, and a standby's may be stale. So the leader stores the text
//! that is in force, and the next leader takes its own file only if that is newer.

use std::path::Path;

use rota_model::config::Config;
use rota_model::{Timestamp, text};
use rota_protocol::{Failure, failure};
use rota_store::Change;
use serde::{Deserialize, Serialize};

use crate::store::{Storage, keys, put};

/// How many earlier texts are remembered.
const TEXTS_REMEMBERED: usize = 100;

/// A configuration with the text that it was read from.
pub(crate) struct ConfigFile {
    pub(crate) config: Config,
    text: String,
    changed_at: Timestamp,
}

/// The text that is in force.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ConfigRecord {
    text: String,
    stored_at: Timestamp,
    /// The digests of those that it has replaced, newest first. A copy of one may have a new date.
    replaced: Vec<blake3::Hash>,
}

impl ConfigFile {
    pub(crate) async fn read(path: &Path) -> Result<Self, Failure> {
        let bytes = tokio::fs::read(path).await.map_err(|error| in_file(path, error))?;
        let changed = tokio::fs::metadata(path).await.and_then(|file| file.modified());
        let changed_at = changed.ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
        let text = text::decode(&bytes);
        let config = text.parse().map_err(|error| in_file(path, error))?;
        Ok(Self { config, text, changed_at: changed_at.unwrap_or_default().into() })
    }

    /// The change that makes this the text that every later leader starts from.
    pub(crate) async fn to_store(
        &self,
        storage: &Storage,
        now: Timestamp,
    ) -> Result<Change, Failure> {
        let old: Option<ConfigRecord> = storage.get(keys::CONFIG.to_vec()).await?;
        let mut replaced = Vec::new();
        if let Some(old) = old {
            replaced.push(blake3::hash(old.text.as_bytes()));
            replaced.extend(old.replaced.into_iter().take(TEXTS_REMEMBERED));
        }
        let record = ConfigRecord { text: self.text.clone(), stored_at: now, replaced };
        Ok(put(keys::CONFIG.to_vec(), &record))
    }

    fn is_newer_than(&self, stored: &ConfigRecord) -> bool {
        self.changed_at > stored.stored_at
            && !stored.replaced.contains(&blake3::hash(self.text.as_bytes()))
    }
}

pub(crate) fn in_file(path: &Path, cause: impl std::fmt::Display) -> Failure {
    failure!(Invalid, "{}: {cause}", path.display())
}

/// Chooses between a new leader's own file and the stored text.
///
/// It gives the configuration to use, or `None` to keep the one that the manager was started with.
/// If that is new to the store, it also gives the change that stores it.
pub(crate) async fn choose_at_takeover(
    storage: &Storage,
    path: Option<&Path>,
    now: Timestamp,
) -> Result<(Option<Config>, Option<Change>), Failure> {
    let stored: Option<ConfigRecord> = storage.get(keys::CONFIG.to_vec()).await?;
    let own = match path {
        Some(path) => read_or_log(path).await,
        None => None,
    };
    let readable = stored.and_then(|stored| Some((parse_or_log(&stored)?, stored)));
    match (own, readable) {
        (Some(own), Some((_, stored))) if own.text == stored.text => Ok((Some(own.config), None)),
        (own, Some((config, stored)))
            if own.as_ref().is_none_or(|own| !own.is_newer_than(&stored)) =>
        {
            tracing::warn!(
                "the last leader's configuration stays in force; `rota config reload` takes this manager's file"
            );
            Ok((Some(config), None))
        }
        (Some(own), _) => {
            let change = own.to_store(storage, now).await?;
            Ok((Some(own.config), Some(change)))
        }
        (None, _) => Ok((None, None)),
    }
}

/// A new leader's own file. A fault in that must not leave the cluster without a leader.
async fn read_or_log(path: &Path) -> Option<ConfigFile> {
    match ConfigFile::read(path).await {
        Ok(file) => Some(file),
        Err(failure) => {
            tracing::error!(
                %failure,
                "this manager's configuration file is passed over; correct it, and run `rota config reload`"
            );
            None
        }
    }
}

/// The stored configuration, unless only a newer release can read it.
fn parse_or_log(stored: &ConfigRecord) -> Option<Config> {
    match stored.text.parse::<Config>() {
        Ok(config) => Some(config),
        Err(error) => {
            tracing::error!(
                %error,
                "the last leader's configuration cannot be read, so this manager uses its own; upgrade it"
            );
            None
        }
    }
}
