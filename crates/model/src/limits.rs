//! The most that Rota accepts of each thing. Input past a limit gets a quick refusal.

const MIB: usize = 1 << 20;

/// A job's script.
pub const SCRIPT_BYTES: usize = 4 * MIB;
/// All of a command's variables.
pub const ENVIRONMENT_BYTES: usize = 2 * MIB;
/// All of a command's arguments.
pub const ARGUMENT_BYTES: usize = 2 * MIB;
/// An `--each-line` list.
pub const LIST_BYTES: usize = 48 * MIB;
/// One line of a list. It travels in a variable, which Linux caps at 128 KiB.
pub const ENTRY_BYTES: usize = 100 * 1024;
/// Columns of an `--each-row` table.
pub const TABLE_COLUMNS: usize = 1000;
/// Entries in a job's history. Older ones are dropped.
pub const HISTORY_ENTRIES: usize = 100;
/// Tasks that never started, in a job of which only some tasks are retried.
pub const UNSTARTED_AT_RETRY: u64 = 100_000;
/// Tasks in one job.
pub const ARRAY_TASKS: u32 = 100_000_000;
/// Ranges in the `--array` of a new job. It is more than one argument of a command can hold.
pub const ARRAY_RANGES: usize = 50_000;
/// Tasks in an `--array` whose stepped ranges overlap, which is merged index by index.
pub const INTERLEAVED_TASKS: u64 = 1_000_000;
/// How many more ranges than were typed that merging may make.
pub const INTERLEAVED_RANGES: usize = 1000;
/// Members of one gang.
pub const GANG_SIZE: u32 = 100_000;
/// Jobs that one job may wait for.
pub const DEPENDENCIES: usize = 100_000;
/// A job's name, its key, or the name of a user, pool, node or resource.
pub const NAME_BYTES: usize = 1024;
/// Labels, named resources, or places preferred or excluded, in one request.
pub const CONSTRAINTS: usize = 10_000;
/// Kinds of named resource in one request or node.
pub const NAMED_RESOURCES: usize = 64;
/// One message on the wire.
pub const FRAME_BYTES: usize = 64 * MIB;
/// Levels of nested pools.
pub const POOL_DEPTH: usize = 32;
/// GPUs on one node.
pub const NODE_GPUS: u64 = 64;
/// The `--mount` options of one job.
pub const MOUNTS: usize = 256;
/// Asks that one session may have open or granted.
pub const SESSION_ASKS: usize = 10_000_000;
/// Different shapes among those asks.
pub const SESSION_SHAPES: usize = 100_000;
/// Stages in one reservation.
pub const STAGES: usize = 256;
/// Gangs in one reservation, over all its stages.
pub const RESERVED_GANGS: u64 = 100_000;
/// How far ahead a reservation's deadline may be.
pub const RESERVATION_DAYS: i64 = 400;
/// Repeats of one reservation within the span that a decision looks at.
pub const REPEATS: i64 = 200_000;
/// The shortest period of a repeating reservation. On a live cluster, it keeps any one booking from
/// taking others past [`REPEATS`].
pub const SHORTEST_PERIOD_S: u64 = 10 * 60;
/// Clusters behind one router.
pub const MEMBERS: usize = 256;
/// The files of a folder that is sent with a job.
pub const SNAPSHOT_FILES_BYTES: u64 = 512 * MIB as u64;
/// The compressed archive of those files.
pub const SNAPSHOT_BYTES: usize = 48 * MIB;
/// Jobs in one pipeline.
pub const PIPELINE_JOBS: usize = 1000;
/// Schedules in one cluster.
pub const SCHEDULES: usize = 10_000;
/// Schedules of one user.
pub const USER_SCHEDULES: usize = 1000;
/// Jobs that one user's schedules may submit at once.
pub const SCHEDULED_JOBS_AT_ONCE: u32 = 3000;
/// Jobs that they may submit each minute after that.
pub const SCHEDULED_JOBS_PER_MINUTE: u32 = 1000;
/// `--notify` commands of one user that run at a time.
pub const RUNNING_NOTIFICATIONS: usize = 4;
/// Those that may wait for their turn.
pub const WAITING_NOTIFICATIONS: usize = 10_000;
/// Addresses of one job's mail.
pub const MAIL_ADDRESSES: usize = 20;
/// Messages about one user's jobs that are sent at once.
pub const MAILS_AT_ONCE: u32 = 50;
/// Those that are sent each hour after that. What waits meanwhile is joined into one.
pub const MAILS_PER_HOUR: u32 = 120;
/// Events of one user's jobs that may wait to be mailed.
pub const WAITING_MAILS: usize = 10_000;
/// Tokens and web sessions of one user.
pub const USER_TOKENS: usize = 10_000;
/// A framework's whole command, which is more than all of its parts may add up to.
pub const COMMAND_BYTES: usize = 16 * MIB;
/// The `max_nodes` of one provider.
pub const PROVIDER_NODES: u32 = 10_000;
/// What the manager keeps of one stream of a task whose node will leave.
pub const KEPT_STREAM_BYTES: usize = MIB;
/// Commands that one grant of a framework may run at once.
pub const GRANT_COMMANDS_AT_ONCE: usize = 1000;
/// Commands that it may run in all, since their exits are held until it is released.
pub const GRANT_COMMANDS: usize = 100_000;
/// Jobs that a user who is not an admin may have waiting in a pool that sets no limit of its own.
pub const WAITING_JOBS: u64 = 100_000;
/// The messages of one user that the manager has read and not yet dealt with.
pub const USER_BYTES_IN_HAND: usize = 2 * FRAME_BYTES;
/// A task's message, or the reason for an automatic drain. A longer one is cut.
pub const MESSAGE_BYTES: usize = 2048;
/// The labels of a node, with the names of its rack and its resources.
pub const NODE_NAMES_BYTES: usize = 64 * 1024;
/// How much of one resource a node may offer. A million such nodes can still be summed.
pub const NODE_QUANTITY: u64 = 1 << 42;
/// Periods in one question about usage over time.
pub const USAGE_PERIODS: usize = 400;
/// Kinds of work that a router asks one member's room for at once.
pub const CLASSES_MEASURED: usize = 32;
/// How long a member keeps a result that its router has not stored, if `keep_jobs` is shorter.
pub const UNCLAIMED_RESULT_DAYS: u64 = 7;
