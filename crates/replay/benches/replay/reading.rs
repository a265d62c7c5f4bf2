//! How fast one core reads a log of 1 GB, which is a real one with each of its tasks repeated.

use std::io::{BufWriter, Write};
use std::time::Instant;

use apportion_replay::{Log, find, read};

const BYTES: usize = 1_000_000_000;

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim().to_owned()
}

pub fn measure(logs: &[Log]) {
    let is_task = |line: &&str| line.starts_with(r#"{"Event":"SparkListenerTask"#);
    let task_bytes = |text: &String| text.lines().filter(is_task).map(str::len).sum::<usize>();
    let plain = logs.iter().filter_map(|log| std::fs::read_to_string(&log.path).ok());
    let Some(text) = plain.max_by_key(task_bytes).filter(|text| task_bytes(text) > 0) else {
        return println!("SKIPPED reading: no log is uncompressed");
    };
    let (file, repeats) = (tempfile::NamedTempFile::new().unwrap(), BYTES.div_ceil(task_bytes(&text)));
    let mut large = BufWriter::new(file.as_file());
    for line in text.lines() {
        (0..if is_task(&line) { repeats } else { 1 }).for_each(|_| writeln!(large, "{line}").unwrap());
    }
    large.flush().unwrap();

    let (log, start) = (find(file.path()).0.remove(0), Instant::now());
    let tasks = read(&log, &|_| ()).unwrap().recorded.tasks;
    let rate = log.bytes as f64 / 1e6 / start.elapsed().as_secs_f64();
    println!(
        "Reading {} MB and {tasks} tasks: {rate:.0} MB/s, and {} at most",
        log.bytes / 1_000_000,
        peak_memory()
    );
}
