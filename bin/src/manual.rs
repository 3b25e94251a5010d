//! Man pages. Those of commands are made from their help, and those of files from the manual.

use std::path::Path;

use anyhow::Context;
use clap_mangen::roff::{Inline, Roff, bold, roman};

/// The name of each file's page, what it is, and its text.
const FILES: [(&str, &str, &str); 2] = [
    ("rota.toml", "the settings of a Rota cluster", include_str!("../man/configuration.md")),
    ("rota-pipeline", "several Rota jobs in one file", include_str!("../man/pipelines.md")),
];

pub(crate) fn man_pages(rota: clap::Command, folder: &Path) -> anyhow::Result<()> {
    write_all(rota, folder).with_context(|| format!("cannot write to {}", folder.display()))
}

fn write_all(rota: clap::Command, folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(rota, folder)?;
    // `man` looks for the pages of files in a folder beside that of commands.
    let for_files =
        if folder.ends_with("man1") { folder.with_file_name("man5") } else { folder.into() };
    std::fs::create_dir_all(&for_files)?;
    for (name, summary, markdown) in FILES {
        std::fs::write(for_files.join(format!("{name}.5")), file_page(name, summary, markdown))?;
    }
    Ok(())
}

/// Turns a page of the manual into roff. It knows only as much Markdown as [`FILES`] use.
fn file_page(name: &str, summary: &str, markdown: &str) -> String {
    let mut page = Roff::new();
    page.control("TH", [name, "5"]).control("SH", ["NAME"]);
    page.text([roman(format!("{name} - {summary}"))]).control("SH", ["DESCRIPTION"]);
    let mut is_code = false;
    for line in markdown.lines().skip(1) {
        if line.starts_with("```") {
            is_code = !is_code;
            page.control(if is_code { "EX" } else { "EE" }, []);
        } else if is_code {
            page.text([roman(line)]);
        } else if let Some(heading) = line.strip_prefix("## ") {
            page.control("SH", [heading]);
        } else if line.is_empty() {
            page.control("PP", []);
        } else if line.starts_with('|') {
            add_row(&mut page, line);
        } else {
            page.text(styled(line));
        }
    }
    page.render()
}

/// A row is a key, perhaps its default, and what it sets.
fn add_row(page: &mut Roff, line: &str) {
    let cells: Vec<_> = line.trim_matches('|').split('|').map(str::trim).collect();
    let (title, meaning) = match cells[..] {
        ["Key" | "---", ..] => return,
        [key, "", meaning] | [key, meaning] => (key.to_owned(), meaning),
        [key, default, meaning] => (format!("{key} (default: {default})"), meaning),
        _ => return,
    };
    page.control("TP", []).text(styled(&title)).text(styled(meaning));
}

/// Code is bold, and a link is just its text.
fn styled(text: &str) -> Vec<Inline> {
    let mut plain = text.to_owned();
    while let Some(middle) = plain.find("](")
        && let (Some(start), Some(length)) = (plain[..middle].rfind('['), plain[middle..].find(')'))
    {
        plain.replace_range(middle..=middle + length, "");
        plain.remove(start);
    }
    let style =
        |(place, part): (usize, &str)| if place % 2 == 1 { bold(part) } else { roman(part) };
    plain.split('`').enumerate().map(style).collect()
}
