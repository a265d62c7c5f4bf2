//! What an application loses when a grace period is over. Nothing here changes anything.

use super::plan::Plan;
use crate::by_profile::ByProfile;
use crate::consumer::{Holding, Leaving};
use crate::ids::{ExecutorId, ProfileId};
use crate::options::Options;
use crate::resources::{Dimensions, Resources};
use crate::supply::Phase;
use crate::time::{Millis, Time};

/// How long an attached driver has to kill an executor, before that becomes overshoot and its capacity goes to another.
const KILL_TIMEOUT: Millis = Millis::from_secs(5);
/// A driver that is working answers a release well within this.
const TIME_TO_ANSWER: Millis = Millis::from_secs(1);

/// An executor that is leaving, and that only a kill would make sure of. The cheapest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Killable {
    /// Its release began after the cutoff.
    is_recent: bool,
    tasks: u32,
    id: ExecutorId,
    profile: ProfileId,
    since: Time,
}

fn killable(plan: &Plan, cutoff: Time) -> Vec<Killable> {
    let open = plan.releases.iter().filter(|(_, release)| !release.is_certain());
    let mut killable: Vec<_> = open
        .map(|(id, release)| Killable {
            is_recent: release.since > cutoff,
            tasks: plan.model.executors.get(id).map_or(0, |executor| executor.running),
            id,
            profile: release.profile,
            since: release.since,
        })
        .collect();
    killable.sort_unstable();
    killable
}

/// How much of what is leaving a profile's charge needs no kill: the unfilled part of a lowered grant, and executors
/// that the driver has let go already.
fn harmless(plan: &Plan, profile: ProfileId) -> u32 {
    let count = plan.model.executors.count(profile);
    let leaving = plan.supply.charge(profile).map_or(0, |charge| charge.leaving() + charge.forced());
    leaving.saturating_sub(count.asked + count.draining)
}

/// The capacity that will be freed soon, whatever the driver does.
pub fn stopping(plan: &Plan, dimensions: &Dimensions) -> Resources {
    let containers = plan.supply.containers().filter(|(_, container)| container.phase == Phase::Stopping);
    let containers = containers.map(|(_, container)| dimensions.size_of(&container.shape));
    containers.chain(plan.charges().map(|(_, charge, size)| size * charge.forced())).sum()
}

/// What has been leaving since `cutoff` or before, the cheapest to kill first.
pub fn leaving(plan: &Plan, dimensions: &Dimensions, cutoff: Time) -> Vec<Leaving> {
    let (mut leaving, mut tasks_by_profile) = (Vec::new(), ByProfile::<Vec<u32>>::default());
    for Killable { is_recent, tasks, id, profile, .. } in killable(plan, cutoff) {
        match plan.supply.container(id) {
            Some(container) if is_recent || container.phase == Phase::Stopping => {}
            Some(container) => {
                leaving.push(Leaving {
                    holding: Holding::Container(id),
                    size: dimensions.size_of(&container.shape),
                    tasks,
                });
            }
            None => tasks_by_profile.get_or_default(profile).push(tasks),
        }
    }
    // A charge goes by its own times and not by its executors', which a driver could renew by swapping them.
    for (holding, charge, size) in plan.charges() {
        let mut tasks = Vec::new();
        if let Holding::Grant(profile) = holding {
            tasks.resize(harmless(plan, profile).saturating_sub(charge.forced()) as usize, 0);
            tasks.extend(tasks_by_profile.get(profile).into_iter().flatten());
        }
        tasks.resize(charge.leaving_since(cutoff) as usize, 0);
        leaving.extend(tasks.into_iter().map(|tasks| Leaving { holding, size, tasks }));
    }
    leaving.sort_by_key(|leaving| leaving.tasks);
    leaving
}

/// How part of an attached application's charge is taken from it.
pub struct Eviction {
    /// The executors that its driver is told to kill, and when.
    pub kills: Vec<(Time, ExecutorId)>,
    /// When whatever it still has of that part becomes overshoot.
    pub overshoot_at: Time,
}

/// For `count` executors' worth of a profile's charge, which has been leaving since `cutoff`.
pub fn of_grant(plan: &Plan, options: &Options, profile: ProfileId, count: u32, cutoff: Time) -> Eviction {
    let (now, grace) = (plan.now, plan.now - cutoff);
    let forced = plan.supply.charge(profile).map_or(0, |charge| charge.forced());
    let to_kill = (forced + count).saturating_sub(harmless(plan, profile)).min(count);
    // One that arrived after its part of the grant was preempted gets its own grace period, if it came in time.
    let kill_at = |it: &Killable| (it.since + grace).clamp(now, now + options.settle_time);
    let victims =
        killable(plan, cutoff).into_iter().filter(|it| it.profile == profile).take(to_kill as usize);
    let kills: Vec<_> = victims.map(|it| (kill_at(&it), it.id)).collect();

    // A driver that has not so much as cordoned them in a whole grace period will not kill them either.
    let executors = plan.model.executors.count(profile);
    let may_obey = executors.leaving() > 0 || (executors.asked > 0 && grace < TIME_TO_ANSWER);
    let last_kill = kills.iter().map(|&(at, _)| at).max().unwrap_or(now);
    let overshoot_at =
        if plan.connection.is_connected() && may_obey { last_kill + KILL_TIMEOUT } else { now };
    Eviction { kills, overshoot_at }
}

/// How many of a profile's executors are overshoot, and have not been let go. A charge may also cover executors that
/// do not exist, and nothing is killed for those.
fn overshoot(plan: &Plan, profile: ProfileId) -> u32 {
    let (Some(charge), count) = (plan.supply.charge(profile), plan.model.executors.count(profile)) else {
        return 0;
    };
    (count.total() - count.released).saturating_sub(charge.admitted())
}

/// When each release began that a kill of overshoot could fall on.
pub fn overshoot_leaving_since(plan: Plan) -> impl Iterator<Item = Time> {
    let open = plan.releases.iter().map(|(_, release)| release).filter(|release| !release.is_certain());
    open.filter(move |release| overshoot(&plan, release.profile) > 0).map(|release| release.since)
}

/// As many of the executors that have been leaving since `cutoff` as are still overshoot.
pub fn of_overshoot(plan: &Plan, cutoff: Time) -> Vec<ExecutorId> {
    let (mut left, mut kills) = (ByProfile::default(), Vec::new());
    for Killable { id, profile, .. } in killable(plan, cutoff).into_iter().take_while(|it| !it.is_recent) {
        let left = left.get_or_insert_with(profile, || overshoot(plan, profile));
        if *left > 0 {
            *left -= 1;
            kills.push(id);
        }
    }
    kills
}
