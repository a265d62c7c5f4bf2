//! `APPORTION_HOME`: the folder through which commands on one machine find their coordinator.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{files, secret};

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// An environment variable that is empty counts as not set.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

impl Home {
    pub fn find() -> Result<Self> {
        let default = || dirs::state_dir().or_else(dirs::data_local_dir).map(|state| state.join("apportion"));
        let path = variable("APPORTION_HOME").map(PathBuf::from).or_else(default);
        Ok(Self(std::path::absolute(path.context("this user has no home folder: set APPORTION_HOME")?)?))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn create(&self) -> Result<()> {
        files::create_private_folder(&self.0)
            .with_context(|| format!("cannot create APPORTION_HOME ({})", self.0.display()))
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("apportion.db")
    }

    pub fn executors(&self) -> PathBuf {
        self.0.join("executors")
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("admin-token")
    }

    fn address_file(&self) -> PathBuf {
        self.0.join("address")
    }

    pub fn admin_token(&self) -> Option<String> {
        read_line(&self.token_file())
    }

    pub fn new_admin_token(&self) -> Result<String> {
        let (token, file) = (secret::new_token()?, self.token_file());
        files::write_private(&file, format!("{token}\n"))
            .with_context(|| format!("cannot write {}", file.display()))?;
        tracing::info!(file = %file.display(), "wrote the admin token");
        Ok(token)
    }

    /// Where the last coordinator that used this folder listened.
    pub fn address(&self) -> Option<String> {
        read_line(&self.address_file())
    }

    pub fn publish_address(&self, mut address: SocketAddr) -> Result<()> {
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let file = self.address_file();
        files::write_private(&file, format!("{address}\n"))
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

fn read_line(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned()).filter(|line| !line.is_empty())
}
