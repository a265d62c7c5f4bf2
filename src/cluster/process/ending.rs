//! Saying why an executor's process ended.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use apportion_engine::reasons::{Exit, ExitCause};

use crate::cluster::exit::{self, SIGNALLED};

const TAIL_BYTES: u64 = 16 << 10;

pub fn describe(status: Option<ExitStatus>, log: &Path) -> Exit {
    let exit =
        match status.and_then(|status| status.code().or(status.signal().map(|signal| SIGNALLED + signal))) {
            Some(code) => exit::by_status(code, &tail(log, TAIL_BYTES).unwrap_or_default()),
            None => Exit::new(
                ExitCause::Vanished,
                "the executor ended with an unknown status, as an earlier coordinator started it",
            ),
        };
    Exit { message: format!("{exit} (log: {})", log.display()), ..exit }
}

pub fn tail(log: &Path, bytes: u64) -> io::Result<String> {
    let mut file = File::open(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut tail = Vec::new();
    file.take(bytes).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).into_owned())
}
