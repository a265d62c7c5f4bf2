//! `apportion replay`, on logs that real Spark wrote and on small ones made here.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::spark::{Mode, QUICK_JVM, Spark, jobs};
use crate::support::{apportion, assert_contains, failure, in_repository, run, stdout};

fn replay(folder: &Path, arguments: &str) -> Output {
    apportion(folder).current_dir(folder).arg("replay").args(arguments.split(' ')).output().unwrap()
}

fn replay_json(folder: &Path, arguments: &str) -> Value {
    serde_json::from_str(&stdout(&replay(folder, &format!("--json {arguments}")))).unwrap()
}

/// One job of ten-second tasks, each of which had an executor of its own.
fn log(name: &str, tasks: u32) -> String {
    const START: u64 = 1_700_000_000_000;
    let (end, stage) =
        (START + 10_000, json!({"Stage ID": 0, "Stage Attempt ID": 0, "Parent IDs": [], "RDD Info": []}));
    let executor = |id: u32| json!({"Event": "SparkListenerExecutorAdded", "Timestamp": START, "Executor ID": id.to_string(), "Executor Info": {"Total Cores": 1}});
    let task = |index| {
        json!({"Event": "SparkListenerTaskEnd", "Stage ID": 0, "Stage Attempt ID": 0, "Task Type": "ResultTask",
               "Task End Reason": {"Reason": "Success"}, "Task Info": {"Index": index, "Launch Time": START, "Finish Time": end}})
    };
    let opening = [
        json!({"Event": "SparkListenerApplicationStart", "App Name": name, "User": "u", "Timestamp": START}),
        json!({"Event": "SparkListenerJobStart", "Job ID": 0, "Submission Time": START, "Stage IDs": [0]}),
        json!({"Event": "SparkListenerStageSubmitted", "Stage Info": stage}),
    ];
    let closing = [
        json!({"Event": "SparkListenerStageCompleted", "Stage Info": stage}),
        json!({"Event": "SparkListenerJobEnd", "Job ID": 0, "Completion Time": end}),
        json!({"Event": "SparkListenerApplicationEnd", "Timestamp": end}),
    ];
    let events =
        opening.into_iter().chain((0..tasks).map(executor)).chain((0..tasks).map(task)).chain(closing);
    events.map(|event| format!("{event}\n")).collect()
}

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

#[test]
fn a_job_is_played_as_its_settings_and_the_start_latency_dictate() {
    let folder = folder_with(&[("log", log("job", 4).as_bytes())]);
    let report = replay_json(folder.path(), "log --policy spark --start-latency 5s --max-executors 1");
    let recorded = json!({"jobs": 1, "stages": 1, "tasks": 4, "task_seconds": 40.0, "peak_executors": 4, "executor_seconds": 40.0, "job_seconds": 10.0});
    assert_eq!(report["logs"][0]["recorded"], recorded);
    // The backlog timeout, a start, and four tasks in turn. The executor is paid for until it has stopped.
    let figures = |report: &Value| {
        ["job_seconds", "executor_seconds"]
            .map(|key| report["logs"][0]["runs"][0][key].as_f64().unwrap().round())
    };
    assert_eq!(figures(&report), [1.0 + 5.0 + 40.0, 5.0 + 40.0 + 1.0]);

    let report =
        replay_json(folder.path(), "log --policy spark --start-latency 5s --set spark.executor.instances=4");
    assert_eq!(figures(&report), [5.0 + 10.0, 4.0 * (5.0 + 10.0 + 1.0)]);
    assert_contains(
        &String::from_utf8_lossy(&replay(folder.path(), "log --set spark.sql.typo=1").stderr),
        "spark.sql.typo has no bearing",
    );
}

#[test]
fn with_a_config_logs_share_its_caps_as_the_tenants_that_their_folders_name() {
    let (job, config) = (
        log("job", 4),
        "[cluster]\nmax = { executors = 4 }\n[[tenants]]\nname = \"a/x\"\nmax = { executors = 1 }\n[[tenants]]\nname = \"b\"",
    );
    let folder = folder_with(&[
        ("logs/a/x/1", job.as_bytes()),
        ("logs/b/2", job.as_bytes()),
        ("logs/c/3", job.as_bytes()),
        ("c.toml", config.as_bytes()),
    ]);
    let report = replay_json(folder.path(), "logs --config c.toml --policy spark");
    let peaks = [0, 1]
        .map(|at| json!([report["logs"][at]["tenant"], report["logs"][at]["runs"][0]["peak_executors"]]));
    assert_eq!(peaks, [json!(["a/x", 1]), json!(["b", 3])]);
    assert_eq!(report["failures"][0]["file"], "logs/c/3");
    assert_contains(report["failures"][0]["error"].as_str().unwrap(), "default");
}

#[test]
fn a_file_that_is_no_log_or_is_damaged_is_named_and_the_rest_go_on() {
    let job = log("job", 2);
    let (damaged, cut) = (job.replacen("\"Index\"", "Index", 1), &job[..job.len() - 20]);
    let from_windows = format!("\u{feff}{}\r\n", job.replace('\n', "\r\n"));
    let files = [
        ("damaged", &*damaged),
        ("empty", ""),
        ("job.inprogress", cut),
        ("notes.json", "{\"a\": 1}\n"),
        ("windows", &from_windows),
    ];
    let folder = folder_with(&files.map(|(name, text)| (name, text.as_bytes())));
    let output = replay(folder.path(), "--json . missing");
    let report: Value = serde_json::from_str(&stdout(&output)).unwrap();
    let read = report["logs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|log| json!([log["file"], log["recorded"]["tasks"], log["cut_short"]]));
    assert_eq!(read.collect::<Value>(), json!([["./job.inprogress", 2, true], ["./windows", 2, false]]));
    for expected in [
        "damaged: line 6 is damaged",
        "empty: it is not a Spark event log",
        "notes.json: it is not a Spark",
        "missing: No such file",
    ] {
        assert_contains(&String::from_utf8_lossy(&output.stderr), expected);
    }
    assert_contains(&failure(&replay(folder.path(), "empty")), "there is no log to replay");
}

#[test]
fn names_stay_text_in_the_page_and_the_table() {
    let folder = folder_with(&[("a\u{1b}[2J", log("<script>alert(1)</script>", 2).as_bytes())]);
    let table = stdout(&replay(folder.path(), ". --report page.html"));
    assert!(table.contains("a\\u{1b}[2J") && table.contains("adaptive takes"), "{table}");
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(
        page.contains("alert(1)") && !page.contains("<script") && page.matches("<path").count() == 3,
        "{page}"
    );
}

#[test]
fn every_codec_and_layout_that_real_spark_writes_is_read() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let folder = TempDir::new().unwrap();
    let codecs = ["lz4", "lzf", "none", "snappy", "zstd"];
    let mut submit = Command::new(spark.home.join("bin/spark-submit"));
    spark.environment(&mut submit).current_dir(&folder).args([
        "--master",
        "local[2]",
        "--driver-java-options",
        QUICK_JVM,
    ]);
    run(submit.arg(jobs()).arg("write_event_logs").args(codecs));

    // As people pack them, and as the History Server does.
    let only_file = |folder: PathBuf| {
        fs::read_dir(folder)
            .unwrap()
            .map(|file| file.unwrap().path())
            .find(|path| path.extension().is_none())
            .unwrap()
    };
    let plain = only_file(folder.path().join("logs/none-single"));
    run(Command::new("gzip").arg("--keep").arg(&plain));
    let mut zip = zip::ZipWriter::new(fs::File::create(folder.path().join("logs/download.zip")).unwrap());
    zip.start_file("app-1", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(&fs::read(plain).unwrap()).unwrap();
    zip.finish().unwrap();

    let report = replay_json(folder.path(), "logs");
    let totals = report["logs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|log| ["jobs", "stages", "tasks"].map(|key| log["recorded"][key].as_u64().unwrap()));
    assert_eq!(totals.collect::<Vec<_>>(), [[1, 2, 44]; 12], "{}", report["failures"]);
}

/// They are outside data. The first table of their SOURCES.md has the totals.
#[test]
fn logs_from_real_clusters_add_up_to_their_known_totals() {
    let folder = in_repository("../shared/event-logs");
    let Ok(sources) = fs::read_to_string(folder.join("SOURCES.md")) else {
        return std::io::stderr()
            .write_all(b"SKIPPED replay: there is no folder of real clusters' logs\n")
            .unwrap();
    };
    let report = replay_json(&folder, ". --max-executors peak --policy adaptive");
    let rows = sources
        .lines()
        .map(|row| row.split('|').map(|cell| cell.trim_matches([' ', '`', '/'])).collect::<Vec<_>>());
    let rows: Vec<_> = rows.filter(|row| row.len() == 14 && row[3].parse::<u32>().is_ok()).collect();
    let logs = report["logs"].as_array().unwrap();
    assert_eq!(logs.len(), rows.len(), "{}", report["failures"]);
    for row in rows {
        let recorded = &logs.iter().find(|log| log["file"] == format!("./{}", row[1])).unwrap()["recorded"];
        let totals = ["jobs", "stages", "tasks", "peak_executors", "task_seconds"]
            .map(|key| recorded[key].as_f64().unwrap());
        assert_eq!(totals, [3, 4, 5, 7, 10].map(|column| row[column].parse::<f64>().unwrap()), "{}", row[1]);
    }
}
