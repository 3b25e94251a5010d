//! The pieces of JSON that several questions share.

use rota_model::units::Milli;
use rota_model::{Amount, Invalid, invalid};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) fn parse<T: DeserializeOwned>(question: &str) -> Result<T, Invalid> {
    serde_json::from_str(question).map_err(|error| invalid!("{error}"))
}

/// An amount as a question gives it, with any resource left out.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Size {
    cpus: Option<Milli>,
    memory_mib: Option<u64>,
    gpus: Option<Milli>,
}

impl Size {
    /// The amount, with none of a resource that is left out.
    pub(super) fn amount(self) -> Amount {
        self.filled_with(0)
    }

    /// The amount as a maximum, with no bound on a resource that is left out.
    pub(super) fn ceiling(self) -> Amount {
        self.filled_with(u64::MAX)
    }

    fn filled_with(self, unset: u64) -> Amount {
        Amount {
            cpu_milli: self.cpus.map_or(unset, |cpus| cpus.0),
            memory_mib: self.memory_mib.unwrap_or(unset),
            gpu_milli: self.gpus.map_or(unset, |gpus| gpus.0),
        }
    }
}

/// An amount as an answer gives it.
pub(super) fn size_json(amount: Amount) -> Value {
    let mut size = json!({ "cpus": Milli(amount.cpu_milli), "memory_mib": amount.memory_mib });
    if amount.gpu_milli > 0 {
        size["gpus"] = json!(Milli(amount.gpu_milli));
    }
    size
}
