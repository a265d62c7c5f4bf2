//! The configuration in force, and reloading it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use apportion_engine::status::ApplicationStatus;
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::task::spawn_blocking;

use super::leadership::Roles;
use crate::config::Config;

pub struct LiveConfig {
    file: Option<PathBuf>,
    current: watch::Sender<Arc<Config>>,
    roles: Roles,
    one_reload_at_a_time: Mutex<()>,
}

impl LiveConfig {
    pub fn new(file: Option<PathBuf>, config: Config, roles: Roles) -> Self {
        Self {
            file,
            current: watch::Sender::new(Arc::new(config)),
            roles,
            one_reload_at_a_time: Mutex::new(()),
        }
    }

    pub fn get(&self) -> Arc<Config> {
        Arc::clone(&self.current.borrow())
    }

    /// The configuration, which is not reloaded until the guard is dropped.
    pub async fn hold(&self) -> (Arc<Config>, MutexGuard<'_, ()>) {
        let guard = self.one_reload_at_a_time.lock().await;
        (self.get(), guard)
    }

    /// All of the file takes effect, or none. Returns the applications that lose executors by it, and how many.
    pub async fn reload(&self, dry_run: bool) -> Result<Vec<(ApplicationStatus, u32)>> {
        let _turn = self.one_reload_at_a_time.lock().await;
        let file = self
            .file
            .clone()
            .context("the coordinator was started without --config, so there is no file to read")?;
        let config = spawn_blocking(move || Config::load(Some(&file))).await??;
        self.get().check_reloadable(&config)?;

        let (tenants, options) = (config.tenants.clone(), config.options.clone());
        let term = self.roles.borrow().term();
        let losses = match term {
            Err(_) => Vec::new(), // It takes effect when this coordinator comes to lead.
            Ok(term) if dry_run => {
                let (now, mut copy) =
                    term.coordinator.with_engine(|now, engine| (now, engine.clone())).await?;
                spawn_blocking(move || copy.handle_reload(now, tenants, options)).await?
            }
            Ok(term) => {
                term.coordinator
                    .with_engine(|now, engine| engine.handle_reload(now, tenants, options))
                    .await?
            }
        };
        if dry_run {
            return Ok(losses);
        }
        self.current.send_replace(Arc::new(config));
        tracing::info!(applications_that_shrink = losses.len(), "configuration reloaded");
        Ok(losses)
    }
}
