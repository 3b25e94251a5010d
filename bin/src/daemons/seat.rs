//! Keeping a home's manager, and with it the store, on one machine.
//!
//! SQLite is safe on a network file system only while one machine opens the file. Locks cannot
//! ensure that, since NFS may keep them on each client, or drop them when a client falls silent.
//! So the machine writes its name in the home, and the others keep away until that is removed.

use std::fs;

use anyhow::{Context, bail};
use rota_agent::lock::Lock;
use rota_client::home::{Home, Seat, create_secret, write_secret};
use rota_client::host::Host;
use rota_client::mounts::Mount;
use rota_protocol::Login;

use super::files;

/// The other machine that has this home's manager, if one has.
pub(super) fn other_host(home: &Home) -> anyhow::Result<Option<Host>> {
    let Some(Seat { host, .. }) = home.seat()? else { return Ok(None) };
    let this = Host::this(&home.0);
    let is_running = [files::manager_lock(home), files::supervisor_lock(home)]
        .iter()
        .any(|lock| Lock::is_held(lock));
    let is_this = if host.is(&this) {
        true
    } else if is_running {
        host.runs_as(&this)
    } else {
        host.may_have_become(&this) || host.may_have_passed_home_to(&this)
    };
    Ok((!is_this).then_some(host))
}

/// Refuses to go on if the manager and its store belong to another machine.
pub(super) fn check_is_here(home: &Home) -> anyhow::Result<()> {
    let Some(Host { name, .. }) = other_host(home)? else { return Ok(()) };
    bail!(
        "the manager of {} is on {name}, and only that machine may open its store; run this there, \
         or set ROTA_HOME to another folder. To add this machine, use `rota agent --join TICKET`. \
         If no manager will run on {name} again, remove {}",
        home.0.display(),
        home.seat_file().display()
    )
}

/// Refuses a home whose file system would not keep a SQLite store whole.
pub(super) fn check_disk(home: &Home) -> anyhow::Result<()> {
    let Some(risk) = Mount::of(&home.0).and_then(|mount| mount.risk_to_writes()) else {
        return Ok(());
    };
    bail!(
        "{} cannot keep the store whole: {risk}; set ROTA_HOME to a folder on a local disk, such as \
         /var/tmp/$USER-rota, and move any rota.db* there",
        home.0.display()
    )
}

/// Makes this machine the manager's. Of two that try at once, one is refused.
pub(super) fn take(home: &Home) -> anyhow::Result<()> {
    let file = home.seat_file();
    let cannot_write = || format!("cannot write {}", file.display());
    let host = Host::this(&home.0);
    let Some(earlier) = home.seat()? else {
        create_secret(&file, &Seat { host, login: None }).with_context(cannot_write)?;
        return check_is_here(home);
    };
    check_is_here(home)?;
    if earlier.host != host {
        write_secret(&file, &Seat { host, ..earlier }).with_context(cannot_write)?;
    }
    Ok(())
}

/// Says how the home's other machines reach the manager, or with `None`, that they cannot.
pub(super) fn publish(home: &Home, login: Option<Login>) -> anyhow::Result<()> {
    let Some(seat) = home.seat()?.filter(|seat| seat.login != login) else { return Ok(()) };
    let file = home.seat_file();
    write_secret(&file, &Seat { login, ..seat })
        .with_context(|| format!("cannot write {}", file.display()))
}

/// Lets any machine start the manager, which has stopped. One that listened stays where its agents
/// and its users' tickets say that it is.
pub(super) fn release(home: &Home) {
    if let Ok(Some(Seat { host, login: None })) = home.seat()
        && host.is_this()
    {
        // A seat that stays only keeps the other machines away.
        _ = fs::remove_file(home.seat_file());
    }
}

/// The same, for a caller that is not the manager, and may have failed to start one beside it.
pub(super) fn release_unless_used(home: &Home) {
    if !Lock::is_held(&files::manager_lock(home)) {
        release(home);
    }
}
