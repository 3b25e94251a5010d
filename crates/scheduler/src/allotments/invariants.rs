//! Cross-checks of the allotments against the layouts and the ledger.

use std::collections::{BTreeMap, BTreeSet};

use crate::scheduler::Scheduler;

impl Scheduler {
    pub(crate) fn check_allotments(&self) {
        let table = &self.allotments;
        let layouts = table.reservations.iter().map(|(&id, laid_out)| (id, &*laid_out.layout));
        let counter_id =
            |name: &_| self.nodes.known_counter(name).expect("a layout's resources are known");
        table.calendars.check_invariants(layouts, &self.config, counter_id);
        let next_starts = table
            .reservations
            .iter()
            .filter_map(|(&id, laid_out)| Some((laid_out.next_start()?, id)));
        assert_eq!(table.agenda, next_starts.collect::<BTreeSet<_>>(), "the agenda has drifted");
        assert!(table.withheld.is_empty(), "room is withheld between passes");

        let mut parts: BTreeMap<_, _> =
            table.open.iter().map(|(&key, open)| (key, open.parts.clone())).collect();
        let mut covered = BTreeMap::new();
        for (&grant, cover) in &table.covers {
            let part =
                &mut parts.get_mut(&cover.open).expect("a cover's allotment is open")[cover.part];
            assert_eq!(part.node, self.ledger[grant].node, "a grant is covered on another node");
            let reservation = self.session(self.demand_of(grant)).spec.reservation;
            assert_eq!(reservation, Some(cover.open.id), "a grant is in another's allotment");
            part.spare.add(&self.room_of(grant));
            *covered.entry(cover.open).or_insert(0) += 1;
        }
        for (key, open) in &table.open {
            assert_eq!(
                open.covered,
                covered.get(key).copied().unwrap_or(0),
                "{key:?} miscounts its grants"
            );
            for part in &parts[key] {
                assert!(
                    part.spare.is_same_as(&part.whole),
                    "the spare room of {key:?} has drifted"
                );
            }
        }

        for &(node, grant) in table.pins.keys() {
            assert_eq!(self.ledger[grant].node, node, "a pin is on the wrong node");
        }
        for (grant, entry) in &self.ledger.entries {
            let must_be_pinned = self.demand_of(grant).class.pinned;
            assert!(
                !must_be_pinned || table.is_pinned(entry.node, grant),
                "a grant has lost its pin"
            );
        }
        for (_, grant) in table.early.keys() {
            assert!(table.covers.contains_key(grant), "a grant is early for no allotment");
        }
        for grant in table.lingering.keys() {
            assert!(self.ledger.entries.contains_key(*grant), "a grant lingers after its release");
        }
        for &grant in table.stopping.keys() {
            assert!(self.ledger[grant].is_revoked, "a grant is stopping and was not revoked");
        }
    }
}
