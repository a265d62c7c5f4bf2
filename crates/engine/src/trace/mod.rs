//! Runs the engine on a trace of one application's events, with a driver that agrees to every release.

mod format;
mod translate;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use format::Decision;
use format::{Header, Line, TraceEvent};
use serde_json::Value;
use translate::Translator;

use crate::conf::{ConfError, Profile, Settings, SparkConf};
use crate::engine::Engine;
use crate::ids::{AppId, ExecutorId, ProfileId};
use crate::model::Event;
use crate::options::Options;
use crate::output::{Effect, Message, Release};
use crate::reasons::Refusal;
use crate::registration::{Arrival, Mode, Registration};
use crate::tenants::{TenantError, TenantSpec, Tenants};
use crate::time::{Millis, Time};

/// Why a line of a trace cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the first line must be a JSON object with a \"conf\": {0}")]
    Header(serde_json::Error),
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Tenant(#[from] TenantError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("t goes back from {} to {}", .from.0, .to.0)]
    Backwards { from: Time, to: Time },
    #[error("t is past the limit of {}", LATEST.0)]
    TooLate,
    #[error("profile {0} is not among the first line's profiles")]
    UnknownProfile(ProfileId),
}

/// Keeps every time in a trace well clear of "never".
const LATEST: Time = Time(1 << 62);
/// Spark's allocator wakes this often, and the trace's cluster removes executors only then.
const TICK: Millis = Millis(100);
const TENANT: &str = "trace";

/// A trace being read, line by line. It is played at its end, since the order in which executors are released depends on
/// all their names.
pub struct Trace {
    player: Player,
    lines: Vec<Line>,
    executors: BTreeSet<String>,
}

impl Trace {
    pub fn new(first_line: &str) -> Result<Self, TraceError> {
        let player = Player::new(serde_json::from_str(first_line).map_err(TraceError::Header)?)?;
        Ok(Self { player, lines: Vec::new(), executors: BTreeSet::new() })
    }

    fn last_time(&self) -> Time {
        self.lines.last().map_or(Time(0), |line| line.t)
    }

    pub fn read_line(&mut self, line: &str) -> Result<(), TraceError> {
        let line: Line = serde_json::from_str(line)?;
        if line.t < self.last_time() {
            return Err(TraceError::Backwards { from: self.last_time(), to: line.t });
        }
        if line.t > LATEST {
            return Err(TraceError::TooLate);
        }
        if let TraceEvent::StageSubmitted { profile, .. } | TraceEvent::ExecutorAdded { profile, .. } =
            line.event
            && !self.player.targets.contains_key(&profile)
        {
            return Err(TraceError::UnknownProfile(profile));
        }
        if let TraceEvent::ExecutorAdded { executor, .. } = &line.event {
            self.executors.insert(executor.clone());
        }
        self.lines.push(line);
        Ok(())
    }

    /// Returns every decision up to the tick that falls on the last line, if one does.
    pub fn finish(self) -> Vec<Decision> {
        let end = self.last_time() + Millis(1);
        let (mut player, mut translator) = (self.player, Translator::new(self.executors));
        for Line { t, event } in self.lines {
            player.run_until(t, &translator);
            if let Some(event) = translator.translate(event) {
                player.engine.handle_events(t, player.app, &[event]);
                player.print_targets(t);
            }
        }
        player.run_until(end, &translator);
        player.decisions
    }
}

struct Player {
    engine: Engine,
    app: AppId,
    decommissions: bool,
    removal_delay: Millis,
    /// Released executors, and when the cluster removes them.
    leaving: VecDeque<(Time, ExecutorId)>,
    /// As they were last printed.
    targets: BTreeMap<ProfileId, u32>,
    decisions: Vec<Decision>,
}

impl Player {
    fn new(header: Header) -> Result<Self, TraceError> {
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut conf: SparkConf = header.conf.into_iter().map(|(key, value)| (key, text(value))).collect();
        conf.set("spark.dynamicAllocation.enabled", "true");
        conf.set("spark.apportion.policy", "spark");
        let (now, remote_shuffle) = (Time(0), header.reliable_shuffle_storage);
        let settings = Settings::parse(&conf, remote_shuffle)?;
        Profile::default_of(&conf)?;
        for extra in &header.profiles {
            Profile::resolve(&conf, extra.request.clone())?;
        }

        let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named(TENANT)])?;
        let mut engine = Engine::new(tenants, Options { is_trace: true, ..Options::default() });
        // The trace says which executors come, so none needs a grant.
        engine.handle_pause(now, TENANT, true);
        let tenant = TENANT.to_owned();
        let who =
            Registration { tenant, mode: Mode::Attached, conf, remote_shuffle, ..Registration::default() };
        let app = engine.handle_hello(now, who, Arrival::NEW)?;
        let mut targets = BTreeMap::from([(ProfileId::DEFAULT, settings.initial)]);
        for extra in header.profiles {
            engine.handle_profile(now, app, extra.id, extra.request);
            targets.entry(extra.id).or_insert(0);
        }
        Ok(Self {
            engine,
            app,
            decommissions: settings.decommission,
            removal_delay: Millis(header.removal_delay_ms),
            leaving: VecDeque::new(),
            targets,
            decisions: vec![Decision::Target {
                t: now,
                profile: ProfileId::DEFAULT,
                target: settings.initial,
            }],
        })
    }

    /// Plays all that is due before `end`.
    fn run_until(&mut self, end: Time, translator: &Translator) {
        loop {
            let removal = self.leaving.front().map(|&(at, _)| at);
            let Some(now) =
                self.engine.poll_deadline().into_iter().chain(removal).min().filter(|&at| at < end)
            else {
                return;
            };
            while let Some((_, executor)) = self.leaving.pop_front_if(|(at, _)| *at <= now) {
                self.engine.handle_events(now, self.app, &[Event::ExecutorRemoved(executor)]);
            }
            let effects = self.engine.poll_output(now).effects;
            self.print_targets(now);
            for effect in effects {
                if let Effect::Tell(_, Message::Release(release)) = effect {
                    self.accept(now, release, translator);
                }
            }
        }
    }

    fn accept(&mut self, t: Time, release: Release, translator: &Translator) {
        self.engine.handle_release_answer(t, self.app, release.mode, &release.executors, &[]);
        let ticks = (t + self.removal_delay.max(Millis(1))).0.div_ceil(TICK.0);
        self.leaving.extend(release.executors.iter().map(|&id| (Time(ticks.saturating_mul(TICK.0)), id)));
        let names = release.executors.into_iter().map(|id| translator.name(id).to_owned()).collect();
        self.decisions.push(if self.decommissions {
            Decision::Decommission { t, decommission: names }
        } else {
            Decision::Release { t, release: names }
        });
    }

    fn print_targets(&mut self, t: Time) {
        for (&profile, printed) in &mut self.targets {
            let target = self.engine.target(self.app, profile);
            if std::mem::replace(printed, target) != target {
                self.decisions.push(Decision::Target { t, profile, target });
            }
        }
    }
}
