//! The job that a part is at its member.

use bytes::Bytes;
use rota_lifecycle::job::{Job, Payload, PayloadRead};
use rota_manager::store::Storage;
use rota_model::job::{JobSpec, List, Submission};

use super::state::RoutedJob;
use crate::client::MemberClient;
use crate::records::Part;

/// What a job's tasks run. A node would fetch the snapshot for itself, but a router must pass it on.
pub(super) struct Contents {
    payload: Box<Payload>,
    snapshot: Option<Bytes>,
}

/// Why a job's contents were not read.
pub(super) enum ReadFailure {
    Unavailable,
    Lost(String),
}

impl Contents {
    pub(super) fn read(
        storage: &Storage,
        job: &Job,
    ) -> impl Future<Output = Result<Self, ReadFailure>> + use<> {
        let payload = storage.payload(job);
        let storage = storage.clone();
        let snapshot_id = job.record.snapshot;
        async move {
            let payload = match payload.await {
                PayloadRead::Read(payload) => payload,
                PayloadRead::Unavailable => return Err(ReadFailure::Unavailable),
                PayloadRead::Lost(cause) => return Err(ReadFailure::Lost(cause)),
            };
            let mut snapshot = None;
            if let Some(id) = snapshot_id {
                let read = storage.blob(id).await.map_err(|_| ReadFailure::Unavailable)?;
                snapshot = Some(read.map_err(|loss| ReadFailure::Lost(loss.message))?);
            }
            Ok(Self { payload, snapshot })
        }
    }
}

impl RoutedJob {
    /// What concerns the whole job, such as its limits, key and deadline, stays at the router.
    pub(super) fn submission_of(
        &self,
        part: &Part,
        contents: &Contents,
        client: &MemberClient,
    ) -> Submission {
        let record = &self.job.record;
        let mut command = contents.payload.command.read().expect("it was encoded from a command");
        command.alias = Some(self.job.id);
        // A job of one task would take a file that the whole array shares for its own.
        command.append_output |= part.tasks.count() == 1 && record.tasks.count() > 1;

        let reserved_here = self.reserved.as_ref().filter(|(member, _)| *member == part.member);
        let is_array = record.is_array && !record.tasks_are_ranks();
        let spec = JobSpec {
            array: is_array.then(|| part.tasks.clone()),
            prefer: record.spec.prefer.iter().map(|place| client.localise(place)).collect(),
            exclude: record.spec.exclude.iter().map(|place| client.localise(place)).collect(),
            reservation: reserved_here.map(|&(_, id)| id),
            hold: self.job.progress.held,
            conditions: None,
            has_task_ids: false,
            list_at_start: None,
            max_running: None,
            max_fails: None,
            key: None,
            notify: None,
            mail: None,
            deadline: None,
            ..record.spec.clone()
        };
        let list = record.list.map(|_| self.entries_of(part, &contents.payload));
        Submission { spec, command, list, snapshot: contents.snapshot.clone() }
    }

    fn entries_of(&self, part: &Part, payload: &Payload) -> List {
        let tasks = &self.job.record.tasks;
        payload.list_of(part.tasks.iter().filter_map(|index| tasks.position_of(index)))
    }
}
