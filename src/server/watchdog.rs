//! What must go on while the coordinator's task is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::leadership::{Role, Term};
use crate::coordinator::{Expiry, NotLeading};

const TICK: Duration = Duration::from_millis(250);
/// An orderly shutdown gives applications that have ended 10 s, and then clients 2 s.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

/// Ends a term for everyone outside the coordinator's task the moment that its lease lapses.
pub async fn step_down_at_lapse(expiry: Expiry, term: Arc<Term>, role: watch::Sender<Role>) {
    tokio::select! {
        () = expiry.passed() => {}
        () = term.coordinator.closed() => return,
    }
    let was_leading = role.send_if_modified(|role| {
        let leads = matches!(role, Role::Leader(current) if Arc::ptr_eq(current, &term));
        if leads {
            *role = Role::Not(NotLeading::Lapsed);
        }
        leads
    });
    term.coordinator.close();
    if was_leading {
        log_error(format!("nothing new is granted here, since {}; running jobs go on", NotLeading::Lapsed));
    }
}

/// Starts a thread that keeps the runtime awake, and ends the process if `shutdown` takes too long.
///
/// tokio's idle threads sleep until they are given a task. If a thread that is stuck, as on the log, was the one that watched the sockets,
/// timers and signals, nobody else would take that over.
pub fn start_thread(shutdown: CancellationToken) {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let mut shutdown_began = None;
        while shutdown_began.is_none_or(|began: Instant| began.elapsed() < SHUTDOWN_TIMEOUT) {
            std::thread::sleep(TICK);
            runtime.spawn(async {});
            if shutdown.is_cancelled() {
                shutdown_began.get_or_insert_with(Instant::now);
            }
        }
        log_error(format!(
            "the shutdown is stuck after {SHUTDOWN_TIMEOUT:?}, so it is cut short; executors keep running"
        ));
        std::thread::sleep(TICK);
        std::process::exit(1);
    });
}

/// From a thread of its own, since a log that nobody reads may be what everything is stuck on.
fn log_error(message: String) {
    std::thread::spawn(move || tracing::error!("{message}"));
}
