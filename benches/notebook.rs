//! A notebook's job of four one-second tasks behind a batch that holds all four executors, against stock Spark.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use support::spark::{Application, Cluster, Mode, Spark};
use support::wait_until;

const TENANTS: &str = "[cluster]\nmax = { executors = 4 }\n[[tenants]]\nname = \"batch\"\n\
                       [[tenants]]\nname = \"notebooks\"\nguaranteed = { executors = 2 }";
/// Four of these fill the Worker. The JVMs have their ordinary compiler.
const SETTINGS: &str = "spark.executor.cores=1 spark.executor.memory=4g spark.driver.defaultJavaOptions= spark.executor.defaultJavaOptions=";

fn notebook_seconds(cluster: &Cluster, start: fn(&Cluster, &str, &str, &str) -> Application) -> f64 {
    let [mut batch, mut notebook] = ["batch", "notebooks"].map(|name| {
        start(cluster, name, &format!("{SETTINGS} spark.apportion.tenant={name}"), "sleep_when_told")
    });
    notebook.reported("ready");
    batch.tell("seconds 100 2");
    batch.tell("stop");
    wait_until("the batch holds all four", || batch.log().matches("Registered executor").count() == 4);
    notebook.tell("seconds 4 1");
    notebook.tell("stop");
    [&mut batch, &mut notebook].into_iter().for_each(|job| job.succeed().assert_no_failed_task());
    notebook.reported("seconds").as_f64().unwrap()
}

fn main() {
    let Some(attached) = Spark::find(4, Mode::Attached) else { return };
    let stock = notebook_seconds(&attached.cluster(TENANTS), Cluster::submit_to_stock_spark);
    println!("stock standalone Spark: {stock:.1} s");
    for (name, mode) in [("managed", Mode::Managed), ("attached", Mode::Attached)] {
        let seconds = notebook_seconds(&Spark { mode, ..attached.clone() }.cluster(TENANTS), Cluster::submit);
        println!("{name}: {seconds:.1} s ({:.2}x)", seconds / stock);
    }
}
