//! Real Spark applications share one cluster.

use apportion_proto::session_request::Message as Up;

use crate::support::driver::{Driver, attached};
use crate::support::service::Service;
use crate::support::spark::{Mode, Spark, on_every_spark};
use crate::support::{assert_contains, wait_until};

on_every_spark!(an_executor_is_preempted_in_the_middle_of_a_shuffle_read_with_no_task_failed);

const NOTEBOOKS: &str = "[cluster]\nmax = { executors = 4 }\n[[tenants]]\nname = \"batch\"\n\
                         [[tenants]]\nname = \"notebooks\"\nguaranteed = { executors = 2 }";

fn count(service: &Service, name: &str, of: &str, state: &str) -> u64 {
    let status = service.status();
    let application = status["applications"].as_array().unwrap().iter().find(|app| app["name"] == name);
    application.map_or(0, |app| app[of][state].as_u64().unwrap())
}

fn a_notebook_gets_its_guarantee_from_a_batch_and_gives_it_back(mode: Mode) {
    let Some(spark) = Spark::find(4, mode) else { return };
    let cluster = spark.cluster(NOTEBOOKS);
    let mut batch =
        cluster.submit("batch", "spark.apportion.tenant=batch spark.task.maxFailures=1", "slow_until_told");
    let mut notebook = cluster.submit(
        "notebook",
        "spark.apportion.tenant=notebooks executorIdleTimeout=2s",
        "sleep_when_told",
    );
    let wait_within_the_cap = |what, holds: &mut dyn FnMut() -> bool| {
        wait_until(what, || {
            assert!(cluster.service.executor_processes().len() <= 4);
            holds()
        });
    };
    notebook.reported("ready");
    wait_within_the_cap("the batch holds all four", &mut || {
        count(&cluster.service, "batch", "tasks", "running") == 4
    });

    notebook.tell("seconds 4 1");
    wait_within_the_cap("the notebook's job ends", &mut || notebook.log().contains("REPORT seconds"));
    assert!(
        count(&cluster.service, "batch", "tasks", "pending") > 0,
        "the notebook did not wait for the batch"
    );
    wait_within_the_cap("the batch has all four again", &mut || {
        count(&cluster.service, "batch", "executors", "running") == 4
    });
    for job in [&mut batch, &mut notebook] {
        job.tell("stop");
        job.succeed().assert_no_failed_task();
    }
}

#[test]
fn a_notebook_gets_its_guarantee_in_managed_mode() {
    a_notebook_gets_its_guarantee_from_a_batch_and_gives_it_back(Mode::Managed);
}

#[test]
fn a_notebook_gets_its_guarantee_in_attached_mode() {
    a_notebook_gets_its_guarantee_from_a_batch_and_gives_it_back(Mode::Attached);
}

fn an_executor_is_preempted_in_the_middle_of_a_shuffle_read_with_no_task_failed(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let mut job = cluster.submit("batch", "initialExecutors=2", "slow_reduce 2");
    wait_until("both executors have cached where the shuffle is", || {
        job.log().matches("Finished task").count() >= 2 + 4
    });

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut rival = runtime.block_on(Driver::connect(&cluster.service, attached("rival", "", 1)));
    runtime.block_on(rival.granted(1));
    job.tell("hurry");
    let log = job.succeed();
    assert_contains(&job.log(), "have moved");
    assert_eq!((job.reported("total"), log.recomputed_map_tasks()), (2000.into(), 0));
    log.assert_no_failed_task();
}

#[test]
fn a_lowered_cap_kills_a_task_after_the_grace_period_without_counting_it_as_failed() {
    let Some(spark) = Spark::find(3, Mode::Attached) else { return };
    let config = |max| format!("[cluster]\nmax = {{ executors = {max} }}\ngrace_period = \"2s\"");
    let cluster = spark.cluster(&config(2));
    let mut job = cluster.submit("job", "initialExecutors=2 spark.task.maxFailures=1", "busy");
    wait_until("both executors work", || count(&cluster.service, "job", "tasks", "running") == 2);

    cluster.service.write_config(&config(1));
    cluster.service.signal(rustix::process::Signal::HUP);
    wait_until("one is gone", || cluster.service.charged_executors() == 1);
    job.tell("go on");
    assert_eq!(job.succeed().failed_tasks().len(), 1);
    assert_eq!(job.reported("tasks_finished"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_whose_shuffle_cannot_move_works_on_while_a_guarantee_waits() {
    for version in [3, 4] {
        let Some(spark) = Spark::find(version, Mode::Managed) else { return };
        let tenants = "[[tenants]]\nname = \"default\"\ngrace_period = \"1s\"\n[[tenants]]\nname = \"owner\"\nguaranteed = { executors = 1 }";
        let cluster = spark.cluster(&format!("[cluster]\nmax = {{ executors = 1 }}\n{tenants}"));
        let mut job = cluster.submit("batch", "initialExecutors=1", "slow_reduce 1");
        wait_until("it reads its shuffle", || job.log().matches("Finished task").count() >= 2);

        let owner = Driver::connect(&cluster.service, attached("owner", "owner", 1)).await;
        wait_until("it is to leave", || count(&cluster.service, "batch", "executors", "leaving") == 1);
        let finished = job.log().matches("Finished task").count();
        wait_until("it works on meanwhile", || job.log().matches("Finished task").count() >= finished + 2);
        job.tell("hurry");
        owner.send(Up::Goodbye(Default::default())).await;
        let log = job.succeed();
        assert_eq!((job.reported("total"), log.events("ExecutorAdded").count()), (1000.into(), 1));
        assert!(!job.log().contains("Cannot carry out"), "{}", job.log());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn submit_waits_in_a_visible_queue_before_it_starts_a_driver() {
    let Some(spark) = Spark::find(3, Mode::Managed) else { return };
    let cluster = spark.cluster("[cluster]\nmax = { executors = 1 }");
    let mut holder = Driver::connect(&cluster.service, attached("holder", "", 1)).await;
    holder.granted(1).await;

    let mut impatient =
        cluster.submit("impatient", "minExecutors=1 spark.apportion.queueTimeout=1s", "squares 1");
    assert_eq!(impatient.wait().code(), Some(1));
    assert_contains(&impatient.log(), "not admitted in time");

    let mut doomed =
        cluster.spawn("doomed", cluster.submit_command("doomed", "minExecutors=1").arg("no-such-file.py"));
    wait_until("it is queued", || doomed.log().contains("waiting in the queue"));
    let mut job = cluster.submit("job", "minExecutors=1", "squares 2");
    wait_until("it says why it waits", || {
        job.log().contains("waiting in the queue: the cluster's max of 1 executor is reached")
    });
    assert_eq!(cluster.service.status()["applications"][2]["state"], "queued");
    assert!(!job.log().contains("SparkContext"));

    holder.send(Up::Goodbye(Default::default())).await;
    assert!(!doomed.wait().success());
    job.succeed();
    assert_eq!(job.reported("sum"), 1);
}
