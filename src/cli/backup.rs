//! `apportion backup` and `apportion restore`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use apportion_engine::units::count;
use tempfile::NamedTempFile;

use super::output;
use crate::config::Config;
use crate::home::Home;
use crate::store::{self, Location, Store};

/// It takes the place of `to` only when it is whole, and only if nothing is there.
async fn copy(from: &Path, to: &Path) -> Result<()> {
    ensure!(!to.exists(), "{} exists already: move it away first", to.display());
    let to = std::path::absolute(to)?;
    let cannot = || format!("cannot copy {} to {}", from.display(), to.display());
    let unfinished = NamedTempFile::new_in(to.parent().unwrap_or(&to)).with_context(cannot)?;
    store::copy_sqlite(from, unfinished.path()).await.with_context(cannot)?;
    unfinished.as_file().sync_all()?;
    unfinished.persist_noclobber(&to).map(drop).with_context(cannot)
}

#[tokio::main(flavor = "current_thread")]
pub async fn back_up(file: &Path, config: Option<&Path>) -> Result<()> {
    match Config::load(config)?.database(&Home::find()?) {
        Location::Sqlite(database) => copy(&database, file).await?,
        Location::Postgres(_) => bail!("the database is PostgreSQL: use pg_dump"),
    }
    output::print(file.display())
}

#[tokio::main(flavor = "current_thread")]
pub async fn restore(file: Option<&Path>, config: Option<&Path>) -> Result<()> {
    let (home, config) = (Home::find()?, Config::load(config)?);
    let location = config.database(&home);
    match (&location, file) {
        (Location::Sqlite(database), Some(file)) => {
            home.create()?;
            // SQLite would apply it to the restored file.
            let journal = format!("{}-wal", database.display());
            ensure!(
                !Path::new(&journal).exists(),
                "{journal} is left from another database: move it away first"
            );
            copy(file, database).await?;
        }
        (Location::Sqlite(_), None) => bail!("name the file that `apportion backup` wrote"),
        (Location::Postgres(_), Some(_)) => {
            bail!("the database is PostgreSQL: load its dump, and then give no file")
        }
        (Location::Postgres(_), None) => {}
    }
    let store =
        Store::open(&location).await.with_context(|| format!("cannot open the database ({location})"))?;
    let ended = store.end_all(config.service.lease).await?;
    store.close().await;
    output::print(format!(
        "Restored. {} that ran at the time now count as ended.",
        count(ended, "application")
    ))
}
