//! Apportion's decisions: how many executors each application holds, and which ones leave.
//!
//! ```text
//! model (is known) ─▶ policy (wants) ─▶ quota tree and scheduler (may have) ─▶ supply (launch, grant) and releases
//! ```
//!
//! Nothing here does I/O, reads a clock or starts a thread. Start at [`Engine`], or at docs/architecture.md.

mod application;
mod by_profile;
pub mod conf;
mod consumer;
mod context;
mod directory;
mod engine;
pub mod history;
mod ids;
mod mailbox;
pub mod model;
mod options;
pub mod output;
mod policy;
mod quota;
pub mod reasons;
mod recovery;
mod registration;
mod resources;
mod scheduler;
pub mod status;
mod supply;
mod tenants;
mod terms;
mod time;
pub mod timeline;
pub mod trace;
pub mod units;
pub mod usage;
mod views;
mod warm;

pub use engine::Engine;
pub use ids::*;
pub use options::{Options, WarmPool};
pub use recovery::{Recovered, RecoveredApplication, RecoveredCharge, RecoveredContainer};
pub use registration::{AdmittedRuntime, Arrival, Mode, Registration};
pub use resources::{Amounts, Cores, Shape};
pub use tenants::{Enforcement, Order, Tenant, TenantError, TenantSpec, Tenants, path_up};
pub use time::{Millis, Time};
