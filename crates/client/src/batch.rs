//! Joining events into batches.

use apportion_proto::session_request::Message as Up;
use tokio::sync::mpsc;

const MAX_BATCH: usize = 4096;

/// Waits for a message, and returns it with all that are ready behind it. Runs of events become one message.
pub async fn next_batch(up: &mut mpsc::Receiver<Up>) -> Option<Vec<Up>> {
    let mut ready = Vec::new();
    up.recv_many(&mut ready, MAX_BATCH).await;
    let mut batch = Vec::new();
    for message in ready {
        match (batch.last_mut(), message) {
            (Some(Up::Events(last)), Up::Events(more)) if last.events.len() < MAX_BATCH => {
                last.events.extend(more.events)
            }
            (_, message) => batch.push(message),
        }
    }
    (!batch.is_empty()).then_some(batch)
}

#[cfg(test)]
mod tests {
    use apportion_proto::{Event, Events, event};

    use super::*;

    fn events(jobs: &[u32]) -> Up {
        Up::Events(Events {
            events: jobs.iter().map(|&job| Event { kind: Some(event::Kind::JobEnded(job)) }).collect(),
        })
    }

    #[tokio::test]
    async fn events_are_batched_but_never_moved_past_a_snapshot() {
        let snapshot = || Up::Snapshot(Box::default());
        let (sender, mut receiver) = mpsc::channel(8);
        for message in [events(&[1]), events(&[2]), snapshot(), events(&[3])] {
            sender.send(message).await.unwrap();
        }
        drop(sender);
        assert_eq!(next_batch(&mut receiver).await, Some(vec![events(&[1, 2]), snapshot(), events(&[3])]));
        assert_eq!(next_batch(&mut receiver).await, None);
    }
}
