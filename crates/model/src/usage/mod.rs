//! What was granted and used, by whom and when.

mod meter;
mod stretch;

use serde::{Deserialize, Serialize};

pub use meter::{Meter, Reading};
pub use stretch::{Stretch, Sums};

/// What the rows of `rota usage` can be split by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UsageKey {
    User,
    Pool,
    Month,
}

crate::enum_text::named_as_in_json!(UsageKey);
