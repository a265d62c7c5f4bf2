//! Tests of the built programs, in one binary so that they link once.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

mod adapters;
mod compose;
mod config;
mod decide;
mod failover;
mod limits;
mod protocol;
mod simulation;
mod spark_applications;
mod spark_caps;
mod spark_data;
mod spark_refusals;
mod spark_sharing;
mod store;
mod support;
mod tenants;
mod tokens;
