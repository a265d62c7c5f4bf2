//! Following the engine's events, and finding out why a container ended.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use apportion_engine::ContainerId;
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use bollard::models::{ContainerSummaryStateEnum as State, EventMessage};
use bollard::query_parameters::EventsOptions;
use futures_util::{StreamExt, future, stream};

use super::DockerAdapter;
use crate::cluster::exit::{self, KILLED, TERMINATED};
use crate::cluster::log_end::LogEnd;
use crate::cluster::{AdapterError, Watch};

/// Events are asked for from this long before the listing, in case the engine's clock is behind.
const OVERLAP: Duration = Duration::from_secs(5);
const INQUESTS_AT_ONCE: usize = 16;
const LOG_LINES: u32 = 100;

/// What has been done to a container that is still running.
#[derive(Clone, Copy, PartialEq)]
enum Blow {
    Signal,
    OutOfMemory,
}

enum Finding {
    Known(ContainerEvent),
    Ended { code: Option<i32>, blow: Option<Blow> },
}

pub async fn watch(adapter: DockerAdapter) -> Result<Watch, AdapterError> {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(OVERLAP);
    let (mut containers, mut ended) = (BTreeSet::new(), Vec::new());
    for (id, summary) in adapter.list(None).await? {
        // One that was never started takes no capacity. Repeating its launch starts it.
        if summary.state != Some(State::CREATED) {
            containers.insert(id);
        }
        if matches!(summary.state, Some(State::EXITED | State::DEAD)) {
            ended.push((id, Finding::Ended { code: None, blow: None }));
        }
    }

    let mut filters = adapter.filters(None);
    filters.insert("event".to_owned(), ["start", "kill", "oom", "die"].map(String::from).into());
    let options =
        EventsOptions { since: Some(since.as_secs().to_string()), until: None, filters: Some(filters) };
    let (reader, mut blows) = (adapter.clone(), BTreeMap::new());
    let events = adapter.engine.events(Some(options)).take_while(|event| future::ready(event.is_ok()));
    let findings = events.filter_map(move |event| {
        future::ready(event.ok().and_then(|event| read(&reader, &mut blows, event)))
    });

    let conclude = move |(id, finding)| {
        let adapter = adapter.clone();
        async move {
            match finding {
                Finding::Known(notice) => (id, notice),
                Finding::Ended { code, blow } => {
                    (id, ContainerEvent::Exited(inquest(adapter, id, code, blow).await))
                }
            }
        }
    };
    let notices = stream::iter(ended).chain(findings).map(conclude).buffered(INQUESTS_AT_ONCE);
    Ok(Watch { containers, notices: notices.boxed() })
}

fn read(
    adapter: &DockerAdapter,
    blows: &mut BTreeMap<ContainerId, Blow>,
    event: EventMessage,
) -> Option<(ContainerId, Finding)> {
    let attributes = event.actor?.attributes?;
    let id = adapter.names.parse(attributes.get("name")?)?;
    let finding = match (event.action?.as_str(), attributes.get("signal").map(String::as_str)) {
        ("start", _) => Finding::Known(ContainerEvent::Present { node: None }),
        ("kill", Some("9" | "15")) => {
            blows.insert(id, Blow::Signal);
            Finding::Known(ContainerEvent::Terminating("Docker has been told to stop it".to_owned()))
        }
        ("oom", _) => {
            blows.insert(id, Blow::OutOfMemory);
            return None;
        }
        ("die", _) => Finding::Ended {
            code: attributes.get("exitCode").and_then(|code| code.parse().ok()),
            blow: blows.remove(&id),
        },
        _ => return None,
    };
    Some((id, finding))
}

/// Reads what is left of the container, and then removes it.
async fn inquest(adapter: DockerAdapter, id: ContainerId, code: Option<i32>, blow: Option<Blow>) -> Exit {
    let name = adapter.names.of(id);
    let state = adapter
        .engine
        .inspect_container(&name, None)
        .await
        .ok()
        .and_then(|found| found.state)
        .unwrap_or_default();
    let exit = match code.or(state.exit_code.and_then(|code| code.try_into().ok())) {
        Some(code @ (KILLED | TERMINATED)) if blow == Some(Blow::Signal) => Exit {
            code: Some(code),
            ..Exit::new(ExitCause::Evicted, "the executor's container was stopped through Docker")
        },
        Some(code @ KILLED) if blow == Some(Blow::OutOfMemory) || state.oom_killed == Some(true) => {
            exit::over_memory_limit(code)
        }
        Some(code) => {
            let mut last_words = LogEnd::default();
            // The exit is reported with as much of them as can be read.
            let _ = adapter.read_log(&name, LOG_LINES, &mut last_words).await;
            exit::by_status(code, &last_words.into_text())
        }
        None => Exit::new(ExitCause::Vanished, "the executor's container has been removed"),
    };
    // If this fails, the next listing finds it again.
    tokio::spawn(async move { adapter.remove(&name).await });
    exit
}
