//! What an application asks for in its settings, and what its tenant and the cluster let it have.

use crate::conf::{self, Migration, PolicyKind, Profile, ProfileRequest, Settings};
use crate::options::Options;
use crate::output::Welcome;
use crate::quota::{QueueId, QuotaTree};
use crate::reasons::{Cap, Refusal, Warning};
use crate::registration::{Mode, Registration};
use crate::resources::{Amount, Cores, Resources, Shape};
use crate::supply;
use crate::tenants::{CLUSTER, Tenant, Tenants};

/// Spark SQL's own default number of partitions: plenty for a job that nothing else sizes.
const MAX_DEFAULT_PARALLELISM: u64 = 200;

/// A registration's configuration, validated.
#[derive(Clone, Debug)]
pub struct Terms {
    /// As the user set them, before the tenant's ceilings.
    pub settings: Settings,
    pub profile: Profile,
    /// Of a driver that runs on the cluster, or of the ApplicationMaster that YARN runs for one that does not.
    pub driver: Option<Shape>,
}

impl Terms {
    /// For an application that has been admitted before, perhaps under other rules.
    pub fn stored(who: &Registration) -> Result<Self, Refusal> {
        let conf = &who.conf;
        let settings = Settings::parse(conf, who.remote_shuffle)?;
        let driver = conf::driver_shape(conf)?.map(|shape| shape.in_steps_of(who.memory_step_mib));
        Ok(Self { settings, profile: as_reserved(who, Profile::default_of(conf)?), driver })
    }

    /// For a new one. It is refused if its settings could never work.
    pub fn checked(who: &Registration, options: &Options) -> Result<Self, Refusal> {
        if options.is_trace {
            return Self::stored(who);
        }
        conf::check_new(&who.conf)?;
        let terms = Self::stored(who)?;
        if supply::is_enforced(who.mode) {
            terms.settings.check_start(&who.conf)?;
        }
        Migration::parse(&who.conf, true)?;
        supply::check_mode(who, &terms.settings, options)?;
        Ok(terms)
    }

    pub fn warnings(&self, who: &Registration, tenants: &Tenants) -> Vec<Warning> {
        let Some(tenant) = tenants.get(&who.tenant) else { return Vec::new() };
        let (settings, mut warnings) = (tenant.ceilings.apply(self.settings.clone()), Vec::new());
        let is_capped = |tenant: &Tenant| {
            (tenant.spec.name != CLUSTER && !tenant.spec.max.0.is_empty()) || !tenant.user_max.0.is_empty()
        };
        if supply::is_enforced(who.mode) && !settings.has_max() && !tenants.path(&who.tenant).any(is_capped) {
            warnings.push(Warning::NoMaximum);
        }
        if settings.instances_raise_start(&who.conf) {
            warnings.push(Warning::InstancesRaiseStart(settings.initial));
        }
        if supply::is_enforced(who.mode) {
            let lowered = conf::lowered_keys(&self.settings, &settings);
            warnings.extend((!lowered.is_empty()).then_some(Warning::Ceilings(lowered)));
            let ramp_keys = conf::ramp_keys_in(&who.conf);
            let is_adaptive =
                settings.dynamic && settings.policy.unwrap_or(tenant.policy) == PolicyKind::Adaptive;
            warnings
                .extend((is_adaptive && !ramp_keys.is_empty()).then_some(Warning::NotAdaptive(ramp_keys)));
        }
        warnings
    }
}

/// A resource profile that the application has built.
pub fn profile(who: &Registration, request: ProfileRequest) -> Result<Profile, Refusal> {
    Ok(as_reserved(who, Profile::resolve(&who.conf, request)?))
}

fn as_reserved(who: &Registration, profile: Profile) -> Profile {
    let mut shape = profile.shape.in_steps_of(who.memory_step_mib);
    // A pod's smaller request counts only if Spark makes the pod.
    if who.mode == Mode::Managed {
        shape.cores = Cores::whole(shape.cores.rounded_up());
    }
    Profile { shape, ..profile }
}

/// Refuses an executor that no wait could make fit under the caps above `leaf`, alone or beside its driver.
pub fn check_fits(
    quota: &QuotaTree,
    leaf: QueueId,
    who: &Registration,
    executor: &Shape,
    driver: Option<&Shape>,
) -> Result<(), Refusal> {
    let dimensions = quota.dimensions();
    let amount =
        |size: Resources, cap: &Cap| Amount::new(&cap.max.resource, dimensions.pick(size, &cap.max.resource));
    // A max of 0 executors pauses a tenant. It says nothing of their size.
    let executor = dimensions.size_of(executor).without_executors();
    if let Some(cap) = quota.smaller_cap(leaf, executor) {
        let settings = match cap.max.resource.as_str() {
            "cores" => "spark.executor.cores".to_owned(),
            "memory" => {
                "spark.executor.memory (its overhead, off-heap and PySpark memory count too)".to_owned()
            }
            name => format!("spark.executor.resource.{name}.amount"),
        };
        return Err(Refusal::ExecutorTooLarge { size: amount(executor, &cap), cap: Box::new(cap), settings });
    }
    let Some(driver) = driver.map(|shape| supply::driver_size(shape, dimensions)) else { return Ok(()) };
    let Some(cap) = quota.smaller_cap(leaf, driver + executor) else { return Ok(()) };
    let (size, cap) = (amount(driver, &cap), Box::new(cap));
    if who.conf.is_in_cluster_mode() {
        Err(Refusal::DriverTooLarge { size, cap })
    } else {
        Err(Refusal::ApplicationMasterTooLarge { size, cap })
    }
}

pub fn welcome(quota: &QuotaTree, leaf: QueueId, settings: &Settings, shape: &Shape) -> Welcome {
    Welcome {
        default_parallelism: default_parallelism(quota, leaf, settings, shape),
        initial_executors: settings.initial,
    }
}

/// The cores that an application could come to have. Spark would count only those that have registered.
fn default_parallelism(quota: &QuotaTree, leaf: QueueId, settings: &Settings, shape: &Shape) -> u32 {
    let fitting = quota.dimensions().size_of(shape).times_in(quota.ceiling(leaf));
    let cores = |executors: u64| executors.saturating_mul(shape.cores.rounded_up().into());
    let sensible =
        cores(settings.max.into()).min(MAX_DEFAULT_PARALLELISM).max(cores(settings.initial.into()));
    sensible.min(cores(fitting)).min(i32::MAX.unsigned_abs().into()) as u32
}
