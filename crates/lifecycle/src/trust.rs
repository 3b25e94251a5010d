//! Whose jobs each agent takes. The scheduler enforces it as a label that jobs require.

use rota_model::Name;
use rota_model::ask::Shape;
use rota_model::node::NodeSpec;
use rota_protocol::agent::Runs;

use crate::records::JobRecord;

const LABEL: &str = "rota.runs";

fn label_value(runs: Runs) -> &'static str {
    match runs {
        Runs::Everyone => "everyone",
        Runs::Admins => "admins",
        Runs::NotRoot => "not-root",
    }
}

/// Marks a node with whose jobs its agent takes.
pub(crate) fn label_node(spec: &mut NodeSpec, runs: Runs) {
    spec.labels.insert(Name::new_static(LABEL), Name::new_static(label_value(runs)));
}

/// Keeps a shape to the nodes whose agents take the work of this job's owner.
pub(crate) fn restrict_shape(shape: &mut Shape, job: &JobRecord) {
    let is_root = job.user == "root";
    let also_allowed = match (is_root, job.by_admin) {
        (false, true) => return,
        (true, true) => Runs::Admins,
        (false, false) => Runs::NotRoot,
        (true, false) => Runs::Everyone,
    };
    let allowed = format!("{}|{}", label_value(Runs::Everyone), label_value(also_allowed));
    shape.require.insert(Name::new_static(LABEL), allowed.into());
}
