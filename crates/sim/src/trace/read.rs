//! Telling a trace's format from its content.

use rota_model::{Invalid, invalid};

use crate::table::Table;
use crate::trace::input::unpack;
use crate::trace::workload::{LARGEST_SIZE, Trace};
use crate::trace::{alibaba, export, sacct, sls, swf};

impl Trace {
    /// Reads a file in any of the formats, gzipped or not.
    pub fn read(file: &[u8]) -> Result<Self, Invalid> {
        let mut trace = read_any_format(&unpack(file)?)?;
        for job in std::mem::take(&mut trace.jobs) {
            let sizes = job.shape.resources.amount.to_array();
            if sizes.iter().any(|&size| size > LARGEST_SIZE) {
                trace.skip("a size beyond any machine");
            } else {
                trace.jobs.push(job);
            }
        }
        if trace.jobs.is_empty() {
            let causes =
                trace.skipped.iter().map(|(why, count)| format!("; skipped {count}: {why}"));
            let causes: String = causes.collect();
            return Err(invalid!("it holds no job that can be replayed{causes}"));
        }
        trace.jobs.sort_by_key(|job| job.submit);
        Ok(trace)
    }
}

fn read_any_format(text: &str) -> Result<Trace, Invalid> {
    if text.trim_start().starts_with(['{', '[']) {
        return sls::read(text);
    }
    if let Some(table) = Table::with_any(text, &alibaba::IDENTIFYING_COLUMNS) {
        return alibaba::read(&table);
    }
    if let Some(table) = Table::with_any(text, &sacct::IDENTIFYING_COLUMNS) {
        return sacct::read(&table);
    }
    if let Some(table) = Table::with_any(text, &export::IDENTIFYING_COLUMNS) {
        return export::read(&table);
    }
    swf::read(text)
}
