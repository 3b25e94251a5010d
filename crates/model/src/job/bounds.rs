//! Checks of sizes against the limits, and of the shape that each task asks for.

use std::time::Duration;

use crate::ask::Shape;
use crate::units::Milli;
use crate::{Invalid, Name, invalid, limits};

/// One whole GPU, in thousandths.
const WHOLE_GPU: u64 = 1000;

impl Shape {
    pub fn validate(&self) -> Result<(), Invalid> {
        let amount = self.resources.amount;
        let named = &self.resources.named;
        if amount.is_zero() && named.values().all(|&count| count == 0) {
            return Err(invalid!("a task must ask for some resource; try --cpus 0.1"));
        }
        if amount.gpu_milli > WHOLE_GPU && !amount.gpu_milli.is_multiple_of(WHOLE_GPU) {
            let gpus = Milli(amount.gpu_milli);
            return Err(invalid!(
                "{gpus} GPUs is neither a share of one nor whole devices; round it"
            ));
        }
        if self.time_limit.is_some_and(|limit| limit < Duration::from_millis(1)) {
            return Err(invalid!("the time limit is zero; leave it out to run without one"));
        }
        at_most("the named resources", named.len(), limits::NAMED_RESOURCES, "kinds")?;
        let names = named.keys().chain(self.require.keys()).chain(self.require.values());
        check_names("the requirements", names)
    }
}

/// Checks that there are not too many names, and that none is too long.
pub(super) fn check_names<'a>(
    what: &str,
    names: impl Iterator<Item = &'a Name>,
) -> Result<(), Invalid> {
    for (name, count) in names.zip(1..) {
        at_most(what, count, limits::CONSTRAINTS, "names")?;
        at_most("a name", name.len(), limits::NAME_BYTES, "bytes")?;
    }
    Ok(())
}

pub(super) fn at_most(what: &str, size: usize, limit: usize, unit: &str) -> Result<(), Invalid> {
    if size > limit {
        return Err(invalid!("{what} must be cut from {size} to at most {limit} {unit}"));
    }
    Ok(())
}
