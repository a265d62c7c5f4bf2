//! Class-data sharing and warm pools, on real Spark.

use std::fs;

use crate::support::service::Service;
use crate::support::spark::{Cluster, Mode, QUICK_JVM, Spark, on_every_spark};
use crate::support::{assert_contains, processes_in, wait_for, wait_until};

const SECRET: &str = "spark.authenticate=true spark.authenticate.secret=not-for-command-lines";

fn warm_executors(service: &Service) -> u64 {
    service.status()["warm_executors"].as_u64().unwrap()
}

fn cluster_with_a_pool(spark: &Spark) -> Cluster {
    let options: Vec<_> = QUICK_JVM.split(' ').collect();
    spark.cluster_that_knows_spark(&format!(
        "[cluster]\nmax = {{ executors = 2 }}\n[[cluster.warm]]\ncount = 2\nmemory = \"512m\"\njava_options = {options:?}"
    ))
}

fn warm_executors_serve_a_matching_application_and_give_way_to_another(spark: Spark) {
    let cluster = cluster_with_a_pool(&Spark { mode: Mode::Managed, ..spark });
    let service = &cluster.service;
    let archived = |pid: &i32| {
        fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("executor.jsa"))
    };
    cluster.wait_for_class_data();
    wait_until("the pool is full", || warm_executors(service) == 2);
    let warm = wait_for("both wait", || {
        Some(processes_in(service.home(), "Prestart wait")).filter(|pids| pids.len() == 2)
    });

    let mut job = cluster.submit("matching", &format!("{SECRET} initialExecutors=2"), "parents_of_workers 2");
    assert_eq!(job.reported("parents"), serde_json::json!(warm));
    job.succeed().assert_no_failed_task();

    wait_until("the pool is full again", || warm_executors(service) == 2);
    let mut job = cluster.submit("other", "spark.executor.extraJavaOptions=-Dcolour=red", "busy");
    job.reported("busy");
    wait_until("its executors have mapped the archive", || {
        let cold = service.executor_processes();
        !cold.is_empty() && cold.iter().all(archived)
    });
    assert_contains(&service.log(), "the JVM options");
    job.tell("go");
    job.succeed().assert_no_failed_task();
}

on_every_spark!(warm_executors_serve_a_matching_application_and_give_way_to_another);
