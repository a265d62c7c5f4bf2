//! What must hold of the containers and tasks that really exist.
//!
//! - Caps hold on everything but overshoot.
//! - A well-behaved tenant loses nothing within its guarantee.
//! - A task is killed only for a guarantee that is overdue, and a grace period after its executor was asked for.
//! - A guarantee is met within the grace period and [`SLACK`], whatever other tenants do.
//!
//! While faults delay messages, nobody outside the coordinator can tell when a wait began. The checks on times are
//! exact only once the network has been quiet for long enough, which in some seeds it always is.

use apportion_engine::model::Status;
use apportion_engine::output::{Release, ReleaseMode};
use apportion_engine::*;

use super::application::{Application, Phase};
use super::conduct::Conduct;
use super::world::World;

/// What meeting a guarantee may take beyond the grace period: 3 s for the policy to ask, 5 s for an attached driver to
/// obey a kill, 5 s of `settle_time`, 3 s for a container to exit, and 4 s for messages and retries.
pub const SLACK: Millis = Millis::from_secs(20);
/// How long a decision takes to reach a driver or the cluster manager when nothing goes wrong.
const DELAY: Millis = Millis(500);
/// How long a container that is charged to nobody, or a wait with no reason, may last while nothing goes wrong.
const PATIENCE: Millis = Millis::from_secs(60);

/// A tenant's guarantee, and for how long it may have been unmet.
pub struct Guarantee {
    tenant: String,
    executors: u32,
    /// Since when one of the tenant's applications may have been waiting.
    waiting_since: Option<Time>,
    may_be_unmet: bool,
    /// The last time at which it may have been unmet, after a wait of a whole grace period.
    overdue_at: Option<Time>,
}

impl Guarantee {
    pub fn of(spec: &TenantSpec) -> Option<Self> {
        let executors = spec.guaranteed.get("executors").filter(|&count| count > 0)? as u32;
        Some(Self {
            tenant: spec.name.clone(),
            executors,
            waiting_since: None,
            may_be_unmet: false,
            overdue_at: None,
        })
    }
}

impl World {
    pub fn check_invariants(&mut self) {
        self.follow_guarantees();
        for number in 0..self.applications.len() {
            self.follow_application(number);
            self.check_wait_has_a_reason(number);
            self.check_guarantee_is_met(number);
        }
        self.check_caps();
        self.check_strays_are_removed();
    }

    fn applications_of<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = (usize, &'a Application)> {
        self.applications.iter().enumerate().filter(move |(_, app)| app.tenant() == tenant)
    }

    fn is_well_behaved(&self, tenant: &str) -> bool {
        self.applications_of(tenant).all(|(_, app)| app.is_well_behaved())
    }

    fn guaranteed(&self, tenant: &str) -> u32 {
        self.guarantees.iter().find(|guarantee| guarantee.tenant == tenant).map_or(0, |found| found.executors)
    }

    fn containers_of(&self, number: usize) -> u32 {
        self.containers.values().filter(|container| container.owner == number).count() as u32
    }

    /// Whether the tenant waits, and whether it has less than its guarantee. Both err towards yes where the
    /// coordinator may have been told something else than the truth.
    fn waits_and_lacks(&self, guarantee: &Guarantee) -> (bool, bool) {
        let applications = || self.applications_of(&guarantee.tenant).map(|(_, app)| app);
        if self.now() < self.disturbed_until || !self.is_well_behaved(&guarantee.tenant) {
            return (applications().any(|app| app.phase != Phase::NotSubmitted), true);
        }
        let running = || applications().filter(|app| app.phase == Phase::Running);
        let executors = running().flat_map(|app| app.driver.executors.values());
        let waits = applications().any(|app| matches!(app.phase, Phase::Queued | Phase::Starting))
            || running().any(|app| app.driver.grant.wait.is_some());
        (waits, executors.filter(|e| e.status == Status::Active).count() < guarantee.executors as usize)
    }

    fn follow_guarantees(&mut self) {
        let now = self.now();
        for index in 0..self.guarantees.len() {
            let (waits, lacks) = self.waits_and_lacks(&self.guarantees[index]);
            let guarantee = &mut self.guarantees[index];
            let has_waited =
                guarantee.waiting_since.is_some_and(|since| now + DELAY >= since + self.grace_period);
            if has_waited && (lacks || guarantee.may_be_unmet) {
                guarantee.overdue_at = Some(now);
            }
            guarantee.waiting_since = waits.then(|| guarantee.waiting_since.unwrap_or(now));
            guarantee.may_be_unmet = lacks;
        }
    }

    fn is_a_guarantee_overdue(&self) -> bool {
        self.guarantees
            .iter()
            .any(|guarantee| guarantee.overdue_at.is_some_and(|at| self.now() <= at + DELAY))
    }

    fn follow_application(&mut self, number: usize) {
        let containers = self.containers_of(number);
        let is_disturbed = self.now() < self.disturbed_until;
        let may_have_been_written_off =
            self.is_a_guarantee_overdue() || (is_disturbed && self.absence_timeout < PATIENCE);
        let app = &mut self.applications[number];
        let leaving = app.driver.executors.values().filter(|e| e.status != Status::Active).count() as u32;
        app.peak = app.peak.max(containers).max(app.granted() + leaving);
        if may_have_been_written_off && !app.is_managed() && app.phase != Phase::NotSubmitted {
            app.may_overshoot = true;
        }
    }

    /// Whether all that the application really has is within what the caps admitted.
    fn is_admitted(app: &Application) -> bool {
        let follows_grants =
            matches!(app.conduct, Conduct::Honest | Conduct::Slow(_) | Conduct::NeverAcknowledges);
        app.is_managed() || (app.mode() == Mode::Attached && follows_grants && !app.may_overshoot)
    }

    fn check_caps(&self) {
        for spec in self.tenants.iter().map(|tenant| &tenant.spec) {
            let warm = if spec.name.is_empty() { self.warm.charged() } else { 0 };
            let (mut executors, mut cores) = (warm, warm);
            for (number, app) in self.applications.iter().enumerate() {
                if !Self::is_admitted(app) || !app.tenant().starts_with(&spec.name) {
                    continue;
                }
                let charged =
                    self.containers.values().filter(|c| c.owner == number && c.stray_since.is_none());
                let count = charged.count() as u64;
                executors += count;
                cores += count * u64::from(app.executor_cores());
                // A driver that does not fit is overshoot, but then it gets no executor.
                if app.is_in_cluster_mode && count > 0 && !app.has_exited() {
                    cores += 1;
                }
            }
            for (resource, used) in [("executors", executors), ("cores", cores)] {
                assert!(
                    spec.max.get(resource).is_none_or(|max| used <= max),
                    "a cap is passed: {:?} has {used} {resource}: {:?}",
                    spec.name,
                    self.containers.keys()
                );
            }
        }
    }

    fn check_strays_are_removed(&self) {
        for (id, container) in &self.containers {
            let Some(since) = container.stray_since else { continue };
            let age = self.now() - since.max(self.calm_since());
            assert!(age < PATIENCE, "{id:?} is charged to nobody, and is not removed");
        }
    }

    fn check_wait_has_a_reason(&mut self, number: usize) {
        let (now, calm_since, app) = (self.now(), self.calm_since(), &mut self.applications[number]);
        let is_unexplained = app.is_well_behaved()
            && app.phase == Phase::Running
            && !app.driver.is_done()
            && app.driver.executors.is_empty()
            && app.granted() == 0
            && app.driver.grant.wait.is_none();
        let since = app.unexplained_since.unwrap_or(now);
        app.unexplained_since = is_unexplained.then_some(since);
        assert!(now - since.max(calm_since) < PATIENCE, "driver {number} waits, and is not told why");
    }

    /// The most of its tenant's guarantee that an application may be using or waiting for.
    fn claim(&self, number: usize) -> u32 {
        let app = &self.applications[number];
        let stored = &self.tables.stored.recovered.applications;
        match app.phase {
            Phase::NotSubmitted => 0,
            Phase::Exited
                if stored.iter().all(|it| it.registration.spark_id != app.driver.registration.spark_id) =>
            {
                self.containers_of(number)
            }
            Phase::Running if app.driver.grant.wait.is_none() => {
                app.need().max(app.granted()).max(self.containers_of(number))
            }
            _ => app.max_executors.max(self.containers_of(number)),
        }
    }

    /// How many executors the application certainly wants, and its tenant's guarantee covers.
    fn owed(&self, number: usize) -> u32 {
        let app = &self.applications[number];
        let guaranteed = self.guaranteed(app.tenant());
        if guaranteed == 0 || !self.is_well_behaved(app.tenant()) {
            return 0;
        }
        let wanted = match app.phase {
            Phase::Queued => app.min_executors,
            // The adaptive policy may find any further executor not worth its start.
            Phase::Running if app.is_adaptive => app.need().min(1),
            // A driver that is not admitted yet asks for its first executor only.
            Phase::Running if app.is_in_cluster_mode && app.peak == 0 => app.need().min(1),
            Phase::Running => app.need(),
            _ => 0,
        };
        let others = self.applications_of(app.tenant()).filter(|&(other, _)| other != number);
        wanted.min(guaranteed.saturating_sub(others.map(|(other, _)| self.claim(other)).sum()))
    }

    fn check_guarantee_is_met(&mut self, number: usize) {
        let (now, has, owed) = (self.now(), self.containers_of(number), self.owed(number));
        let owed_since = &mut self.applications[number].owed_since;
        let is_met_late =
            owed_since.iter().any(|(&nth, &since)| nth <= has && now - since > self.grace_period);
        owed_since.retain(|&nth, _| has < nth && nth <= owed);
        for nth in has + 1..=owed {
            let since = (*owed_since.entry(nth).or_insert(now)).max(self.disturbed_until);
            assert!(
                now <= since + self.grace_period + SLACK,
                "a guarantee is not met: driver {number} has {has} of {owed} executors"
            );
        }
        if is_met_late {
            self.note("guarantee met after its grace period");
        }
    }

    /// A release has reached a driver, which has not acted on it yet.
    pub fn check_release(&mut self, number: usize, release: &Release) {
        for &executor in &release.executors {
            let (now, app) = (self.now(), &mut self.applications[number]);
            match release.mode {
                ReleaseMode::Kill => self.check_kill(number, executor),
                ReleaseMode::Resume => drop(app.preempted.remove(&executor)),
                mode => {
                    app.asked_at.entry(executor).or_insert(now);
                    // The adaptive policy also cordons executors of its own accord, and an application with no
                    // task loses nothing.
                    if mode == ReleaseMode::Cordon && !app.is_adaptive && app.need() > 0 {
                        self.check_preemption(number, executor);
                    }
                }
            }
        }
    }

    fn check_preemption(&mut self, number: usize, executor: ExecutorId) {
        self.applications[number].preempted.insert(executor);
        let app = &self.applications[number];
        let is_beyond_its_grant =
            app.had_late_executor || (app.may_overshoot && self.disturbed_until > Time(0));
        if !self.is_well_behaved(app.tenant()) || is_beyond_its_grant {
            return;
        }
        let leaving = app.preempted.iter().filter(|id| app.driver.executors.contains_key(id)).count() as u32;
        let others = self
            .applications_of(app.tenant())
            .filter(|(n, it)| *n != number && it.phase != Phase::NotSubmitted);
        let most = app.peak + others.map(|(_, other)| other.max_executors.max(other.peak)).sum::<u32>();
        assert!(
            most >= self.guaranteed(app.tenant()) + leaving,
            "driver {number} loses executor {executor} within its tenant's guarantee"
        );
    }

    /// The coordinator takes an executor without its driver's consent.
    pub fn check_kill(&mut self, number: usize, executor: ExecutorId) {
        self.follow_guarantees();
        let app = &mut self.applications[number];
        let is_working = app.driver.executors.get(&executor).is_some_and(|e| e.status != Status::Released);
        if !app.killed.insert(executor) || !is_working || app.has_exited() {
            return;
        }
        self.note("kill");
        self.check_preemption(number, executor);
        let (now, app) = (self.now(), &self.applications[number]);
        let is_overshoot = !Self::is_admitted(app);
        if !app.conduct.reports_its_executors() || (is_overshoot && !app.is_well_behaved()) {
            return;
        }
        assert!(
            is_overshoot || self.is_a_guarantee_overdue(),
            "driver {number}'s executor {executor} is killed, and no guarantee is overdue"
        );
        if now > self.disturbed_until + self.grace_period {
            // An executor that its driver is slow to report cannot be asked for any sooner.
            let notice = app.asked_at.get(&executor).map(|&at| now + DELAY + app.conduct.lag() - at);
            assert!(
                notice.is_some_and(|notice| notice >= self.grace_period),
                "driver {number}'s executor {executor} is killed without a full grace period: {notice:?}"
            );
        }
    }
}
