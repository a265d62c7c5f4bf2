//! Apportion's decisions: how many executors each application holds, and which ones leave.
//!
//! ```text
//! application model ─▶ policy (wants) ─▶ shares (may have) ─▶ plan (launch, drain, stop)
//! ```
//!
//! Nothing here does I/O, reads a clock or starts a thread. Start at [`Engine`].

mod application;
pub mod conf;
mod engine;
pub mod history;
mod ids;
pub mod model;
pub mod output;
mod policy;
pub mod reasons;
mod registration;
mod resources;
mod shares;
pub mod status;
mod tenants;
mod time;
pub mod timeline;
pub mod trace;
pub mod units;
pub mod usage;

pub use engine::{Engine, Options, Recovered, RecoveredApplication, RecoveredContainer, WarmPool};
pub use ids::*;
pub use registration::{AdmittedRuntime, Arrival, Mode, Registration};
pub use resources::{Amounts, Cores, Shape};
pub use tenants::{Enforcement, Order, Tenant, TenantError, TenantSpec, Tenants, path_up};
pub use time::{Millis, Time};
