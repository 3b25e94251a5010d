//! `sshare`: the pools as Slurm's tree of shares, with their users.

use std::collections::BTreeMap;

use rota_client::Client;
use rota_model::view::{PoolView, ResourcesView};
use rota_model::{Name, Timestamp};
use rota_protocol::calls::{ListPools, Usage, UsageRow};

use crate::cluster::{CLUSTER_NAME, parent_of};
use crate::format;
use crate::listing::{Field, Style, Table};
use crate::options::{Options, Syntax};
use crate::process::own_user;

const SYNTAX: Syntax = Syntax {
    with_value: &["format/o", "accounts/A", "users/u", "clusters|cluster/M"],
    switches: &[
        "all/a",
        "long/l",
        "partition/m",
        "Users/U",
        "noheader/n",
        "parsable/p",
        "parsable2/P",
        "helpformat/e",
    ],
};
const DEFAULT_FIELDS: &str = "RawShares NormShares RawUsage EffectvUsage FairShare";
const LONG_FIELDS: &str = "RawShares NormShares RawUsage NormUsage EffectvUsage FairShare";

static FIELDS: &[Field<Share>] = &[
    Field("Account", -20, |share| share.account.clone()),
    Field("User", 10, |share| share.user.as_deref().unwrap_or("").to_owned()),
    Field("Partition", 12, |share| share.pool.to_string()),
    Field("Cluster", 10, |_| CLUSTER_NAME.to_owned()),
    Field("RawShares", 10, |share| share.weight.to_string()),
    Field("NormShares", 11, |share| format!("{:.6}", share.part_of_weights)),
    Field("RawUsage", 11, |share| format!("{:.0}", share.cpu_s)),
    Field("NormUsage", 11, |share| format!("{:.6}", share.part_of_usage)),
    Field("EffectvUsage", 13, |share| format!("{:.6}", share.part_of_usage)),
    Field("FairShare", 10, |share| format!("{:.6}", share.standing)),
];

/// A pool, or one user in a pool.
struct Share {
    /// The pool's name, indented by its depth.
    account: String,
    pool: Name,
    user: Option<Name>,
    weight: f64,
    /// Among its siblings.
    part_of_weights: f64,
    /// What its kept jobs were granted.
    cpu_s: f64,
    /// Of the whole cluster's.
    part_of_usage: f64,
    /// 1 if it uses nothing now, 0.5 at its share, and less above that.
    standing: f64,
}

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("sshare", &[])?;
    if options.is_set("helpformat") {
        return Field::print_names(FIELDS);
    }
    let only_users = options.is_set("Users");
    let mut formats = options.list("format");
    if formats.is_empty() {
        formats.push(if only_users || options.is_set("partition") {
            "Account User Partition"
        } else {
            "Account User"
        });
        formats.push(if options.is_set("long") { LONG_FIELDS } else { DEFAULT_FIELDS });
    }
    let table = Table::read(&formats, FIELDS)?;

    let mut client = Client::from_env()?;
    let pools = client.call(ListPools {}).await?;
    let usage =
        client.call(Usage { from: Timestamp(0), to: format::now(), ..Usage::default() }).await?;
    let wanted_pools = options.list("accounts");
    let mut shares = Vec::new();
    for pool in
        pools.iter().filter(|pool| wanted_pools.is_empty() || wanted_pools.contains(&&*pool.name))
    {
        if !only_users {
            shares.push(pool_share(pool, &pools, &usage));
        }
        shares.extend(
            user_shares(pool, &usage).into_iter().filter(|share| is_wanted(&options, share)),
        );
    }
    if only_users {
        // Programs take this list for the accounts that a user may name, and a job may name any.
        for share in &mut shares {
            share.account.clear();
        }
    }
    table.print(&Style::read(&options), &shares)
}

fn is_wanted(options: &Options, share: &Share) -> bool {
    let user = share.user.as_deref().unwrap_or("");
    let users = options.list("users");
    if users.is_empty() {
        options.is_set("all") || user == own_user()
    } else {
        users.contains(&user)
    }
}

fn pool_share(pool: &PoolView, pools: &[PoolView], usage: &[UsageRow]) -> Share {
    let siblings = pools.iter().filter(|other| parent_of(&other.name) == parent_of(&pool.name));
    let below = format!("{}.", pool.name);
    let within = usage.iter().filter(|row| row.pool == pool.name || row.pool.starts_with(&below));
    let cpu_s = total_cpu_s(within);
    Share {
        account: indented(&pool.name, 0),
        pool: pool.name.clone(),
        user: None,
        weight: pool.weight,
        part_of_weights: part(pool.weight, siblings.map(|pool| pool.weight).sum()),
        cpu_s,
        part_of_usage: part(cpu_s, total_cpu_s(usage.iter())),
        standing: standing(&pool.used, &pool.share),
    }
}

/// Those who run or wait in the pool, and those who have kept jobs there.
fn user_shares(pool: &PoolView, usage: &[UsageRow]) -> Vec<Share> {
    let own_usage = || usage.iter().filter(|row| row.pool == pool.name);
    let mut users: BTreeMap<_, _> = own_usage().map(|row| (&row.user, (1.0, 1.0))).collect();
    users.extend(
        pool.users
            .iter()
            .map(|user| (&user.name, (user.weight, standing(&user.used, &user.share)))),
    );
    let all_weights = users.values().map(|(weight, _)| weight).sum();
    let all_cpu_s = total_cpu_s(usage.iter());
    let shares = users.into_iter().map(|(user, (weight, standing))| {
        let cpu_s = total_cpu_s(own_usage().filter(|row| row.user == *user));
        Share {
            account: indented(&pool.name, 1),
            pool: pool.name.clone(),
            user: Some(user.clone()),
            weight,
            part_of_weights: part(weight, all_weights),
            cpu_s,
            part_of_usage: part(cpu_s, all_cpu_s),
            standing,
        }
    });
    shares.collect()
}

fn indented(pool: &str, more: usize) -> String {
    " ".repeat(pool.matches('.').count() + more) + pool
}

fn total_cpu_s<'a>(rows: impl Iterator<Item = &'a UsageRow>) -> f64 {
    rows.fold(0.0, |sum, row| sum + row.cpu_requested_s)
}

fn part(amount: f64, whole: f64) -> f64 {
    if whole > 0.0 { amount / whole } else { 0.0 }
}

/// Slurm's classic formula, of the CPUs in use now.
fn standing(used: &ResourcesView, share: &ResourcesView) -> f64 {
    0.5f64.powf(used.cpus.0 as f64 / share.cpus.0.max(1) as f64)
}
