//! A hold on one process, whether this coordinator started it or an earlier one did.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;
use tokio_util::sync::CancellationToken;

use crate::files;

/// How long a process has between SIGTERM and SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(10);

/// A pid alone is not enough, since pids are reused.
#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    pid: i32,
    start_ticks: u64,
    boot_id: String,
}

impl Identity {
    fn of(pid: i32) -> procfs::ProcResult<Self> {
        let start_ticks = procfs::process::Process::new(pid)?.stat()?.starttime;
        Ok(Self { pid, start_ticks, boot_id: procfs::sys::kernel::random::boot_id()? })
    }
}

pub struct Handle {
    pid: Pid,
    /// Readable once the process has ended. Signals sent through it cannot reach another process.
    pidfd: AsyncFd<OwnedFd>,
    /// Only a parent learns the exit status.
    child: Option<Child>,
}

impl Handle {
    /// Starts a command that waits for a line, records who it is in `identity_file`, and then sends the line.
    pub fn spawn(command: &mut Command, identity_file: &Path) -> io::Result<Self> {
        let mut child = command.spawn()?;
        let pid = Pid::from_child(&child);
        let mut record_and_start = || {
            let pidfd = watch(pidfd_open(pid, PidfdFlags::empty())?)?;
            let identity = Identity::of(pid.as_raw_pid()).map_err(io::Error::other)?;
            files::write_private(identity_file, serde_json::to_vec(&identity)?)?;
            child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(b"\n")?;
            Ok(pidfd)
        };
        match record_and_start() {
            Ok(pidfd) => Ok(Self { pid, pidfd, child: Some(child) }),
            Err(error) => child.kill().and_then(|()| child.wait()).and(Err(error)),
        }
    }

    /// Its standard input, if this coordinator started it.
    pub fn take_input(&mut self) -> Option<ChildStdin> {
        self.child.as_mut()?.stdin.take()
    }

    /// `None` if the recorded process has ended.
    pub fn adopt(identity_file: &Path) -> io::Result<Option<Self>> {
        let recorded: Identity = match std::fs::read(identity_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            contents => serde_json::from_slice(&contents?)?,
        };
        let Some(pid) = Pid::from_raw(recorded.pid.max(0)) else { return Ok(None) };
        // Opened before the comparison, so that both are of one process.
        let pidfd = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(rustix::io::Errno::SRCH | rustix::io::Errno::INVAL | rustix::io::Errno::NOENT) => {
                return Ok(None);
            }
            opened => watch(opened?)?,
        };
        let same = Identity::of(recorded.pid).is_ok_and(|found| found == recorded);
        Ok(same.then_some(Self { pid, pidfd, child: None }))
    }

    /// Waits for the process to end, and ends it if `stop` is cancelled.
    pub async fn supervise(self, stop: CancellationToken) -> Option<ExitStatus> {
        // A signal fails only if the process has just ended, which is what is awaited.
        let stop_when_asked = async {
            stop.cancelled().await;
            let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::TERM);
            tokio::time::sleep(STOP_GRACE).await;
            let _ = pidfd_send_signal(self.pidfd.get_ref(), Signal::KILL);
            std::future::pending().await
        };
        tokio::select! {
            _ = self.pidfd.readable() => {}
            () = stop_when_asked => {}
        }
        let _ = kill_process_group(self.pid, Signal::KILL); // Whatever it left running.
        self.child?.wait().ok()
    }
}

#[allow(
    deprecated,
    reason = "its successor is unsafe; the risk is a descriptor that changes, and this one is owned"
)]
fn watch(pidfd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    AsyncFd::new(pidfd)
}
