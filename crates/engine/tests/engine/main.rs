//! Scenarios for the engine, played against simulated drivers and a simulated cluster.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

mod adaptive;
mod administration;
mod admission;
mod attached;
mod bounds;
mod caps;
mod cluster_managers;
mod cost;
mod data;
mod demand;
mod explanations;
mod impasses;
mod isolation;
mod kept_data;
mod launches;
mod limits;
mod preemption;
mod properties;
mod queue;
mod reload;
mod restart;
mod tenants;
mod usage;
mod warm;
mod world;
