//! `--dependency`.

use std::time::Duration;

use rota_client::Client;
use rota_model::job::{JobSpec, Need, Parent};
use rota_model::{Invalid, invalid};

use crate::ids::SlurmId;
use crate::units::MINUTE_S;

/// Reads `KIND:ID:ID,KIND:ID`. With `?` for the commas, any one is enough. A bare id is `afterany`.
pub(super) fn read(text: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    if text.contains('?') {
        if text.contains(',') {
            return Err(invalid!("join the conditions with `,` or with `?`, and not with both"));
        }
        spec.conditions_mut().any_parent = true;
    }
    // Scripts write 0 for the job before the first of a chain.
    let is_given = |condition: &&str| !matches!(*condition, "" | "0");
    for condition in text.trim().split([',', '?']).filter(is_given) {
        if condition.eq_ignore_ascii_case("singleton") {
            spec.conditions_mut().singleton = true;
            continue;
        }
        let (kind, ids) = condition.split_once(':').unwrap_or(("afterany", condition));
        for id in ids.split(':') {
            let (id, minutes) = id.split_once('+').unwrap_or((id, "0"));
            let need = read_need(kind, minutes)?;
            match SlurmId::read(id)? {
                SlurmId { job, tasks: None, step: None } => {
                    spec.add_parent(Parent::whole(job, need))
                }
                SlurmId { job, tasks: Some(tasks), step: None } if tasks.count() == 1 => {
                    spec.add_parent(Parent { job, task: tasks.index_at(0), need });
                }
                _ => return Err(invalid!("{id:?} is no job and no member of an array; name each")),
            }
        }
    }
    Ok(())
}

fn read_need(kind: &str, minutes: &str) -> Result<Need, Invalid> {
    let minutes: u32 =
        minutes.parse().map_err(|_| invalid!("{minutes:?} is no number of minutes"))?;
    Ok(match kind.to_lowercase().as_str() {
        "after" => Need::Starts(Duration::from_secs(u64::from(minutes) * MINUTE_S)),
        _ if minutes > 0 => {
            return Err(invalid!("only `after` takes a delay; leave out +{minutes}"));
        }
        "afterany" | "afterburstbuffer" => Need::Ends,
        "afterok" => Need::Succeeds,
        "afternotok" => Need::Fails,
        "aftercorr" => Need::EachTask,
        _ => {
            return Err(invalid!(
                "{kind} is no kind of dependency; use after, afterany, afterok, afternotok, \
                 aftercorr or singleton"
            ));
        }
    })
}

/// Where a parent is named by the own id of an array's member, puts the array and the index.
pub(super) async fn resolve_members(spec: &mut JobSpec, client: &mut Client) -> anyhow::Result<()> {
    let parents: Vec<_> = spec.parents().collect();
    spec.after.clear();
    spec.after_any.clear();
    if let Some(conditions) = &mut spec.conditions {
        conditions.parents.clear();
    }
    for parent in parents {
        let mut id = SlurmId { job: parent.job, tasks: None, step: None };
        let job = id.resolve(client).await?;
        let task = id.tasks.and_then(|tasks| tasks.index_at(0)).or(parent.task);
        if let (Some(job), Some(index)) = (&job, task) {
            let indexes = crate::ids::indexes_of(job);
            let exists = indexes.is_some_and(|indexes| indexes.position_of(index).is_some());
            anyhow::ensure!(exists, "there is no job {}_{index} to wait for", job.id);
        }
        spec.add_parent(Parent { job: id.job, task, need: parent.need });
    }
    Ok(())
}
