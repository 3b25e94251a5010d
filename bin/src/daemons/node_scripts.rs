//! The options that give a node a health check, a prolog and an epilog.

use std::path::{PathBuf, absolute};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use rota_agent::NodeScripts;
use rota_model::units::Span;
use rota_model::{Invalid, invalid};

const HEALTH_EVERY: Duration = Duration::from_secs(60);
const TIME_LIMIT: Duration = Duration::from_secs(30);
const SHORTEST_SPAN: Duration = Duration::from_millis(10);
const LONGEST_SPAN: Duration = Duration::from_secs(7 * 24 * 60 * 60);

// The admin's own programs, which the agent runs as itself.
#[derive(clap::Args, Default)]
pub(super) struct ScriptOptions {
    /// A program whose failure drains the node, until it succeeds again
    #[arg(long, value_name = "FILE", value_parser = program)]
    pub(super) health_check: Option<PathBuf>,
    /// The pause between health checks [default: 1m]
    #[arg(long, value_name = "DURATION", requires = "health_check", value_parser = span)]
    pub(super) health_every: Option<Span>,
    /// A program to run before each task; its failure drains the node, and the task goes elsewhere
    #[arg(long, value_name = "FILE", value_parser = program)]
    pub(super) prolog: Option<PathBuf>,
    /// A program to run after each task, before its room is used again; its failure drains the node
    #[arg(long, value_name = "FILE", value_parser = program)]
    pub(super) epilog: Option<PathBuf>,
    /// How long a health check, prolog or epilog may take before it counts as failed [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    pub(super) script_timeout: Option<Span>,
}

impl ScriptOptions {
    pub(super) fn to_scripts(&self) -> NodeScripts {
        NodeScripts {
            health_check: self.health_check.clone(),
            health_every: self.health_every.map_or(HEALTH_EVERY, |span| span.0),
            prolog: self.prolog.clone(),
            epilog: self.epilog.clone(),
            time_limit: self.script_timeout.map_or(TIME_LIMIT, |span| span.0),
        }
    }
}

/// Parses the path of an executable file. A slip in the name would drain the node, so it is caught
/// before the agent starts.
fn program(text: &str) -> Result<PathBuf, Invalid> {
    let path = absolute(text).map_err(|error| invalid!("{error}"))?;
    if !path.is_file() {
        return Err(invalid!(
            "there is no such file; give the path of a program, with no arguments"
        ));
    }
    if access(&path, AccessFlags::X_OK).is_err() {
        return Err(invalid!("it is not executable; run `chmod +x` on it"));
    }
    Ok(path)
}

fn span(text: &str) -> Result<Span, Invalid> {
    let span: Span = text.parse()?;
    if !(SHORTEST_SPAN..=LONGEST_SPAN).contains(&span.0) {
        return Err(invalid!("it must be from {} to {}", Span(SHORTEST_SPAN), Span(LONGEST_SPAN)));
    }
    Ok(span)
}
