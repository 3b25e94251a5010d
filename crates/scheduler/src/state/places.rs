//! The names of nodes and racks, as asks use them to prefer or exclude a place.

use rota_model::Name;

use crate::keys::{NodeKey, PlaceId, RackId, ShapeKey};
use crate::state::names::Numbering;

/// The names that nodes, racks and asks use, and the racks.
#[derive(Default)]
pub(crate) struct Places {
    ids: Numbering<Name>,
    places: Vec<Place>,
    racks: Vec<Rack>,
    /// The racks whose last node has left. New racks take their ids.
    vacant_racks: Vec<RackId>,
}

/// What one name stands for: a node, a rack, both, or nothing yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(crate) node: Option<NodeKey>,
    /// The rack of this name, or else the rack of the node.
    pub(crate) rack: Option<RackId>,
    /// Whether a rack has this name.
    pub(crate) names_rack: bool,
}

/// A group of nodes that are near each other.
#[derive(Default)]
pub(crate) struct Rack {
    pub(crate) nodes: Vec<NodeKey>,
    /// The position in `nodes` where the last search ended.
    pub(crate) cursor: usize,
    /// A shape that fitted nowhere here, if nothing has been freed since.
    pub(crate) full_for: Option<ShapeKey>,
}

impl Places {
    /// The number of a name, which is given one if it is new.
    pub(crate) fn id(&mut self, name: &Name) -> PlaceId {
        let id = self.ids.get(name).unwrap_or_else(|| self.ids.add(name));
        if id == self.places.len() {
            self.places.push(Place::default());
        }
        id as PlaceId
    }

    pub(crate) fn is_due_for_sweep(&self) -> bool {
        self.ids.is_due_for_sweep()
    }

    /// Forgets each name that is no node's or rack's, and is not among those `named`.
    pub(crate) fn sweep(&mut self, named: impl Iterator<Item = PlaceId>) {
        let real = (0..self.places.len()).filter(|&id| self.places[id].rack.is_some());
        self.ids.sweep(real.chain(named.map(|id| id as usize)));
    }

    /// How many racks there have ever been at once.
    #[cfg(test)]
    pub(crate) fn most_racks(&self) -> usize {
        self.racks.len()
    }

    /// How many numbers have ever been in use at once.
    #[cfg(test)]
    pub(crate) fn most_in_use(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn known_id(&self, name: &Name) -> Option<PlaceId> {
        self.ids.get(name).map(|id| id as PlaceId)
    }

    #[inline]
    pub(crate) fn get(&self, id: PlaceId) -> Place {
        self.places[id as usize]
    }

    #[inline]
    pub(crate) fn rack(&self, id: RackId) -> &Rack {
        &self.racks[id as usize]
    }

    #[inline]
    pub(crate) fn rack_mut(&mut self, id: RackId) -> &mut Rack {
        &mut self.racks[id as usize]
    }

    /// Gives `node` the place of its own name, and moves it to the rack named. `old` is the rack
    /// that it was in, and that rack's name.
    pub(crate) fn put_node(
        &mut self,
        node: NodeKey,
        place: PlaceId,
        rack_name: &Name,
        old: Option<(RackId, Name)>,
    ) -> RackId {
        let rack = self.rack_id(rack_name);
        match old {
            Some((old_rack, _)) if old_rack == rack => {}
            Some((old_rack, old_name)) => {
                self.leave_rack(node, old_rack, &old_name);
                self.rack_mut(rack).nodes.push(node);
            }
            None => self.rack_mut(rack).nodes.push(node),
        }
        let place = &mut self.places[place as usize];
        place.node = Some(node);
        if !place.names_rack {
            place.rack = Some(rack);
        }
        rack
    }

    /// Takes a node out of its place and its rack. The next sweep may then forget their names.
    pub(crate) fn remove_node(
        &mut self,
        node: NodeKey,
        name: &Name,
        rack: RackId,
        rack_name: &Name,
    ) {
        let id = self.id(name);
        let place = &mut self.places[id as usize];
        place.node = None;
        if !place.names_rack {
            place.rack = None;
        }
        self.leave_rack(node, rack, rack_name);
    }

    /// Takes a node out of a rack, and gives the rack up if that was its last.
    fn leave_rack(&mut self, node: NodeKey, rack: RackId, rack_name: &Name) {
        self.rack_mut(rack).nodes.retain(|&other| other != node);
        if self.rack(rack).nodes.is_empty() {
            let id = self.id(rack_name);
            let place = &mut self.places[id as usize];
            place.names_rack = false;
            place.rack = place.node.and_then(|namesake| {
                let position = self.racks.iter().position(|rack| rack.nodes.contains(&namesake));
                position.map(|position| position as RackId)
            });
            *self.rack_mut(rack) = Rack::default();
            self.vacant_racks.push(rack);
        }
    }

    /// The rack of this name, which is made if it is new.
    fn rack_id(&mut self, name: &Name) -> RackId {
        let id = self.id(name);
        let place = &mut self.places[id as usize];
        if let Place { rack: Some(rack), names_rack: true, .. } = *place {
            return rack;
        }
        let rack = self.vacant_racks.pop().unwrap_or_else(|| {
            self.racks.push(Rack::default());
            self.racks.len() as RackId - 1
        });
        place.rack = Some(rack);
        place.names_rack = true;
        rack
    }
}
