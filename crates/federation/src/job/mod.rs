//! A batch job at a router. It hands parts of its tasks to members as the dispatcher orders, and
//! copies their results into the router's own records.
//!
//! Two rules keep a task from running twice. A part is stored before it is sent, and is sent under
//! its own key. A task leaves a part only on its member's stored word that it will not start there,
//! or when that member is given up.

mod amending;
mod control;
mod errands;
mod machine;
mod messages;
mod parts;
mod records;
mod reports;
mod state;
mod submission;
mod syncing;

pub use errands::{Contents, ContentsRead, PartReport, PartSync, PartsChange, Target};
pub use messages::{Effect, Input, Outlook, RoutedWrite, ToMember};
pub use records::{Orphan, Spread};
pub use state::RoutedJob;
pub use syncing::is_temporary;
