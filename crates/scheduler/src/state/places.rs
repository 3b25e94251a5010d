//! The names of nodes and racks, as asks use them to prefer or exclude a place.

use foldhash::HashMap;
use rota_model::Name;

use crate::keys::{NodeKey, PlaceId, RackId, ShapeKey};

/// Every name that a node, a rack or an ask has used, and the racks.
#[derive(Default)]
pub(crate) struct Places {
    ids: HashMap<Name, PlaceId>,
    places: Vec<Place>,
    racks: Vec<Rack>,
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
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = self.places.len() as PlaceId;
        self.places.push(Place::default());
        self.ids.insert(name.clone(), id);
        id
    }

    pub(crate) fn known_id(&self, name: &Name) -> Option<PlaceId> {
        self.ids.get(name).copied()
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

    /// Gives `node` the place of its own name, and moves it from `old_rack` to the rack named.
    pub(crate) fn put_node(
        &mut self,
        node: NodeKey,
        place: PlaceId,
        rack_name: &Name,
        old_rack: Option<RackId>,
    ) -> RackId {
        let rack = self.rack_id(rack_name);
        if old_rack != Some(rack) {
            if let Some(old_rack) = old_rack {
                self.rack_mut(old_rack).nodes.retain(|&other| other != node);
            }
            self.rack_mut(rack).nodes.push(node);
        }
        let place = &mut self.places[place as usize];
        place.node = Some(node);
        if !place.names_rack {
            place.rack = Some(rack);
        }
        rack
    }

    /// The rack of this name, which is made if it is new.
    fn rack_id(&mut self, name: &Name) -> RackId {
        let id = self.id(name);
        let place = &mut self.places[id as usize];
        if let Place { rack: Some(rack), names_rack: true, .. } = *place {
            return rack;
        }
        let rack = self.racks.len() as RackId;
        self.racks.push(Rack::default());
        place.rack = Some(rack);
        place.names_rack = true;
        rack
    }
}
