//! A driver on `apportion-client`, which reconnects, follows the leader and says goodbye for it.
//!
//!     APPORTION_ADDRESS=127.0.0.1:7450 APPORTION_TOKEN=... cargo run --example driver TASKS
//!
//! It has no cluster, so it only ends once it is granted an executor for each task.

use std::env;

use anyhow::{Context, Result};
use apportion_client::{Coordinator, SessionOptions, run_session};
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{GrantApplied, Hello, IndexRange, Mode, Snapshot, Stage, StageState};
use tokio::sync::mpsc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let tasks = env::args().nth(1).context("say how many tasks")?.parse()?;
    let coordinator =
        Coordinator::new(&env::var("APPORTION_ADDRESS")?, Some(&env::var("APPORTION_TOKEN")?), None)?;
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(anyhow::Error::msg)?;
    let hello = Hello {
        application_id: format!("example-{}", std::process::id()),
        name: "Rust example".to_owned(),
        mode: Mode::Attached.into(),
        conf: [("spark.dynamicAllocation.enabled".to_owned(), "true".to_owned())].into(),
        resume_token: hex::encode(secret),
        ..Hello::default()
    };
    let ((up, outgoing), (incoming, down)) = (mpsc::channel(16), mpsc::channel(16));
    let (session, driver) = tokio::join!(
        run_session(coordinator, hello, SessionOptions::default(), outgoing, incoming),
        drive(tasks, up, down)
    );
    session?;
    driver
}

/// Dropping `up` is the goodbye.
async fn drive(tasks: u32, up: mpsc::Sender<Up>, mut down: mpsc::Receiver<Down>) -> Result<()> {
    while let Some(message) = down.recv().await {
        match message {
            Down::Welcome(_) | Down::Resync(_) => {
                let (stage, pending) =
                    (Some(Stage { tasks, ..Stage::default() }), vec![IndexRange { start: 0, end: tasks }]);
                let stages = vec![StageState { stage, pending, ..StageState::default() }];
                up.send(Up::Snapshot(Box::new(Snapshot { stages, ..Snapshot::default() }))).await?;
            }
            Down::Grant(grant) => {
                let executors = grant.executors.get(&0).copied().unwrap_or(0);
                println!("granted {executors} {}", grant.wait.unwrap_or_default().message);
                // A real driver passes the total on to its cluster manager first.
                up.send(Up::GrantApplied(GrantApplied { generation: grant.generation })).await?;
                if executors == tasks {
                    break;
                }
            }
            _ => {}
        }
    }
    Ok(())
}
