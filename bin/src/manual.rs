//! Man pages, which are made from the commands' own help.

use std::path::Path;

use anyhow::Context;

pub(crate) fn man_pages(rota: clap::Command, folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(rota, folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}
