//! The daemons' log.

use tracing::Level;

/// Logs to stderr, at the level in `ROTA_LOG`.
pub(crate) fn start_logging() {
    let level = std::env::var("ROTA_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(Level::INFO))
        .with_writer(std::io::stderr)
        // A full disk must not turn a log line into a panic.
        .log_internal_errors(false)
        .init();
}
