//! What a batch task is launched with.

use std::collections::HashMap;
use std::net::IpAddr;

use bytes::Bytes;
use rota_model::job::{Command, Environment};
use rota_model::{ByteString, JobId};
use rota_protocol::agent::{Launch, Tag};
use rota_protocol::{Document, Failure, failure};

use super::Job;
use super::attempt::Attempt;
use crate::blobs::BlobId;
use crate::records::{CommandRecord, keys};
use crate::storage::Storage;

/// `ROTA_HOSTS` is left out past this size, since Linux refuses a variable of 128 KiB.
const HOSTS_BYTES: usize = 100 * 1024;

/// Read from the store at a job's first grant, so that a waiting job holds none of it.
pub(super) struct Payload {
    pub(super) command: Document<Command>,
    pub(super) snapshot: Option<Bytes>,
    list: Bytes,
    /// Where each entry of the list starts.
    entries: Vec<u32>,
}

impl Payload {
    pub(super) fn read(job: &Job) -> impl Future<Output = Result<Self, Failure>> + use<> {
        // A node fetches the snapshot for itself, but a router must pass it on.
        let (record, snapshot) = (&job.record, job.cluster.federation().and(job.record.snapshot));
        Self::read_blobs(
            job.cluster.storage.clone(),
            job.id,
            [record.env, record.script, record.list, snapshot],
        )
    }

    async fn read_blobs(
        storage: Storage,
        job: JobId,
        [env, script, list, snapshot]: [Option<BlobId>; 4],
    ) -> Result<Self, Failure> {
        let read = async |blob: Option<BlobId>| match blob {
            Some(blob) => storage.blob(blob).await.map(Some),
            None => Ok(None),
        };
        let (command, env, script, list) = tokio::try_join!(
            storage.get::<CommandRecord>(keys::of_job(keys::COMMANDS, job)),
            read(env),
            read(script),
            read(list)
        )?;
        let command =
            command.ok_or_else(|| failure!(Unavailable, "the store has lost the job's command"))?;
        let command = Command { env: Environment(env.unwrap_or_default()), script, ..command };
        let list = rota_model::job::List(list.unwrap_or_default());
        let start = |entry: &[u8]| (entry.as_ptr().addr() - list.0.as_ptr().addr()) as u32;
        Ok(Self {
            command: Document::new(&command),
            entries: list.entries().map(start).collect(),
            list: list.0,
            snapshot: read(snapshot).await?,
        })
    }

    pub(super) fn entry(&self, position: u32) -> Option<ByteString> {
        let rest = self.list.slice(*self.entries.get(position as usize)? as usize..);
        let length = rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
        Some(ByteString(rest.slice(..length)))
    }

    /// One for each member of the attempt that starts at `position`, in the order of their ranks.
    pub(super) fn launches(
        &self,
        job: &Job,
        position: u32,
        attempt: &Attempt,
        meeting: Option<(Option<IpAddr>, u16)>,
    ) -> Vec<Launch> {
        let (record, spec, amount) =
            (&job.record, &job.record.spec, job.record.spec.shape.resources.amount);
        let mut gang = meeting.map(|meeting| GangVariables::new(attempt, meeting));
        let launch = |(&rank, member): (&u32, &super::attempt::Member)| Launch {
            tag: Tag {
                process: member.process(),
                job: job.id,
                index: record
                    .tasks
                    .index_at(position + if spec.leader_only { 0 } else { rank })
                    .unwrap_or(0),
                attempt: attempt.number,
                member: rank,
                gpus: member.placement.gpus.0,
                ask: None,
            },
            user: record.user.clone(),
            command: (rank == 0 || !spec.leader_only).then(|| self.command.clone()),
            entry: self.entry(position),
            variables: gang
                .as_mut()
                .map(|it| it.of(rank, &member.placement.node))
                .unwrap_or_default(),
            amount: amount.with_memory_mib(attempt.memory_mib.unwrap_or(amount.memory_mib)),
            time_limit: spec.shape.time_limit,
            warning: rota_model::job::Warning::for_process(spec, false, std::time::Duration::ZERO),
            sole_task: record.tasks.count() == 1,
            snapshot: record.snapshot,
            copy: None,
        };
        attempt.members.iter().map(launch).collect()
    }
}

struct GangVariables {
    shared: Vec<(&'static str, String)>,
    /// How many members each node has been given so far.
    placed: HashMap<rota_model::Name, u32>,
}

impl GangVariables {
    fn new(attempt: &Attempt, (address, port): (Option<IpAddr>, u16)) -> Self {
        let mut hosts: Vec<_> =
            attempt.members.values().map(|it| it.placement.node.as_str()).collect();
        hosts.dedup();
        let size = attempt.members.len().to_string();
        let mut shared = vec![
            ("ROTA_WORLD_SIZE", size.clone()),
            ("WORLD_SIZE", size),
            (
                "MASTER_ADDR",
                address.map_or_else(|| "127.0.0.1".to_owned(), |address| address.to_string()),
            ),
            ("MASTER_PORT", port.to_string()),
        ];
        shared.extend(
            Some(("ROTA_HOSTS", hosts.join(","))).filter(|(_, hosts)| hosts.len() <= HOSTS_BYTES),
        );
        Self { shared, placed: HashMap::new() }
    }

    fn of(&mut self, rank: u32, node: &rota_model::Name) -> Vec<(String, String)> {
        let placed = self.placed.entry(node.clone()).or_default();
        let own = [
            ("ROTA_RANK", rank),
            ("RANK", rank),
            ("ROTA_LOCAL_RANK", *placed),
            ("LOCAL_RANK", *placed),
        ];
        *placed += 1;
        let own = own.into_iter().map(|(name, number)| (name, number.to_string()));
        own.chain(self.shared.clone()).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
