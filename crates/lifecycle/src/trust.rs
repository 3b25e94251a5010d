//! Whose jobs each agent takes. The scheduler enforces it as a label that jobs require.

use rota_model::Name;
use rota_model::ask::Shape;
use rota_model::node::{NodeSpec, TRUST_LABEL};
use rota_protocol::agent::Runs;

use crate::records::JobRecord;

fn label_value(runs: Runs) -> &'static str {
    match runs {
        Runs::Everyone => "everyone",
        Runs::Admins => "admins",
        Runs::NotRoot => "not-root",
    }
}

/// Marks a node with whose jobs its agent takes.
pub fn label_node(spec: &mut NodeSpec, runs: Runs) {
    spec.labels.insert(Name::new_static(TRUST_LABEL), Name::new_static(label_value(runs)));
}

/// Keeps a shape to the nodes whose agents take the work of this job's owner.
pub(crate) fn restrict_shape(shape: &mut Shape, job: &JobRecord) {
    shape.require.extend(required_label(&job.user, job.by_admin));
}

/// The label, and its allowed values, of the nodes whose agents take a user's work. An admin who
/// is not root needs none.
pub fn required_label(user: &str, by_admin: bool) -> Option<(Name, Name)> {
    let also_allowed = match (user == "root", by_admin) {
        (false, true) => return None,
        (true, true) => Runs::Admins,
        (false, false) => Runs::NotRoot,
        (true, false) => Runs::Everyone,
    };
    let allowed = format!("{}|{}", label_value(Runs::Everyone), label_value(also_allowed));
    Some((Name::new_static(TRUST_LABEL), allowed.into()))
}
