//! The router's pools, with what they use at all of its members together.

use rota_model::view::{PoolUserView, PoolView, ResourcesView};

/// Adds each of the members' pools to the router's own of that name. The limits stay the router's.
pub(crate) fn sum(mut own: Vec<PoolView>, of_members: Vec<PoolView>) -> Vec<PoolView> {
    for theirs in of_members {
        let Some(pool) = own.iter_mut().find(|pool| pool.name == theirs.name) else { continue };
        add(&mut pool.share, &theirs.share);
        add(&mut pool.used, &theirs.used);
        add(&mut pool.demand, &theirs.demand);
        for user in theirs.users {
            let known = pool.users.iter().position(|known| known.name == user.name);
            let place = known.unwrap_or(pool.users.len());
            if known.is_none() {
                let name = user.name.clone();
                pool.users.push(PoolUserView { name, weight: user.weight, ..Default::default() });
            }
            add(&mut pool.users[place].share, &user.share);
            add(&mut pool.users[place].used, &user.used);
        }
    }
    own
}

fn add(sum: &mut ResourcesView, more: &ResourcesView) {
    let named = std::mem::take(&mut sum.named);
    *sum = ResourcesView { named, ..sum.amount().zip(more.amount(), u64::saturating_add).into() };
    for (name, &count) in &more.named {
        let total = sum.named.entry(name.clone()).or_default();
        *total = total.saturating_add(count);
    }
}
