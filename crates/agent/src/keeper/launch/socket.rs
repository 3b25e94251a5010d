//! The variables that lead a task to its allocation's socket.

use rota_model::job::Command;
use rota_protocol::agent::Tag;
use rota_protocol::allocation::{
    AllocationSocket, AttemptId, SOCKET_VARIABLE, STANDS_FOR_VARIABLE, manager_names,
};

use crate::keeper_link::Greeting;

/// A framework's commands have none, and nor has any task under a manager of an earlier release.
pub(super) fn variables(
    command: &Command,
    tag: &Tag,
    node: &Greeting,
) -> Vec<(&'static str, Vec<u8>)> {
    let Some(listener) = node.socket.clone().filter(|_| tag.ask.is_none()) else {
        return Vec::new();
    };
    let attempt = AttemptId { job: tag.job, task: tag.index, attempt: tag.attempt };
    let mut variables =
        vec![(SOCKET_VARIABLE, AllocationSocket { listener, attempt }.to_string().into())];
    if command.alias.is_none() {
        let (mut home, mut socket): (&[u8], &[u8]) = Default::default();
        for (name, value) in command.env.iter() {
            match name {
                b"ROTA_HOME" => home = value,
                b"ROTA_SOCKET" => socket = value,
                _ => {}
            }
        }
        variables.push((STANDS_FOR_VARIABLE, manager_names(home, socket)));
    }
    variables
}
