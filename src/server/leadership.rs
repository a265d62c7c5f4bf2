//! Leading, losing the lead, and standing by until it can be had again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use apportion_engine::{Engine, Time};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};

use super::adapters::Adapters;
use super::live_config::LiveConfig;
use super::token_admin::TokenAdmin;
use super::trend::Trend;
use super::watchdog;
use crate::clock::Clock;
use crate::cluster::Adapter;
use crate::cluster::warm::WarmPools;
use crate::coordinator::{Candidate, Coordinator, Handle, Lease, NotLeading};
use crate::home::Home;
use crate::store::{Epoch, Journal, Store, StoreError};
use crate::telemetry::Telemetry;

const PRUNE_EVERY: Duration = Duration::from_secs(3600);
const PAUSE_BETWEEN_TERMS: Duration = Duration::from_millis(250);

pub enum Role {
    Starting,
    Leader(Arc<Term>),
    Not(NotLeading),
}

/// Its sender is dropped when the service stops.
pub type Roles = watch::Receiver<Role>;

/// What only a leader has.
pub struct Term {
    pub coordinator: Handle,
    pub tokens: TokenAdmin,
    pub store: Arc<Store>,
    pub trend: Trend,
    pub warm: WarmPools,
    /// For executors' logs. Only the coordinator changes anything through it.
    pub adapter: Option<Arc<dyn Adapter>>,
    pub dashboard_url: String,
}

impl Role {
    /// A standby is ready: it could take over, and a rolling upgrade must not wait for it to.
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Leader(_) | Self::Not(NotLeading::Standby))
    }

    pub fn term(&self) -> Result<Arc<Term>, Status> {
        match self {
            Self::Leader(term) => Ok(Arc::clone(term)),
            Self::Starting => Err(Status::unavailable("it is starting")),
            // These words reach callers that have shown no token, so the database's own are left to the log.
            Self::Not(NotLeading::Database(_)) => Err(Status::unavailable("it cannot use its database")),
            Self::Not(reason) => Err(Status::unavailable(reason.to_string())),
        }
    }
}

impl Term {
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unavailable("it does not lead"))
    }
}

pub async fn stopped(mut roles: Roles) {
    while roles.changed().await.is_ok() {}
}

pub struct Leadership {
    pub store: Arc<Store>,
    pub config: Arc<LiveConfig>,
    pub adapters: Adapters,
    pub home: Home,
    pub dashboard_url: String,
    pub telemetry: Telemetry,
    pub role: watch::Sender<Role>,
}

impl Leadership {
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let candidate = Candidate {
            journal: self.store.clone(),
            site: self.adapters.site.clone(),
            lease_time: self.config.get().service.lease,
        };
        let mut previous = None;
        while let Some(lease) =
            shutdown.run_until_cancelled(candidate.campaign(previous, |why| self.step_down(why))).await
        {
            previous = Some(lease.epoch);
            match lease
                .guard(self.lead(&lease, &shutdown))
                .await
                .map(|outcome| outcome.map_err(anyhow::Error::downcast::<StoreError>))
            {
                Err(why) => self.step_down(why),
                Ok(Err(Ok(error))) => self.step_down(error.into()),
                Ok(Err(Err(fatal))) => {
                    lease.resign().await;
                    return Err(fatal);
                }
                Ok(Ok(())) => lease.resign().await,
            }
            shutdown.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_TERMS)).await;
        }
        Ok(())
    }

    fn step_down(&self, why: NotLeading) {
        let why =
            if matches!(why, NotLeading::Database(StoreError::Fenced)) { NotLeading::Standby } else { why };
        self.role.send_if_modified(|role| {
            let is_news = !matches!(role, Role::Not(before) if std::mem::discriminant(before) == std::mem::discriminant(&why));
            match why {
                NotLeading::Standby if is_news => tracing::info!("standing by, since another coordinator has the lease"),
                _ if is_news => tracing::error!(reason = why.to_string(), "nothing new is granted here; running jobs go on"),
                _ => {}
            }
            *role = Role::Not(why);
            is_news
        });
    }

    /// One term. It starts from the store alone, as a restart does.
    async fn lead(&self, lease: &Lease, shutdown: &CancellationToken) -> Result<()> {
        let (clock, recovered) = (Clock::start(), self.store.recover().await?);
        let tokens = TokenAdmin::open(
            Arc::clone(&self.store),
            lease.epoch,
            clock,
            self.config.get().service,
            &self.home,
        )
        .await?;
        let (config, no_reload) = self.config.hold().await;
        let containers = self.adapters.open(&config, &recovered).await?;
        // The last leader may have stopped between storing a revocation and acting on it.
        let in_use: BTreeSet<_> =
            recovered.applications.iter().map(|app| app.registration.token.clone()).collect();
        let revoked = &in_use - &tokens.valid.ids();
        let (mut engine, applications) =
            (Engine::new(config.tenants.clone(), config.options.clone()), recovered.applications.len());
        engine.handle_recovery(clock.now(), recovered)?;
        revoked.iter().for_each(|token| engine.handle_revocation(clock.now(), token));
        let (coordinator, handle) = Coordinator::new(engine, clock, self.telemetry.observer());
        let term = Arc::new(Term {
            coordinator: handle,
            tokens,
            store: Arc::clone(&self.store),
            trend: Trend::default(),
            warm: self.adapters.warm_pools(&config),
            adapter: containers.as_ref().map(|containers| Arc::clone(&containers.adapter)),
            dashboard_url: self.dashboard_url.clone(),
        });
        self.role.send_replace(Role::Leader(Arc::clone(&term)));
        tokio::spawn(watchdog::step_down_at_lapse(lease.expiry(), Arc::clone(&term), self.role.clone()));
        drop(no_reload);
        tracing::info!(epoch = lease.epoch.0, applications, "leading");
        tokio::select! {
            outcome = coordinator.run(lease, containers, shutdown.clone()) => Ok(outcome?),
            never = self.prune(lease.epoch, clock) => never,
            never = term.trend.follow(&term.coordinator) => never,
            // The watchdog has seen the lease lapse, though a late renewal may have hidden that from its guard.
            () = term.coordinator.closed() => Ok(()),
        }
    }

    async fn prune(&self, epoch: Epoch, clock: Clock) -> ! {
        let retention = self.config.get().service.retention;
        loop {
            if let Err(error) = self.store.prune(epoch, Time(clock.now().0.saturating_sub(retention.0))).await
            {
                tracing::warn!(%error, "cannot delete old history");
            }
            tokio::time::sleep(PRUNE_EVERY.min(retention.into()).max(PAUSE_BETWEEN_TERMS)).await;
        }
    }
}
