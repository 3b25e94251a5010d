//! What is made from the commands' own help: completions and man pages.

use std::path::Path;

use anyhow::Context;

use crate::output;

pub(crate) fn completions(
    mut rota: clap::Command,
    shell: clap_complete::Shell,
) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut rota, "rota", &mut script);
    output::bytes(&script)
}

pub(crate) fn man_pages(rota: clap::Command, folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(rota, folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}
