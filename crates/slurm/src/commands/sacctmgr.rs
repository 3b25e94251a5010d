//! `sacctmgr`: its reading forms. Users, pools and limits are set in Rota's own configuration.
//!
//! An association is a user in a partition. It has no account, since a job may name any.

use std::collections::BTreeSet;

use anyhow::bail;
use rota_client::Client;
use rota_model::view::{BoundView, PoolView};
use rota_model::{Invalid, invalid};
use rota_protocol::calls::ListJobs;

use crate::cluster::{CLUSTER_NAME, DEFAULT_QOS, partitions};
use crate::format::{self, duration};
use crate::job::ACCOUNT_TAG;
use crate::listing::{Field, Style, Table};
use crate::options::Syntax;
use crate::process::own_user;

const SYNTAX: Syntax = Syntax {
    with_value: &[],
    switches: &[
        "noheader/n",
        "parsable/p",
        "parsable2/P",
        "associations/s",
        "readonly/r",
        "immediate/i",
        "quiet/Q",
    ],
};

/// What can be listed, each with its usual fields.
const ENTITIES: [(&str, Entity, &str); 5] = [
    ("users", Entity::User, "User DefAcct"),
    ("associations", Entity::Association, ASSOCIATION_FIELDS),
    ("accounts", Entity::Account, "Account Descr Org"),
    ("qos", Entity::Qos, "Name Priority MaxWall MaxTRESPU MaxJobsPU"),
    ("clusters", Entity::Cluster, "Cluster Share QOS"),
];
const ASSOCIATION_FIELDS: &str =
    "Cluster Account User Partition Share GrpTRES MaxJobs MaxTRES MaxWall QOS";

#[rustfmt::skip]
static FIELDS: &[Field<Record>] = &[
    Field("Cluster", 10, |_| CLUSTER_NAME.to_owned()),
    Field("Account", 10, |record| record.account.clone()),
    Field("User", 10, |record| record.user.clone()),
    Field("Name", 10, |record| record.name.clone()),
    Field("Partition", 10, |record| of_pool(record, |pool| Some(pool.name.to_string()))),
    Field("Share", 9, share),
    Field("Fairshare", 9, share),
    Field("Priority", 10, |record| record.pool.as_ref().map_or(0, |pool| pool.priority).to_string()),
    Field("QOS", 20, |_| DEFAULT_QOS.to_owned()),
    Field("GrpTRES", 13, |record| of_pool(record, |pool| pool.max.map(resources))),
    Field("MaxTRES", 13, most_per_user),
    Field("MaxTRESPU", 13, most_per_user),
    Field("MaxTRESPerUser", 13, most_per_user),
    Field("MaxJobs", 7, most_jobs),
    Field("MaxJobsPU", 9, most_jobs),
    Field("MaxJobsPerUser", 9, most_jobs),
    Field("MaxWall", 11, |record| of_pool(record, |pool| pool.max_time_s.map(duration))),

    // Rota has nothing of these kinds.
    Field("Def Acct", 10, blank), Field("DefaultAccount", 10, blank),
    Field("Def QOS", 9, blank), Field("DefaultQOS", 9, blank),
    Field("Admin", 9, blank), Field("AdminLevel", 9, blank),
    Field("Descr", 20, blank), Field("Description", 20, blank),
    Field("Org", 20, blank), Field("Organization", 20, blank),
    Field("GrpJobs", 7, blank), Field("GrpSubmit", 9, blank), Field("GrpWall", 11, blank),
    Field("GrpTRESMins", 13, blank), Field("MaxTRESMins", 13, blank), Field("MinTRES", 13, blank),
    Field("MaxSubmit", 9, blank), Field("MaxSubmitPU", 11, blank), Field("MaxSubmitJobs", 9, blank),
    Field("MaxNodes", 8, blank), Field("MaxCPUs", 8, blank), Field("Flags", 20, blank),
];

#[derive(Clone, Copy)]
enum Entity {
    User,
    Association,
    Account,
    Qos,
    Cluster,
}

/// One row of any of the lists.
#[derive(Clone, Default)]
struct Record {
    name: String,
    user: String,
    account: String,
    pool: Option<PoolView>,
}

/// What follows the entity: names, `KEY=VALUES`, and words such as `where`.
#[derive(Default)]
struct Query<'a> {
    names: Vec<&'a str>,
    users: Vec<&'a str>,
    partitions: Vec<&'a str>,
    formats: Vec<&'a str>,
    with_associations: bool,
}

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("sacctmgr", &[])?;
    let words = options.text_words();
    let [verb, entity, rest @ ..] = &words[..] else {
        bail!(invalid!("write `sacctmgr list` and users, associations, accounts, qos or clusters"));
    };
    if !is_start_of(verb, "list") && !is_start_of(verb, "show") {
        bail!(invalid!("sacctmgr {verb} is not supported; set users and pools in rota.toml"));
    }
    let Some((_, mut entity, mut usual_fields)) =
        ENTITIES.into_iter().find(|(name, ..)| is_start_of(entity, name))
    else {
        bail!(invalid!(
            "sacctmgr cannot list {entity}; use users, associations, accounts, qos or clusters"
        ));
    };
    let mut query = Query::read(rest)?;
    if matches!(entity, Entity::User) {
        query.users.append(&mut query.names);
        if query.with_associations || options.is_set("associations") {
            (entity, usual_fields) = (Entity::Association, ASSOCIATION_FIELDS);
        }
    }
    let table = Table::read(
        if query.formats.is_empty() { std::slice::from_ref(&usual_fields) } else { &query.formats },
        FIELDS,
    )?;
    let mut records = list(entity, &query, &mut Client::from_env()?).await?;
    records.retain(|record| query.names.is_empty() || query.names.contains(&record.name.as_str()));
    table.print(&Style::read(&options), &records)
}

impl<'a> Query<'a> {
    fn read(words: &'a [String]) -> Result<Self, Invalid> {
        let mut query = Self::default();
        for word in words {
            let Some((key, values)) = word.split_once('=') else {
                match word.to_lowercase().as_str() {
                    "where" | "tree" => {}
                    word if word.starts_with("withassoc") => query.with_associations = true,
                    _ => query.names.extend(word.split_terminator(',')),
                }
                continue;
            };
            let list = match key {
                _ if is_start_of(key, "format") => &mut query.formats,
                _ if is_start_of(key, "users") => &mut query.users,
                _ if is_start_of(key, "names") => &mut query.names,
                _ if is_start_of(key, "partitions") => &mut query.partitions,
                // There is one cluster, and every association holds for any account.
                _ if is_start_of(key, "clusters") || is_start_of(key, "accounts") => continue,
                _ => {
                    return Err(invalid!(
                        "{key}= is not supported; use format, users, names or partitions"
                    ));
                }
            };
            list.extend(values.split_terminator(','));
        }
        Ok(query)
    }
}

async fn list(
    entity: Entity,
    query: &Query<'_>,
    client: &mut Client,
) -> anyhow::Result<Vec<Record>> {
    let named = |name: &str| Record { name: name.to_owned(), ..Record::default() };
    let mut pools = partitions(client).await?;
    pools.retain(|pool| query.partitions.is_empty() || query.partitions.contains(&&*pool.name));
    let users = users_in(&pools, query)
        .into_iter()
        .map(|user| Record { user: user.clone(), ..named(&user) });
    Ok(match entity {
        Entity::Cluster => vec![named(CLUSTER_NAME)],
        Entity::Qos => vec![named(DEFAULT_QOS)],
        Entity::User => users.collect(),
        Entity::Association => {
            let mut records = Vec::new();
            for record in users {
                let admits = |pool: &&PoolView| {
                    pool.open_to
                        .as_ref()
                        .is_none_or(|all| all.iter().any(|user| *user == record.user))
                };
                records.extend(
                    pools
                        .iter()
                        .filter(admits)
                        .map(|pool| Record { pool: Some(pool.clone()), ..record.clone() }),
                );
            }
            records
        }
        Entity::Account => {
            let jobs =
                client.find_jobs(ListJobs { limit: usize::MAX, ..ListJobs::default() }).await?;
            let accounts: BTreeSet<_> =
                jobs.iter().filter_map(|job| job.tags.get(ACCOUNT_TAG)).collect();
            accounts
                .into_iter()
                .map(|name| Record { account: name.clone(), ..named(name) })
                .collect()
        }
    })
}

/// Those that the query names, or else the caller and all that the pools know of.
fn users_in(pools: &[PoolView], query: &Query) -> BTreeSet<String> {
    if !query.users.is_empty() {
        return query.users.iter().map(|&user| user.to_owned()).collect();
    }
    let active = pools.iter().flat_map(|pool| &pool.users).map(|user| &user.name);
    let admitted = pools.iter().flat_map(|pool| pool.open_to.iter().flatten());
    active.chain(admitted).map(ToString::to_string).chain([own_user()]).collect()
}

fn is_start_of(word: &str, keyword: &str) -> bool {
    !word.is_empty() && keyword.starts_with(&word.to_lowercase())
}

fn blank(_: &Record) -> String {
    String::new()
}

fn of_pool(record: &Record, value: fn(&PoolView) -> Option<String>) -> String {
    record.pool.as_ref().and_then(value).unwrap_or_default()
}

fn share(record: &Record) -> String {
    let mut users = record.pool.iter().flat_map(|pool| &pool.users);
    users.find(|user| user.name == record.user).map_or(1.0, |user| user.weight).to_string()
}

fn most_per_user(record: &Record) -> String {
    of_pool(record, |pool| pool.max_per_user.map(resources))
}

fn most_jobs(record: &Record) -> String {
    of_pool(record, |pool| pool.max_running_per_user.map(|count| count.to_string()))
}

fn resources(bound: BoundView) -> String {
    let items = [
        bound.cpus.map(|cpus| format!("cpu={cpus}")),
        bound.gpus.map(|gpus| format!("gres/gpu={gpus}")),
        bound.memory_mib.map(|mib| format!("mem={}", format::size(mib, None))),
    ];
    items.into_iter().flatten().collect::<Vec<_>>().join(",")
}
