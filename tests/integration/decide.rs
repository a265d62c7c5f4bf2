//! `apportion decide` against what Spark's own allocator decided.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

use crate::support::spark::{Mode, Spark};
use crate::support::{apportion, assert_contains, failure, in_repository, stdout};

fn traces_in(folder: PathBuf) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| !path.to_string_lossy().ends_with(".expected.jsonl")).collect()
}

fn assert_matches_spark(traces: &[PathBuf]) {
    for trace in traces {
        let decided = stdout(&apportion(trace.parent().unwrap()).arg("decide").arg(trace).output().unwrap());
        assert_eq!(
            decided,
            fs::read_to_string(trace.with_extension("expected.jsonl")).unwrap(),
            "{}",
            trace.display()
        );
    }
}

fn decide(text: impl AsRef<[u8]>) -> Output {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("trace.jsonl"), text).unwrap();
    apportion(folder.path()).args(["decide", "trace.jsonl"]).output().unwrap()
}

#[test]
fn every_case_of_the_oracle_matches_line_for_line() {
    let traces = traces_in(in_repository("tests/spark-oracle/cases"));
    assert!(traces.len() >= 93);
    assert_matches_spark(&traces);
}

/// APPORTION_TEST_TRACES sets how many.
#[test]
fn fresh_traces_match_real_spark() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let (folder, oracle) = (TempDir::new().unwrap(), in_repository("tests/spark-oracle"));
    let count = std::env::var("APPORTION_TEST_TRACES").unwrap_or_else(|_| "100".to_owned());
    let mut generate = Command::new(spark.python());
    generate.arg(oracle.join("generate.py")).arg(folder.path()).args([
        "--seed",
        "1000",
        "--trouble",
        "2",
        "--count",
        &count,
    ]);
    stdout(&generate.output().unwrap());

    let traces = traces_in(folder.path().to_owned());
    stdout(
        &spark
            .environment(&mut Command::new(oracle.join("run")))
            .arg("--write")
            .args(&traces)
            .output()
            .unwrap(),
    );
    assert_eq!(traces.len().to_string(), count);
    assert_matches_spark(&traces);
}

const TRACE: &str = r#"{"conf":{"spark.dynamicAllocation.executorIdleTimeout":"1s"}}
{"t":0,"event":"executor_added","executor":"b"}
{"t":0,"event":"executor_added","executor":"a"}
{"t":9000000000000,"event":"end"}
"#;

#[test]
fn a_trace_saved_on_windows_reads_the_same_and_centuries_cost_nothing() {
    let expected = "{\"t\":0,\"profile\":0,\"target\":0}\n{\"t\":1000,\"release\":[\"a\",\"b\"]}\n";
    assert_eq!(stdout(&decide(TRACE)), expected);
    assert_eq!(stdout(&decide(format!("\u{feff}{}\r\n", TRACE.replace('\n', " \r\n\r\n")))), expected);
}

#[test]
fn a_bad_line_is_named() {
    let cases = [
        (r#"{"t":5,"event":"end"}"#, "line 5: t goes back"),
        (r#"{"t":9000000000000,"event":"task_begin"}"#, "line 5: unknown variant `task_begin`"),
        (r#"{"t":9000000000000,"event":"stage_submitted","stage":1}"#, "line 5: missing field `tasks`"),
        (r#"{"t":9000000000000,"event":"executor_added","executor":"c","profile":4}"#, "line 5: profile 4"),
        (r#"{"t":18446744073709551615,"event":"end"}"#, "line 5: t is past the limit"),
        (r#"{"t":90000"#, "line 5: EOF"),
    ];
    for (line, expected) in cases {
        assert_contains(&failure(&decide(format!("{TRACE}{line}"))), expected);
    }
    assert_contains(&failure(&decide("")), "trace.jsonl: the trace is empty");
    assert_contains(&failure(&decide(b"\xff\xfe{\0")), "line 1: stream did not contain valid UTF-8");
}
