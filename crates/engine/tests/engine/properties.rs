//! What holds for any tree, any sizes and any demand. The world checks the caps at every step.

use apportion_engine::*;
use apportion_testkit::driver::tasks;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::world::{World, amount, application, attached};

const NAMES: [&str; 7] = ["a", "a/x", "a/y", "a/y/z", "b", "b/x", "c"];
const LEAVES: [&str; 4] = ["a/x", "a/y/z", "b/x", "c"];
/// Longer than a ramp, a drain, and a reservation that expires.
const SETTLE_SECONDS: u64 = 200;

#[derive(Clone, Debug)]
struct Demand {
    tenant: &'static str,
    cores: u32,
    gib: u32,
    wants: u32,
    min: u32,
    attached: bool,
    writes_shuffle: bool,
    arrives_after: u64,
}

/// `varied` demands have sizes and minimums. The others all have executors of one core.
fn demands(varied: bool) -> impl Strategy<Value = Vec<Demand>> {
    let most: u32 = if varied { 3 } else { 1 };
    let tenants = prop::sample::select(if varied { NAMES.to_vec() } else { LEAVES.to_vec() });
    let one = (tenants, 1..=most, 1..=most, 1..12u32, 0..most, any::<bool>(), any::<bool>(), 0..12u64);
    let demand = |(tenant, cores, gib, wants, min, attached, writes_shuffle, arrives_after): (
        _,
        _,
        _,
        u32,
        u32,
        _,
        _,
        _,
    )| {
        Demand { tenant, cores, gib, wants, min: min.min(wants), attached, writes_shuffle, arrives_after }
    };
    prop::collection::vec(one.prop_map(demand), 1..7)
}

/// Limits are in cores, and the cluster's memory is capped too if `varied`.
fn trees(varied: bool) -> impl Strategy<Value = Tenants> {
    let sometimes = |range| prop::option::weighted(0.3, range);
    let one =
        (sometimes(3..14u64), sometimes(1..7u64), 1..4u32, sometimes(0..3u64), prop::bool::weighted(0.9));
    let cores = |amount: Option<u64>| {
        Amounts(amount.map(|amount| ("cores".to_owned(), amount)).into_iter().collect())
    };
    (6..22u64, 9..30u64, prop::collection::vec(one, NAMES.len())).prop_filter_map(
        "a valid tree",
        move |(total, gib, specs)| {
            let specs =
                NAMES.iter().zip(specs).map(|(name, (max, guaranteed, weight, lent, preemptible))| {
                    TenantSpec {
                        max: cores(max),
                        guaranteed: cores(guaranteed),
                        weight: Some(weight.into()),
                        lending_limit: cores(
                            lent.zip(guaranteed)
                                .map(|(lent, guaranteed)| lent.min(guaranteed))
                                .filter(|_| varied),
                        ),
                        preemptible: Some(preemptible || !varied),
                        ..TenantSpec::named(name)
                    }
                });
            let max =
                if varied { [("cores", total), ("memory", gib * 1024)].into() } else { cores(Some(total)) };
            Tenants::new(TenantSpec { max, ..TenantSpec::default() }, specs.collect()).ok()
        },
    )
}

/// Each application has far more 7-second tasks than it will ever finish.
fn play(tenants: &Tenants, demands: &[Demand]) -> (World, Vec<AppId>) {
    let mut world = World::with(tenants.clone());
    let mut start = |demand: &Demand| {
        world.pass(demand.arrives_after);
        let Demand { cores, wants, min, gib, .. } = *demand;
        let settings = format!(
            "maxExecutors={wants} minExecutors={min} spark.executor.cores={cores} spark.executor.memory={}m spark.executor.memoryOverhead=1",
            gib * 1024 - 1
        );
        let app = world.start(if demand.attached { attached } else { application }(demand.tenant, &settings));
        let work = tasks(10_000, 7);
        world.submit(app, if demand.writes_shuffle { work.writing(1) } else { work });
        app
    };
    let apps = demands.iter().map(&mut start).collect();
    world.pass(SETTLE_SECONDS);
    (world, apps)
}

fn is_within(name: &str, tenant: &str) -> bool {
    path_up(name).any(|above| above == tenant)
}

fn children<'a>(tenants: &'a Tenants, parent: &'a str) -> impl Iterator<Item = &'a TenantSpec> {
    tenants.iter().map(|tenant| &tenant.spec).filter(move |spec| path_up(&spec.name).nth(1) == Some(parent))
}

/// What a tenant takes from its parent, with `extra` more in `to`, if every tenant keeps `kept` for itself.
fn booked(
    world: &World,
    name: &str,
    resource: &str,
    (to, extra): (&str, u64),
    counted: &dyn Fn(&str) -> bool,
    kept: &dyn Fn(&TenantSpec) -> u64,
) -> u64 {
    let below = || children(&world.tenants, name);
    let own = world.real_use(name, resource)
        - below().map(|child| world.real_use(&child.name, resource)).sum::<u64>();
    let own = if counted(name) { own + if name == to { extra } else { 0 } } else { 0 };
    own + below()
        .map(|child| booked(world, &child.name, resource, (to, extra), counted, kept).max(kept(child)))
        .sum::<u64>()
}

/// Whether one more executor would fit beside what runs, what is not lent, and what may not be borrowed.
fn fits(world: &World, tenant: &str, shape: &Shape) -> bool {
    world.tenants.path(tenant).all(|above| {
        above.spec.max.0.iter().all(|(resource, &max)| {
            let guarantee = |spec: &TenantSpec| spec.guaranteed.get(resource).unwrap_or(0);
            let unlent = |spec: &TenantSpec| {
                spec.lending_limit.get(resource).map_or(0, |limit| guarantee(spec) - limit)
            };
            let is_firm = |name: &str| !world.tenants.get(name).unwrap().preemptible;
            let extra = (tenant, amount(shape, resource));
            booked(world, &above.spec.name, resource, extra, &|_| true, &unlent) <= max
                && booked(world, &above.spec.name, resource, extra, &is_firm, &guarantee) <= max
        })
    })
}

/// Hands out one executor at a time, from the top: first within guarantees, then to the lowest weighted share.
fn reference_shares(tenants: &Tenants, demands: &[Demand], holds: &[u32]) -> Vec<u32> {
    fn next(
        tenants: &Tenants,
        name: &str,
        demands: &[Demand],
        given: &[u32],
        holds: &[u32],
    ) -> Option<(bool, usize)> {
        let sum = |counts: &[u32], name: &str| -> u64 {
            demands
                .iter()
                .zip(counts)
                .filter(|(d, _)| is_within(d.tenant, name))
                .map(|(_, &n)| u64::from(n))
                .sum()
        };
        let spec = &tenants.get(name)?.spec;
        let has = sum(given, name);
        if spec.max.get("cores").is_some_and(|max| has >= max) {
            return None;
        }
        // A tie may fall either way, so it falls to whoever the engine has given more than the reference has so far.
        let own =
            (0..demands.len()).filter(|&at| demands[at].tenant == name && given[at] < demands[at].wants);
        let own = own.map(|at| (true, f64::from(given[at]), given[at] >= holds[at], at));
        let below = children(tenants, name).filter_map(|child| {
            let (guaranteed, at) = next(tenants, &child.name, demands, given, holds)?;
            let has = sum(given, &child.name);
            Some((!guaranteed, has as f64 / child.weight.unwrap(), has >= sum(holds, &child.name), at))
        });
        let (beyond, _, _, at) = own.chain(below).min_by(|a, b| a.partial_cmp(b).unwrap())?;
        Some((!beyond || has < spec.guaranteed.get("cores").unwrap_or(0), at))
    }
    let mut given = vec![0; demands.len()];
    while let Some((_, at)) = next(tenants, "", demands, &given, holds) {
        given[at] += 1;
    }
    given
}

fn config() -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(48, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 600,
        max_local_rejects: u32::MAX,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn steady_demand_comes_to_rest_with_no_capacity_idle(tenants in trees(true), demands in demands(true)) {
        let (mut world, apps) = play(&tenants, &demands);
        let moves = |world: &World| (world.launched.len(), world.drivers.values().map(|driver| driver.releases).sum::<usize>());
        // Grace periods and reservations can follow one another, so rest may take a few of them.
        let comes_to_rest = (0..5).any(|_| {
            let before = moves(&world);
            world.pass(2 * SETTLE_SECONDS);
            moves(&world) == before
        });
        prop_assert!(comes_to_rest);

        for (demand, &app) in demands.iter().zip(&apps).filter(|&(demand, &app)| world.holds(app) < demand.wants as usize) {
            let shape = &world.drivers[&app].shapes[&ProfileId::DEFAULT];
            prop_assert!(!fits(&world, demand.tenant, shape), "capacity idles while application {} waits", app);
        }
        let has_guarantees = tenants.iter().any(|tenant| !tenant.spec.guaranteed.0.is_empty());
        prop_assert!(has_guarantees || world.drivers.values().all(|driver| !driver.lost_work));
    }

    #[test]
    fn guarantees_are_met_within_the_grace_period(tenants in trees(false), mut demands in demands(false), stubborn in any::<bool>()) {
        // Minimums are the hardest thing to take that may be taken at all.
        demands.iter_mut().filter(|_| stubborn).for_each(|demand| demand.min = demand.wants);
        let (world, apps) = play(&tenants, &demands);
        for (demand, app) in demands.iter().zip(apps).filter(|&(demand, app)| world.holds(app) < demand.wants as usize) {
            for spec in world.tenants.path(demand.tenant).map(|tenant| &tenant.spec) {
                let has = world.real_use(&spec.name, "cores");
                prop_assert!(has >= spec.guaranteed.get("cores").unwrap_or(0), "application {} waits within {}'s guarantee", app, spec.name);
                if spec.max.get("cores") == Some(has) {
                    break;
                }
            }
        }
    }

    #[test]
    fn shares_equal_those_of_a_plain_reference(tenants in trees(false), mut demands in demands(false)) {
        // An application's last executor stays with a shuffle that has nowhere to go.
        demands.iter_mut().for_each(|demand| demand.writes_shuffle = false);
        let (world, apps) = play(&tenants, &demands);
        let holds: Vec<_> = apps.iter().map(|&app| world.holds(app) as u32).collect();
        prop_assert_eq!(&holds, &reference_shares(&tenants, &demands, &holds));
        prop_assert!(world.drivers.values().all(|driver| !driver.lost_work));
    }
}
