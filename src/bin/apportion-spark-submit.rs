//! Takes exactly spark-submit's arguments, for launchers that can only be told which program to run.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let apportion = std::env::current_exe().unwrap_or_default().with_file_name("apportion");
    let error =
        Command::new(&apportion).args(["spark-submit", "--"]).args(std::env::args_os().skip(1)).exec();
    eprintln!("apportion-spark-submit: cannot run {}: {error}", apportion.display());
    ExitCode::FAILURE
}
