//! Taking layouts from the planner, and opening and closing their allotments as time passes.

use std::sync::Arc;

use rota_model::layout::{Allotment, Layout};
use rota_model::reservation::Purpose;
use rota_model::{Moment, Name, ReservationId, Timestamp};

use crate::calendar::{MARGIN, Subject};
use crate::keys::NodeKey;
use crate::room::Room;
use crate::scheduler::Scheduler;
use crate::state::allotments::{LaidOut, Open, OpenKey, OpenPart, Precedence};

impl Scheduler {
    /// Says what the wall clock, on which reservations lie, reads at `now`. Until this is called,
    /// the two clocks are taken to be the same.
    pub fn set_wall_clock(&mut self, now: Moment, wall: Timestamp) {
        self.allotments.wall_offset = wall.0 - now.0;
    }

    /// Sets where a reservation lies, or with `None` that it lies nowhere any more.
    pub fn set_layout(&mut self, now: Moment, id: ReservationId, layout: Option<Arc<Layout>>) {
        let old = self.allotments.reservations.get(&id).map(|laid_out| &laid_out.layout);
        if old.map(Arc::as_ptr) == layout.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.remove_layout(id);
        let Some(layout) = layout else { return };
        let counter_id = |name: &Name| self.nodes.counter_id(name);
        self.allotments.calendars.add(id, &layout, &self.config, counter_id);
        let laid_out = LaidOut::new(layout, self.allotments.wall(now));
        self.allotments.agenda.extend(laid_out.next_start().map(|start| (start, id)));
        self.allotments.reservations.insert(id, laid_out);
    }

    fn remove_layout(&mut self, id: ReservationId) {
        let open: Vec<OpenKey> = self.allotments.open_of(id).collect();
        self.close(&open);
        let Some(old) = self.allotments.reservations.remove(&id) else { return };
        if let Some(start) = old.next_start() {
            self.allotments.agenda.remove(&(start, id));
        }
        let counter_id = |name: &Name| self.nodes.counter_id(name);
        self.allotments.calendars.remove(id, &old.layout, &self.config, counter_id);
    }

    /// Sums the layouts again, since the configuration says which ceilings they count against.
    pub(crate) fn rebuild_calendars(&mut self) {
        self.allotments.calendars.clear();
        for (&id, laid_out) in &self.allotments.reservations {
            let counter_id = |name: &Name| self.nodes.counter_id(name);
            self.allotments.calendars.add(id, &laid_out.layout, &self.config, counter_id);
        }
    }

    /// Gives a node that is new or has changed its calendar, and its part in the open allotments.
    /// After a restart, layouts come before their nodes.
    pub(crate) fn note_node_in_allotments(&mut self, node: NodeKey) {
        let name = self.nodes.spec(node).name.clone();
        self.allotments.calendars.id(&Subject::Node(name.clone()));
        let keys: Vec<OpenKey> = self.allotments.open.keys().copied().collect();
        for key in keys {
            let layout = self.allotments.layout(key.id).clone();
            let allotment = &layout.allotments[key.index];
            let parts = &mut self.allotments.open.get_mut(&key).expect("it was just listed").parts;
            if let Purpose::Maintenance { nodes } = &layout.purpose {
                if nodes.is_empty() || nodes.contains(&name) {
                    parts.retain(|part| part.node != node);
                    parts.push(OpenPart::empty(node, self.nodes.total(node).clone()));
                }
            } else if parts.iter().all(|part| part.node != node) {
                let on_node = allotment.parts.iter().filter(|part| part.node == name);
                for part in on_node {
                    let counter_id = |name: &Name| self.nodes.counter_id(name);
                    let room =
                        Room::of(&allotment.container, part.count, &part.devices, counter_id);
                    parts.push(OpenPart::empty(node, room));
                }
            }
        }
    }

    /// Closes the allotments that have ended, and opens those whose borrowers may need notice.
    pub(super) fn open_and_close(&mut self, now: i64) {
        let ended = self.allotments.open.iter().filter(|(_, open)| open.end <= now);
        let ended: Vec<OpenKey> = ended.map(|(&key, _)| key).collect();
        self.close(&ended);

        let notice = self.allotments.longest_grace.max(self.cluster_grace()) + MARGIN;
        while let Some(&(start, id)) = self.allotments.agenda.first() {
            if start - notice > now {
                self.allotments.wake_by(start - notice);
                break;
            }
            self.allotments.agenda.pop_first();
            self.open_next(now, id);
        }
        if let Some(end) = self.allotments.open.values().map(|open| open.end).min() {
            self.allotments.wake_by(end);
        }
    }

    fn open_next(&mut self, now: i64, id: ReservationId) {
        let laid_out = self.allotments.reservations.get_mut(&id).expect("it is in the agenda");
        let layout = laid_out.layout.clone();
        let index = laid_out.next;
        let allotment = &layout.allotments[index];
        let start = allotment.start + laid_out.shift;
        let end = allotment.end + laid_out.shift;
        laid_out.advance();
        self.allotments.agenda.extend(laid_out.next_start().map(|next| (next, id)));
        self.allotments.to_match.insert(id);
        self.allotments.next_clearing = None;
        if end > now {
            let key = OpenKey { precedence: Precedence::of(&layout.purpose), start, id, index };
            // One that opens late, as after a restart, has had its turns so far.
            let time_given = (now - start - self.cluster_grace() - MARGIN).max(0);
            let parts = self.parts_of(&layout, allotment);
            self.allotments
                .open
                .insert(key, Open { end, parts, covered: 0, time_given, has_overrun: false });
        }
    }

    fn parts_of(&mut self, layout: &Layout, allotment: &Allotment) -> Vec<OpenPart> {
        if let Purpose::Maintenance { nodes } = &layout.purpose {
            let named: Vec<NodeKey> =
                nodes.iter().filter_map(|name| self.nodes.find(name)).collect();
            let keys = if nodes.is_empty() { self.nodes.keys().collect() } else { named };
            let whole = |node| OpenPart::empty(node, self.nodes.total(node).clone());
            return keys.into_iter().map(whole).collect();
        }
        let mut parts = Vec::new();
        for part in &allotment.parts {
            let Some(node) = self.nodes.find(&part.node) else { continue };
            let counter_id = |name: &Name| self.nodes.counter_id(name);
            let room = Room::of(&allotment.container, part.count, &part.devices, counter_id);
            parts.push(OpenPart::empty(node, room));
        }
        parts
    }

    /// Closes open allotments. The grants that they covered become borrowers, unless other
    /// allotments take them in.
    fn close(&mut self, keys: &[OpenKey]) {
        let mut covered_any = false;
        for key in keys {
            let closed =
                self.allotments.open.remove(key).expect("only an open allotment is closed");
            if closed.covered > 0 {
                covered_any = true;
                self.allotments.to_match.insert(key.id);
            }
        }
        if covered_any {
            let open = &self.allotments.open;
            let uncovered =
                self.allotments.covers.extract_if(|_, cover| !open.contains_key(&cover.open));
            self.allotments
                .lingering
                .extend(uncovered.map(|(grant, cover)| (grant, cover.open.id)));
            let covers = &self.allotments.covers;
            self.allotments.early.retain(|(_, grant), _| covers.contains_key(grant));
            self.allotments.next_clearing = None;
        }
    }
}

impl OpenPart {
    fn empty(node: NodeKey, whole: Room) -> Self {
        Self { node, spare: whole.clone(), whole }
    }
}
