//! Tests of the built programs, in one binary so that they link once.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

mod adapters;
mod bench;
mod compose;
mod config;
mod dashboard;
mod decide;
mod examples;
mod failover;
mod import;
mod imports;
mod isolation;
mod limits;
mod pilot;
mod protocol;
mod replay;
mod reports;
mod returning;
mod secrets;
mod simulation;
mod spark_applications;
mod spark_caps;
mod spark_cluster_mode;
mod spark_data;
mod spark_observed;
mod spark_refusals;
mod spark_sharing;
mod spark_starts;
mod spark_unavailable;
mod store;
mod stuck_leader;
mod support;
mod telemetry;
mod tenants;
mod token_budgets;
mod tokens;
