//! What would have happened to recorded Spark applications under another policy, or on a shared cluster.
//!
//! ```text
//! find (files) ─▶ read (a Recording) ─▶ simulate (the real engine, on a simulated cluster) ─▶ Outcome
//! ```

mod codecs;
mod events;
mod files;
mod reader;
mod recording;
mod settings;
mod simulation;

pub use files::{Log, find};
pub use reader::{ReadError, read};
pub use recording::{Recorded, Recording};
pub use settings::{Max, Settings};
pub use simulation::{Cluster, Outcome, SimulationError, Submission, simulate};

/// Of the pairs in which both figures are above 0, if there are any.
pub fn geometric_mean_ratio(pairs: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let logarithms: Vec<_> =
        pairs.map(|(figure, base)| (figure / base).ln()).filter(|ratio| ratio.is_finite()).collect();
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}
