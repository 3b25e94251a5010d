//! What a machine offers.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Name, Resources, invalid, limits};

/// The label that holds the model of a node's GPUs.
pub const GPU_MODEL_LABEL: &str = "gpu";
/// A label that every node has, whose value is the node's name.
pub const NAME_LABEL: &str = "node";
/// A label that the manager gives every node, which says whose jobs its agent takes.
#[doc(hidden)]
pub const TRUST_LABEL: &str = "rota.runs";

/// Begins the labels by which a node says what it can do. A job that needs such a thing requires
/// the label, and so is never placed on a node of an older release.
pub const OFFER_PREFIX: &str = "rota.";
/// The value of an offer that has no kinds.
pub const OFFERED: &str = "yes";
/// The node gives a job `--scratch`.
pub const SCRATCH_OFFER: &str = "rota.scratch";
/// The node runs a job with `--image`: any image, or only an unpacked folder.
pub const IMAGE_OFFER: &str = "rota.image";
pub const ANY_IMAGE: &str = "any";
pub const FOLDER_IMAGE: &str = "folder";

/// A node as its agent describes it on joining.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub name: Name,
    /// From `--rack`; see [`NodeSpec::rack`].
    pub rack: Option<Name>,
    /// Where the other members of a gang can reach this node. Rota itself never dials it.
    pub address: Option<IpAddr>,
    /// `gpu_milli` is 1000 for each device. Devices are numbered from 0 in the agent's order.
    pub resources: Resources,
    pub labels: BTreeMap<Name, Name>,
}

impl NodeSpec {
    /// Its labels, less those that say what it can do.
    pub fn own_labels(&self) -> BTreeMap<Name, Name> {
        let mut labels = self.labels.clone();
        labels.retain(|key, _| !key.starts_with(OFFER_PREFIX));
        labels
    }

    /// What it can do, by names without their prefix.
    pub fn offers(&self) -> BTreeMap<Name, Name> {
        let as_offer = |(key, value): (&Name, &Name)| {
            Some((key.strip_prefix(OFFER_PREFIX)?.into(), value.clone()))
        };
        self.labels.iter().filter_map(as_offer).collect()
    }

    /// Checks what an agent says of its node against the limits.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), Invalid> {
        let Resources { amount, named } = &self.resources;
        let names = self.labels.iter().flat_map(|(key, value)| [key, value]);
        let names = names.chain(named.keys()).chain(&self.rack);
        let bytes: usize = names.map(|name| name.len() + 1).sum();
        if named.len() > limits::NAMED_RESOURCES || bytes > limits::NODE_NAMES_BYTES {
            return Err(invalid!(
                "it may have {} named resources, and {} bytes of labels and names; give it fewer",
                limits::NAMED_RESOURCES,
                limits::NODE_NAMES_BYTES
            ));
        }
        let mut quantities = amount.to_array().into_iter().chain(named.values().copied());
        if quantities.any(|quantity| quantity > limits::NODE_QUANTITY) {
            return Err(invalid!("it offers more of a resource than can be counted; offer less"));
        }
        Ok(())
    }

    /// The rack that was named, or else the IPv4 address less its last part: `/10.1.2`.
    pub fn rack(&self) -> Name {
        match (&self.rack, self.address) {
            (Some(rack), _) => rack.clone(),
            (None, Some(IpAddr::V4(address))) => {
                let [a, b, c, _] = address.octets();
                smol_str::format_smolstr!("/{a}.{b}.{c}")
            }
            (None, _) => Name::new_static("/default"),
        }
    }
}

/// How long before the end of its `life` a node tells its tasks to stop. That is their grace period
/// and the time to report them, but no more than a tenth of the life.
pub fn time_to_leave(life: Duration, kill_grace: Duration) -> Duration {
    const REPORTING_TIME: Duration = Duration::from_secs(5);
    const PARTS_OF_A_LIFE: u32 = 10;
    kill_grace.saturating_add(REPORTING_TIME).min(life / PARTS_OF_A_LIFE)
}
