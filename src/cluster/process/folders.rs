//! Where executors keep their files: `ROOT/CLUSTER-APPLICATION/EXECUTOR/`.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use apportion_engine::{AppId, ContainerId, ExecutorId};

/// Written in an application's folder when it ends. Its age is the age of the logs.
const ENDED: &str = "ended";

#[derive(Clone)]
pub struct Folders {
    pub root: PathBuf,
    pub cluster_id: String,
}

#[derive(Clone)]
pub struct ExecutorFolder(PathBuf);

impl ExecutorFolder {
    /// Other users can pass through to a working directory that is theirs, and can list or read nothing else.
    fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o711).create(&self.0)
    }

    /// A warm executor's log is then kept with its application's.
    pub fn share_log_of(&self, warm: &Self) -> io::Result<()> {
        self.create()?;
        fs::hard_link(warm.log(), self.log())
    }

    pub fn create_and_lock(&self) -> io::Result<fs::File> {
        self.create()?;
        let lock = fs::File::open(&self.0)?;
        lock.try_lock()?;
        crate::files::create_private_folder(&self.work()).map(|()| lock)
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("executor.log")
    }

    /// Exists while the process may be running.
    pub fn identity(&self) -> PathBuf {
        self.0.join("process.json")
    }

    pub fn options(&self) -> PathBuf {
        self.0.join("java-options")
    }

    /// The working directory, which also holds shuffle files and cached blocks.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    /// Leaves the log, and the working directory if `keep_work`.
    pub fn tidy(&self, keep_work: bool) {
        // Any of them may be gone already, and the rest goes with the log in the end.
        let _ = fs::remove_file(self.identity());
        let _ = fs::remove_file(self.options());
        if !keep_work {
            let _ = fs::remove_dir_all(self.work());
        }
    }
}

impl Folders {
    fn of_application(&self, app: AppId) -> PathBuf {
        self.root.join(format!("{}-{app}", self.cluster_id))
    }

    pub fn of(&self, container: ContainerId) -> ExecutorFolder {
        ExecutorFolder(self.of_application(container.app).join(container.executor.to_string()))
    }

    fn applications(&self) -> io::Result<Vec<AppId>> {
        let number = |name: &String| name.strip_prefix(&self.cluster_id)?.strip_prefix('-')?.parse().ok();
        Ok(names_in(&self.root)?.iter().filter_map(number).map(AppId).collect())
    }

    fn containers_of(&self, app: AppId) -> io::Result<Vec<ContainerId>> {
        let executors = names_in(&self.of_application(app))?.into_iter().filter_map(|name| name.parse().ok());
        Ok(executors.map(|number| ContainerId { app, executor: ExecutorId(number) }).collect())
    }

    /// The containers whose process may be running.
    pub fn recorded(&self) -> io::Result<Vec<ContainerId>> {
        let mut recorded = Vec::new();
        for app in self.applications()? {
            recorded
                .extend(self.containers_of(app)?.into_iter().filter(|&id| self.of(id).identity().exists()));
        }
        Ok(recorded)
    }

    pub fn mark_ended(&self, app: AppId) -> io::Result<()> {
        let containers = self.containers_of(app)?;
        containers.iter().for_each(|&container| self.of(container).tidy(false));
        if containers.is_empty() { Ok(()) } else { fs::write(self.of_application(app).join(ENDED), "") }
    }

    pub fn remove_logs_older_than(&self, retention: Duration) -> io::Result<()> {
        let is_old = |path: &Path| {
            let changed = fs::metadata(path).and_then(|found| found.modified());
            changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age > retention))
        };
        for folder in self.applications()?.into_iter().map(|app| self.of_application(app)) {
            if is_old(&folder.join(ENDED)) {
                fs::remove_dir_all(folder)?;
            }
        }
        // The warm pools never end, so each of their logs has an age of its own.
        for folder in self.containers_of(AppId::WARM)?.into_iter().map(|warm| self.of(warm)) {
            if !folder.identity().exists() && is_old(&folder.0) {
                fs::remove_dir_all(folder.0)?;
            }
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
