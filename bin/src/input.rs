//! Reading the files that commands name.

use std::path::Path;

use rota_model::config::Config;
use rota_model::{Invalid, invalid};
use rota_submit::read_input;

const CONFIG_BYTES: usize = 16 << 20;
const FILE_BYTES: usize = 1 << 30;

pub(crate) fn read_config(path: &Path) -> Result<Config, Invalid> {
    Config::from_bytes(&read_input(path, CONFIG_BYTES)?).map_err(|cause| in_file(path, cause))
}

/// Reads a file and parses it. A fault in it is reported with the file's name.
pub(crate) fn read_with<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    parse(&read_input(path, FILE_BYTES)?).map_err(|cause| in_file(path, cause))
}

fn in_file(path: &Path, cause: Invalid) -> Invalid {
    invalid!("{}: {cause}", path.display())
}
