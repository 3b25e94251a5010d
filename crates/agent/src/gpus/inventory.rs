//! Every GPU in the machine, from the listings of `nvidia-smi` and the driver.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use roxmltree::{Document, Node, ParsingOptions};

use super::devices::Gpu;
use crate::machine::parse_cpu_list;

/// The numbers of the files in `/dev/nvidia-caps`, which give access to MIG instances.
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// One physical GPU.
pub(super) struct Card {
    /// Its number for `nvidia-smi`.
    pub(super) index: String,
    pub(super) uuid: String,
    /// The card itself, or in MIG mode its instances, of which there may be none.
    pub(super) gpus: Vec<Gpu>,
    /// Its own device file, and those of its instances.
    pub(super) files: Vec<PathBuf>,
}

/// The texts that describe the machine's GPUs. Any of them may be empty.
#[derive(Default)]
pub(super) struct Listings {
    /// A row of index, UUID and model for each card.
    pub(super) cards: String,
    /// `nvidia-smi -L`, which alone has the UUIDs of MIG instances.
    pub(super) instances: String,
    /// `nvidia-smi -q -x`, which alone has the numbers of device files.
    pub(super) details: String,
    pub(super) mig_minors: String,
}

impl Listings {
    pub(super) fn read() -> Self {
        let cards = nvidia_smi(&["--query-gpu=index,uuid,name", "--format=csv,noheader"]);
        if cards.is_empty() {
            return Self::default();
        }
        Self {
            cards,
            instances: nvidia_smi(&["-L"]),
            details: nvidia_smi(&["-q", "-x"]),
            mig_minors: fs::read_to_string(MIG_MINORS).unwrap_or_default(),
        }
    }

    pub(super) fn cards(&self) -> Vec<Card> {
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let details = Document::parse_with_options(&self.details, options).ok();
        let mut cards = Vec::new();
        for row in self.cards.lines() {
            let cells: Vec<_> = row.splitn(3, ',').map(str::trim).collect();
            let [index, uuid, model] = cells[..] else { continue };
            let mut described = details.iter().flat_map(|all| all.root_element().children());
            let detail = described.find(|&card| text_at(card, &["uuid"]) == Some(uuid));
            cards.push(self.card(index, uuid, model, detail));
        }
        cards
    }

    fn card(&self, index: &str, uuid: &str, model: &str, detail: Option<Node>) -> Card {
        let field = |path: &[&str]| text_at(detail?, path);
        let minor = field(&["minor_number"]).and_then(|minor| minor.parse::<u32>().ok());
        let whole = Gpu {
            id: uuid.to_owned(),
            // In the node's label, commas separate devices.
            model: Some(model.replace(',', " ").into()),
            files: Vec::from_iter(minor.map(|minor| format!("/dev/nvidia{minor}").into())),
            near_cpus: field(&["pci", "pci_bus_id"]).map(cpus_near).unwrap_or_default(),
        };
        let mut card = Card {
            index: index.to_owned(),
            uuid: uuid.to_owned(),
            gpus: Vec::new(),
            files: whole.files.clone(),
        };
        for instance in self.instances_of(uuid) {
            let own_files = detail
                .zip(minor)
                .map(|(detail, minor)| self.instance_files(detail, minor, instance.number));
            let own_files = own_files.unwrap_or_default();
            card.files.extend(own_files.clone());
            card.gpus.push(Gpu {
                id: instance.uuid.to_owned(),
                model: Some(format!("MIG {}", instance.profile).into()),
                files: [whole.files.clone(), own_files].concat(),
                near_cpus: whole.near_cpus.clone(),
            });
        }
        if card.gpus.is_empty() && field(&["mig_mode", "current_mig"]) != Some("Enabled") {
            card.gpus.push(whole);
        }
        card
    }

    /// The indented lines below the card's own.
    fn instances_of<'a>(&'a self, uuid: &str) -> Vec<Instance<'a>> {
        let own_line = format!("(UUID: {uuid})");
        let below = self.instances.lines().skip_while(|line| !line.contains(&own_line)).skip(1);
        below.map_while(Instance::parse).collect()
    }

    /// The files that give access to a GPU instance, and to the compute instance within it.
    fn instance_files(&self, card: Node, minor: u32, number: &str) -> Vec<PathBuf> {
        let mut instances = card.descendants().filter(|node| node.has_tag_name("mig_device"));
        let Some(instance) = instances.find(|&node| text_at(node, &["index"]) == Some(number))
        else {
            return Vec::new();
        };
        let id = |name| text_at(instance, &[name]).unwrap_or_default();
        let outer = format!("gpu{minor}/gi{}", id("gpu_instance_id"));
        let wanted =
            [format!("{outer}/access"), format!("{outer}/ci{}/access", id("compute_instance_id"))];
        let rows = self.mig_minors.lines().filter_map(|row| row.split_once(' '));
        rows.filter(|(name, _)| wanted.iter().any(|wanted| wanted == name))
            .map(|(_, minor)| format!("/dev/nvidia-caps/nvidia-cap{}", minor.trim()).into())
            .collect()
    }
}

/// A line such as `MIG 1g.5gb Device 0: (UUID: MIG-...)`.
struct Instance<'a> {
    profile: &'a str,
    number: &'a str,
    uuid: &'a str,
}

impl<'a> Instance<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let ["MIG", profile, "Device", number, "(UUID:", uuid] = words[..] else { return None };
        Some(Self { profile, number: number.strip_suffix(':')?, uuid: uuid.strip_suffix(')')? })
    }
}

fn text_at<'a>(mut node: Node<'a, '_>, path: &[&str]) -> Option<&'a str> {
    for &name in path {
        node = node.children().find(|child| child.has_tag_name(name))?;
    }
    node.text().map(str::trim)
}

/// `nvidia-smi` writes an address as `00000000:3B:00.0`, and Linux as `0000:3b:00.0`.
fn cpus_near(bus_id: &str) -> Vec<usize> {
    let (domain, rest) = bus_id.split_once(':').unwrap_or_default();
    let domain = u32::from_str_radix(domain, 16).unwrap_or(0);
    let path = format!("/sys/bus/pci/devices/{domain:04x}:{}/local_cpulist", rest.to_lowercase());
    parse_cpu_list(&fs::read_to_string(path).unwrap_or_default())
}

/// Empty if there is no such program, or it fails.
fn nvidia_smi(arguments: &[&str]) -> String {
    let answer = Command::new("nvidia-smi").args(arguments).stdin(Stdio::null()).output().ok();
    let listing = answer.filter(|answer| answer.status.success()).map(|answer| answer.stdout);
    String::from_utf8_lossy(&listing.unwrap_or_default()).into_owned()
}
