//! Saying why an executor ended.

use apportion_engine::reasons::{Exit, ExitCause};

const SPARK_OUT_OF_MEMORY: i32 = 52;
/// Shells and JVMs report a fatal signal as this plus its number.
pub const SIGNALLED: i32 = 128;
pub const KILLED: i32 = SIGNALLED + 9;
pub const TERMINATED: i32 = SIGNALLED + 15;

const QUOTED_LINES: usize = 3;
const QUOTED_LINE_CHARS: usize = 300;

/// When nothing is known but the exit status and the end of the log.
pub fn by_status(code: i32, log: &str) -> Exit {
    let (cause, what) = match code {
        0 => (ExitCause::Completed, "exited with status 0".to_owned()),
        SPARK_OUT_OF_MEMORY => {
            (ExitCause::OutOfMemory, "ran out of memory in its heap (spark.executor.memory)".to_owned())
        }
        TERMINATED => (ExitCause::Evicted, "was stopped by SIGTERM".to_owned()),
        KILLED => (
            ExitCause::Failed,
            "was killed by SIGKILL, perhaps because the machine ran out of memory".to_owned(),
        ),
        _ => (ExitCause::Failed, format!("exited with status {code}{}", last_words(log))),
    };
    Exit { cause, code: Some(code), message: format!("the executor {what}") }
}

pub fn over_memory_limit(code: i32) -> Exit {
    let message = "the executor ran out of memory, and was killed at its container's limit. Raise \
                   spark.executor.memoryOverhead or spark.executor.pyspark.memory";
    Exit { cause: ExitCause::OutOfMemory, code: Some(code), message: message.to_owned() }
}

/// The last lines of the log that are neither routine nor stack frames.
fn last_words(log: &str) -> String {
    let tells = |line: &&str| line.starts_with(|c: char| !c.is_whitespace()) && !line.contains(" INFO ");
    let lines: Vec<_> = log.lines().rev().filter(tells).take(QUOTED_LINES).collect();
    let quote = |line: &&str| format!(" | {}", line.chars().take(QUOTED_LINE_CHARS).collect::<String>());
    lines.iter().rev().map(quote).collect()
}
