//! `apportion decide`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use apportion_engine::Time;
use apportion_engine::trace::{Decision, Trace, TraceError};

pub fn run(path: &Path) -> Result<()> {
    let decisions = decide(path).with_context(|| path.display().to_string())?;
    let mut out = BufWriter::new(io::stdout().lock());
    for decision in decisions {
        writeln!(out, "{}", crate::escape::json(&serde_json::to_string(&decision)?))?;
    }
    Ok(out.flush()?)
}

fn decide(path: &Path) -> Result<Vec<Decision>> {
    let mut trace = None;
    for (number, line) in (1..).zip(BufReader::new(File::open(path)?).lines()) {
        let line = line.with_context(|| format!("line {number}"))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        let outcome = match &mut trace {
            _ if line.is_empty() => Ok(()),
            None => Trace::new(line).map(|started| trace = Some(started)),
            Some(trace) => trace.read_line(line),
        };
        // That the configuration is refused is a decision like any other.
        if let Err(TraceError::Conf(error)) = outcome {
            eprintln!("apportion: {}: {error}", path.display());
            return Ok(vec![Decision::Error { t: Time(0), error: "invalid_conf" }]);
        }
        outcome.with_context(|| format!("line {number}"))?;
    }
    Ok(trace.context("the trace is empty")?.finish())
}
