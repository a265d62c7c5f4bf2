//! Event logs of made-up jobs.

use std::io::{self, Write};

const START: u64 = 1_700_000_000_000;

/// Each job is a pause, a number of tasks, and their milliseconds.
pub fn write(log: &mut impl Write, jobs: impl Iterator<Item = (u64, u64, u64)>) -> io::Result<()> {
    let mut event =
        |kind: &str, fields: String| writeln!(log, r#"{{"Event":"SparkListener{kind}",{fields}}}"#);
    let mut now = START;
    event("ApplicationStart", format!(r#""App Name":"notebook","Timestamp":{now}"#))?;
    for (id, (pause, tasks, millis)) in jobs.enumerate() {
        let (start, end) = (now + pause, now + pause + millis);
        let stage =
            format!(r#""Stage Info":{{"Stage ID":{id},"Submission Time":{start},"Completion Time":{end}}}"#);
        event("JobStart", format!(r#""Job ID":{id},"Submission Time":{start},"Stage IDs":[{id}]"#))?;
        event("StageSubmitted", stage.clone())?;
        for index in 0..tasks {
            let info =
                format!(r#""Task Info":{{"Index":{index},"Launch Time":{start},"Finish Time":{end}}}"#);
            event("TaskEnd", format!(r#""Stage ID":{id},"Task End Reason":{{"Reason":"Success"}},{info}"#))?;
        }
        event("StageCompleted", stage)?;
        event("JobEnd", format!(r#""Job ID":{id},"Completion Time":{end}"#))?;
        now = end;
    }
    event("ApplicationEnd", format!(r#""Timestamp":{now}"#))
}
