//! How long each demand has waited, so that those which have waited too long are found at once.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::Moment;

use crate::keys::{AccountId, DemandKey};

/// Demands by when they began to wait, oldest first.
pub(crate) type ByAge = BTreeSet<(Moment, DemandKey)>;

/// Where a demand is listed in [`Waits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// It could use nothing now.
    Unlisted,
    /// It has waited since then. It may have had grants since, which is found out only when it
    /// seems to be overdue, so that a grant costs nothing here.
    Since(Moment),
    /// It has been granted nothing since then, which is too long.
    Overdue(Moment),
}

/// Every demand that could use a grant.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Waits {
    /// Those that have not been found to be overdue.
    pub(crate) in_time: ByAge,
    /// The overdue demands of each account that has any.
    pub(crate) overdue: BTreeMap<AccountId, ByAge>,
}

impl Wait {
    #[inline]
    pub(crate) fn is_overdue(self) -> bool {
        matches!(self, Self::Overdue(_))
    }
}

impl Waits {
    /// The accounts that have an overdue demand which has waited since `time` or longer.
    pub(crate) fn accounts_overdue_since(&self, time: Moment) -> impl Iterator<Item = AccountId> {
        let is_old =
            move |overdue: &ByAge| overdue.first().is_some_and(|&(since, _)| since <= time);
        self.overdue.iter().filter(move |(_, overdue)| is_old(overdue)).map(|(&account, _)| account)
    }

    /// Moves a demand from one listing to another.
    pub(crate) fn relist(&mut self, key: DemandKey, account: AccountId, from: Wait, to: Wait) {
        match from {
            Wait::Unlisted => {}
            Wait::Since(since) => {
                self.in_time.remove(&(since, key));
            }
            Wait::Overdue(since) => {
                let own = self.overdue.entry(account).or_default();
                own.remove(&(since, key));
                if own.is_empty() {
                    self.overdue.remove(&account);
                }
            }
        }
        match to {
            Wait::Unlisted => {}
            Wait::Since(since) => {
                self.in_time.insert((since, key));
            }
            Wait::Overdue(since) => {
                self.overdue.entry(account).or_default().insert((since, key));
            }
        }
    }
}
