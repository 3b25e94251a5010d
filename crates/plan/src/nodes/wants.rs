//! What a request needs of the nodes.

use rota_model::ask::Gang;
use rota_model::config::Config;
use rota_model::layout::{Allotment, Layout};
use rota_model::node::NodeSpec;
use rota_model::reservation::{Constraints, Purpose, ReservationRequest, Stage};
use rota_model::{Invalid, Name, Resources, invalid, limits};
use rota_scheduler::calendar::{
    CalendarId, Ceiling, Need, ceilings_of, has_labels, labels_in_pool,
};

use super::cluster::{Cluster, WHOLE_GPU};
use crate::reservation::Piece;
use crate::time::millis;

/// One request, in the terms in which nodes are tested against it.
pub(crate) struct Wants {
    /// A layout for it that has no allotments yet.
    pub(crate) blank: Layout,
    pub(crate) stages: Vec<StageWants>,
}

/// What each gang of one stage needs.
pub(crate) struct StageWants {
    pub(crate) container: Resources,
    pub(crate) need: Need,
    pub(crate) gang: Gang,
    pub(crate) constraints: Constraints,
    /// The positions of the nodes that it may use, and that would hold a container if empty.
    pub(crate) nodes: Vec<usize>,
    pub(crate) ceilings: Vec<(CalendarId, Ceiling)>,
}

impl Wants {
    pub(crate) fn new(cluster: &mut Cluster, user: &Name, request: &ReservationRequest) -> Self {
        let stages = request.stages.iter().enumerate().map(|(index, stage)| {
            StageWants::new(
                cluster,
                user,
                stage,
                constraints_in_pool(&cluster.config, request, index),
            )
        });
        Self { stages: stages.collect(), blank: blank_layout(cluster, user, request) }
    }
}

impl StageWants {
    fn new(cluster: &mut Cluster, user: &Name, stage: &Stage, constraints: Constraints) -> Self {
        let container = Resources { amount: stage.container, named: constraints.named.clone() };
        let need = Need::new(&container, &constraints.require, |name| cluster.counters.find(name));
        let nodes = cluster.nodes.iter().enumerate();
        let nodes =
            nodes.filter(|(_, node)| node.total.fits(&need) && allows(&constraints, &node.spec));
        let nodes = nodes.map(|(position, _)| position).collect();
        let ceilings =
            constraints.pool.iter().flat_map(|pool| ceilings_of(&cluster.config, pool, user));
        let ceilings =
            ceilings.map(|ceiling| (cluster.calendars.id(&ceiling.subject), ceiling)).collect();
        let gang = Gang {
            size: stage.gang.try_into().unwrap_or(u32::MAX),
            per_node: constraints.per_node,
        };
        Self { container, need, gang, constraints, nodes, ceilings }
    }
}

/// A stage's constraints, with the request's pool if it names none of its own.
fn constraints_of(request: &ReservationRequest, stage: usize) -> Constraints {
    let mut constraints = request.constraints.get(stage).cloned().unwrap_or_default();
    constraints.pool = constraints.pool.or_else(|| request.pool.clone());
    constraints
}

/// The same, with the labels that its pool requires.
pub(crate) fn constraints_in_pool(
    config: &Config,
    request: &ReservationRequest,
    stage: usize,
) -> Constraints {
    let mut constraints = constraints_of(request, stage);
    if let Some(pool) = &constraints.pool {
        constraints.require = labels_in_pool(config, pool, &constraints.require);
    }
    constraints
}

/// Whether a node has the labels, and is not excluded.
pub(crate) fn allows(constraints: &Constraints, node: &NodeSpec) -> bool {
    let is_excluded = |place: &Name| *place == node.name || *place == node.rack();
    has_labels(node, &constraints.require) && !constraints.exclude.iter().any(is_excluded)
}

/// A layout for a request, with no allotments.
///
/// A deadline and maintenance cannot wait for the task of an earlier reservation to stop, so those
/// must end a grace period before them.
pub(crate) fn blank_layout(cluster: &Cluster, user: &Name, request: &ReservationRequest) -> Layout {
    let has_guard = request.purpose != Purpose::Room;
    Layout {
        user: user.clone(),
        purpose: request.purpose.clone(),
        period: request.period.map(millis),
        guard: if has_guard { millis(cluster.config.kill_grace.0) } else { 0 },
        ..Layout::default()
    }
}

/// The allotments for some pieces of a request, with no nodes yet.
pub(crate) fn unplaced_allotments(
    request: &ReservationRequest,
    pieces: &[Piece],
) -> Vec<Allotment> {
    let mut allotments = Vec::new();
    for piece in pieces {
        let Some(stage) = request.stages.get(piece.stage) else { continue };
        let constraints = constraints_of(request, piece.stage);
        let allotment = Allotment {
            start: piece.start,
            end: piece.end,
            stage: piece.stage,
            group: constraints.group,
            pool: constraints.pool,
            container: Resources { amount: stage.container, named: constraints.named },
            gangs: piece.gangs,
            parts: Vec::new(),
        };
        allotments.push(allotment);
    }
    allotments.sort_by_key(|allotment| allotment.start);
    allotments
}

/// Checks what a request says of nodes.
pub(crate) fn check_constraints(request: &ReservationRequest) -> Result<(), Invalid> {
    if request.constraints.len() > request.stages.len() {
        return Err(invalid!("there are constraints for more stages than it has; remove them"));
    }
    if request.period.is_some() && request.purpose != Purpose::Room {
        return Err(invalid!("only a reservation of room may repeat; leave out the period"));
    }
    let mut gpus = request.stages.iter().map(|stage| stage.container.gpu_milli);
    if gpus.any(|gpu_milli| gpu_milli > WHOLE_GPU && gpu_milli % WHOLE_GPU != 0) {
        return Err(invalid!("a container has a part of one GPU, or whole ones; round the number"));
    }
    let mut places = 0;
    for constraints in &request.constraints {
        places += constraints.require.len() + constraints.exclude.len();
        if places > limits::CONSTRAINTS || constraints.named.len() > limits::NAMED_RESOURCES {
            return Err(invalid!(
                "a reservation may have {} labels and exclusions, and a stage {} named resources",
                limits::CONSTRAINTS,
                limits::NAMED_RESOURCES
            ));
        }
        if constraints.per_node == Some(0) {
            return Err(invalid!("the number of containers on each node must be above zero"));
        }
    }
    Ok(())
}
