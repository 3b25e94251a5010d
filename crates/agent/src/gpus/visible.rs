//! Which of the machine's GPUs an agent offers.

use rota_model::limits::NODE_GPUS;

use super::devices::{Gpu, Gpus};
use super::inventory::{Card, Listings};

/// What Slurm and CUDA's users write for "none".
const NO_DEVICES: [&str; 3] = ["", "-1", "NoDevFiles"];

/// Finds the GPUs: those `allowed`, or else those in `CUDA_VISIBLE_DEVICES` if it is set, and
/// otherwise all. `count` replaces the number found.
pub fn find(count: Option<u64>, allowed: Option<String>) -> Gpus {
    let visible = allowed.or_else(|| std::env::var("CUDA_VISIBLE_DEVICES").ok());
    choose(&Listings::read().cards(), visible.as_deref(), count)
}

fn choose(cards: &[Card], visible: Option<&str>, count: Option<u64>) -> Gpus {
    let mut offered = match visible {
        Some(list) => named_in(list, cards, cards.is_empty() || count.is_some()),
        None => cards.iter().flat_map(|card| card.gpus.clone()).collect(),
    };
    if let Some(count) = count.map(|count| count as usize) {
        let is_taken = |id: &String| {
            cards.iter().any(|card| card.index == *id) || offered.iter().any(|gpu| gpu.id == *id)
        };
        let invented = (0..).map(|id: u32| id.to_string()).filter(|id| !is_taken(id));
        let invented: Vec<_> = invented.take(count.saturating_sub(offered.len())).collect();
        offered.extend(invented.into_iter().map(unlisted));
        offered.truncate(count);
    }
    if offered.len() as u64 > NODE_GPUS {
        tracing::warn!("a node offers at most {NODE_GPUS} GPUs, so the others are left out");
        offered.truncate(NODE_GPUS as usize);
    }
    Gpus { offered, all_files: cards.iter().flat_map(|card| card.files.clone()).collect() }
}

/// As CUDA does, this stops at the first id that names no device. With `trusts_ids`, an id that is
/// well formed names one even if `nvidia-smi` does not list it.
fn named_in(list: &str, cards: &[Card], trusts_ids: bool) -> Vec<Gpu> {
    let mut named: Vec<Gpu> = Vec::new();
    for id in list.split(',').map(str::trim).flat_map(expand_range) {
        let is_well_formed =
            id.parse::<u32>().is_ok() || id.starts_with("GPU-") || id.starts_with("MIG-");
        let found = match look_up(&id, cards).filter(|_| is_well_formed) {
            Some(found) => found,
            None if is_well_formed && trusts_ids => vec![unlisted(id)],
            None => {
                if !NO_DEVICES.contains(&id.as_str()) {
                    tracing::warn!(
                        "{id:?} in CUDA_VISIBLE_DEVICES names no GPU, so it and what follows it are \
                         not offered; give numbers or UUIDs from `nvidia-smi -L`"
                    );
                }
                break;
            }
        };
        for gpu in found {
            if !named.contains(&gpu) {
                named.push(gpu);
            }
        }
    }
    named
}

/// `0-3` stands for four ids. Anything else stands for itself.
fn expand_range(id: &str) -> Vec<String> {
    let bounds = id.split_once('-').map(|(first, last)| (first.parse::<u32>(), last.parse()));
    match bounds {
        Some((Ok(first), Ok(last))) if first <= last => {
            (first..=last).take(NODE_GPUS as usize + 1).map(|id| id.to_string()).collect()
        }
        _ => vec![id.to_owned()],
    }
}

/// A UUID may be cut short, as long as it fits only one device. A card stands for its instances.
fn look_up(id: &str, cards: &[Card]) -> Option<Vec<Gpu>> {
    let mut matches = Vec::new();
    for card in cards {
        if card.index == id || card.uuid.starts_with(id) {
            matches.push(card.gpus.clone());
        } else {
            let instances = card.gpus.iter().filter(|gpu| gpu.id.starts_with(id));
            matches.extend(instances.map(|gpu| vec![gpu.clone()]));
        }
    }
    matches.pop().filter(|_| matches.is_empty())
}

fn unlisted(id: String) -> Gpu {
    Gpu { id, ..Gpu::default() }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    /// A small card, a card in two MIG instances, one in MIG mode with none, and a whole one.
    fn machine() -> Vec<Card> {
        let card = |uuid: &str, minor: u32, mode: &str, instances: &str| {
            format!(
                "<gpu><mig_mode><current_mig>{mode}</current_mig></mig_mode>\
                 <mig_devices>{instances}</mig_devices><uuid>{uuid}</uuid>\
                 <minor_number>{minor}</minor_number></gpu>"
            )
        };
        let instance = |index: u32, outer: u32| {
            format!(
                "<mig_device><index>{index}</index><gpu_instance_id>{outer}</gpu_instance_id>\
                 <compute_instance_id>0</compute_instance_id></mig_device>"
            )
        };
        let details = [
            card("GPU-a1", 3, "N/A", "None"),
            card("GPU-b1", 2, "Enabled", &(instance(0, 1) + &instance(1, 13))),
            card("GPU-b2", 1, "Enabled", "None"),
            card("GPU-c1", 0, "Disabled", "None"),
        ];
        let listings = Listings {
            cards: "0, GPU-a1, NVIDIA T400\n1, GPU-b1, A100\n2, GPU-b2, A100\n3, GPU-c1, A100\n".into(),
            instances: "GPU 0: NVIDIA T400 (UUID: GPU-a1)\nGPU 1: A100 (UUID: GPU-b1)\n  \
                MIG 3g.20gb     Device  0: (UUID: MIG-x)\n  MIG 1g.5gb      Device  1: (UUID: MIG-y)\n\
                GPU 2: A100 (UUID: GPU-b2)\nGPU 3: A100 (UUID: GPU-c1)\n"
                .into(),
            details: format!(
                "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">\n\
                 <nvidia_smi_log>{}</nvidia_smi_log>",
                details.concat()
            ),
            mig_minors: "config 1\ngpu2/gi1/access 282\ngpu2/gi1/ci0/access 283\n\
                gpu2/gi13/access 390\ngpu2/gi13/ci0/access 391\n"
                .into(),
        };
        listings.cards()
    }

    #[test]
    fn listed_gpus_are_offered_by_uuid() {
        let ids = |visible, count| choose(&machine(), visible, count).ids().join(",");
        assert_eq!(ids(None, None), "GPU-a1,MIG-x,MIG-y,GPU-c1");
        assert_eq!(ids(Some("3, 0,3"), None), "GPU-c1,GPU-a1");
        assert_eq!(ids(Some("0-1"), None), "GPU-a1,MIG-x,MIG-y");
        assert_eq!(ids(Some("MIG-y,GPU-c"), None), "MIG-y,GPU-c1");
        assert_eq!(ids(Some("0,GPU-b,3"), None), "GPU-a1");
        assert_eq!(ids(Some("0,9,3"), None), "GPU-a1");
        assert_eq!(ids(Some("5,7,9"), Some(2)), "5,7");
        assert_eq!(ids(Some("0"), Some(2)), "GPU-a1,4");
        for none in ["", "-1", "NoDevFiles", "all", "3-0", "0-x"] {
            assert_eq!(ids(Some(none), None), "", "{none}");
        }
    }

    #[test]
    fn without_a_listing_the_ids_are_taken_as_they_are() {
        let ids = |visible| choose(&[], Some(visible), None).ids();
        assert_eq!(ids("0-3,GPU-z"), ["0", "1", "2", "3", "GPU-z"]);
        assert_eq!(ids("0-4000000000").len() as u64, NODE_GPUS);
    }

    #[test]
    fn the_label_names_each_model_only_if_they_differ() {
        let label = |visible| choose(&machine(), Some(visible), None).label().unwrap();
        assert_eq!(label("3"), "A100");
        assert_eq!(label("0,1"), "NVIDIA T400,MIG 3g.20gb,MIG 1g.5gb");
    }

    #[test]
    fn an_instance_may_open_its_card_and_not_its_neighbour() {
        let gpus = choose(&machine(), Some("MIG-y"), None);
        let forbidden = [
            "nvidia3",
            "nvidia-caps/nvidia-cap282",
            "nvidia-caps/nvidia-cap283",
            "nvidia1",
            "nvidia0",
        ];
        assert_eq!(gpus.forbidden_files(1), forbidden.map(|name| PathBuf::from("/dev").join(name)));
        assert_eq!(gpus.forbidden_files(0).len(), 8);
    }
}
