//! Connections that an agent has passed on from one of its tasks.

use rota_lifecycle::job::StepRequest;
use rota_protocol::allocation::{AttemptId, FromTask};
use rota_protocol::handshake::{Basis, Caller, Role};
use rota_protocol::{Failure, failure};

use crate::manager::Manager;
use crate::request::{Pending, reply_channel};

/// Gives the caller whom the task acts as, and a future that resolves when its attempt is over.
///
/// The agent is believed only about attempts that hold a grant on its own node.
pub(super) async fn admit(
    manager: &Manager,
    from: &FromTask,
) -> Result<(Caller, Pending<()>), Failure> {
    let AttemptId { job, task, attempt } = from.attempt;
    let (ended, end) = reply_channel();
    let node = from.node.clone();
    let connect = |reply| StepRequest::Connect { attempt, node, ended, reply };
    let owner = manager.0.running_tasks()?.ask(job, task, connect).await?;
    if from.account.as_ref().is_some_and(|account| *account != owner.user) {
        return Err(failure!(Forbidden, "job {job} is {}'s, and so is its socket", owner.user));
    }
    let basis = Basis::Task { by_admin: owner.is_admin() };
    Ok((Caller { user: owner.user, role: Role::User, basis }, end))
}
