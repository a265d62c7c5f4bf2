//! Saying why an executor's process ended.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use apportion_engine::reasons::{Exit, ExitCause};

const SPARK_OUT_OF_MEMORY: i32 = 52;
/// Shells and JVMs report a fatal signal as this plus its number.
const SIGNALLED: i32 = 128;
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

const TAIL_BYTES: u64 = 16 << 10;
const QUOTED_LINES: usize = 3;
const QUOTED_LINE_CHARS: usize = 300;

pub fn describe(status: Option<ExitStatus>, log: &Path) -> Exit {
    let code = status.and_then(|status| status.code().or(status.signal().map(|signal| SIGNALLED + signal)));
    let (cause, what) = match code {
        None => (
            ExitCause::Vanished,
            "ended with an unknown status, as an earlier coordinator started it".to_owned(),
        ),
        Some(0) => (ExitCause::Completed, "exited with status 0".to_owned()),
        Some(SPARK_OUT_OF_MEMORY) => (ExitCause::OutOfMemory, "ran out of memory".to_owned()),
        Some(code) if code == SIGNALLED + SIGTERM => {
            (ExitCause::Evicted, "was stopped by SIGTERM".to_owned())
        }
        Some(code) if code == SIGNALLED + SIGKILL => (
            ExitCause::Failed,
            "was killed by SIGKILL, perhaps because the machine ran out of memory".to_owned(),
        ),
        Some(code) => {
            (ExitCause::Failed, format!("exited with status {code}{}", last_words(log).unwrap_or_default()))
        }
    };
    Exit { cause, code, message: format!("the executor {what} (log: {})", log.display()) }
}

/// The last lines of the log that are neither routine nor stack frames.
fn last_words(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    let tells = |line: &&str| line.starts_with(|c: char| !c.is_whitespace()) && !line.contains(" INFO ");
    let lines: Vec<_> = tail.lines().rev().filter(tells).take(QUOTED_LINES).collect();
    let quote = |line: &&str| format!(" | {}", line.chars().take(QUOTED_LINE_CHARS).collect::<String>());
    Ok(lines.iter().rev().map(quote).collect())
}
