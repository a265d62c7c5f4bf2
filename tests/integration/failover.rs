//! A real Spark job goes on through the loss of its coordinator, its database and its network.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use apportion_proto::Hello;
use rustix::process::Signal;

use crate::support::database::Database;
use crate::support::driver::{Driver, attached, is_granted_within};
use crate::support::relay::Relay;
use crate::support::service::Service;
use crate::support::spark::{Application, Cluster, Mode, Spark};
use crate::support::{assert_contains, executors_in, is_in_private_namespaces, run, wait_until};

/// The job holds two executors. The third shows whether anything is granted.
const THREE: &str = "[cluster]\nmax = { executors = 3 }\n";

/// It shuffles, and checks the answer, again and again.
struct SteadyJob<'a> {
    application: Application,
    executors: Vec<i32>,
    home: &'a Path,
}

impl<'a> SteadyJob<'a> {
    fn start(cluster: &Cluster, home: &'a Path, addresses: &str) -> Self {
        let settings = format!(
            "minExecutors=2 maxExecutors=2 spark.task.maxFailures=1 spark.apportion.address={addresses}"
        );
        let mut application = cluster.submit("job", &settings, "shuffle_until_told 2");
        application.reported("round");
        Self { application, executors: cluster.service.executor_processes(), home }
    }

    fn goes_on(&mut self) {
        let rounds = |job: &Application| job.log().matches("REPORT round").count();
        let before = rounds(&self.application);
        wait_until("the job has done another round", || {
            assert_eq!(
                executors_in(self.home),
                self.executors,
                "no executor is restarted, and none is added"
            );
            assert!(!self.application.process.has_ended(), "{}", self.application.log());
            rounds(&self.application) > before + 1
        });
    }

    fn is_served_by(&mut self, leader: &Service) {
        leader.wait_until_it_leads();
        wait_until("its driver is back", || leader.status()["applications"][0]["executors"]["running"] == 2);
        wait_until("only its executors are charged", || leader.charged_executors() == 2);
        self.goes_on();
    }

    fn finish(mut self, leader: &Service) {
        self.application.tell("stop");
        let log = self.application.succeed();
        log.assert_no_failed_task();
        assert_eq!(log.events("ExecutorAdded").count(), 2);
        wait_until("nothing is left", || {
            executors_in(self.home).is_empty() && leader.status()["applications"] == serde_json::json!([])
        });
    }
}

fn grants_resume(addresses: &str, service: &Service) {
    assert!(is_granted_within(Duration::from_secs(120), addresses, &service.token()));
}

fn is_unready(service: &Service) -> bool {
    let answer = service.get("/readyz", None);
    answer.contains("503") && answer.contains("it cannot use its database")
}

#[test]
fn on_sqlite_a_job_outlives_a_kill_a_long_outage_a_cut_link_and_a_full_disk() {
    let Some(spark) = Spark::find(3, Mode::Managed).filter(|_| is_in_private_namespaces()) else { return };
    let disk = tempfile::TempDir::new().unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "small"]).arg(disk.path()));
    let server = format!("database = \"sqlite://{}/a.db\"\nkeep_alive = \"2s\"\n", disk.path().display());
    let mut cluster = spark.cluster(&format!("{server}{THREE}"));
    let (home, address) = (cluster.service.home().to_owned(), cluster.service.address());
    let relay = Relay::to(address.clone());
    let mut job = SteadyJob::start(&cluster, &home, &relay.address);

    cluster.service.stop(Signal::KILL);
    job.goes_on();
    cluster.service.start_again();
    job.is_served_by(&cluster.service);

    relay.is_cut.send_replace(true);
    wait_until("the keep-alive finds the dead link", || {
        cluster.service.status()["applications"][0]["state"] == "absent"
    });
    job.goes_on();
    assert_eq!(cluster.service.charged_executors(), 2);
    relay.is_cut.send_replace(false);
    job.is_served_by(&cluster.service);

    let filler = disk.path().join("filler");
    fs::write(&filler, vec![0; 8 << 20]).unwrap_err();
    assert!(!is_granted_within(Duration::from_secs(4), &address, &cluster.service.token()));
    wait_until("it says that it is not ready", || is_unready(&cluster.service));
    job.goes_on();
    fs::remove_file(filler).unwrap();
    grants_resume(&address, &cluster.service);
    job.is_served_by(&cluster.service);

    cluster.service.stop(Signal::KILL);
    let outage = std::time::Instant::now();
    while outage.elapsed() < Duration::from_secs(16) {
        job.goes_on();
    }
    cluster.service.config += "orphan_timeout = \"15s\"";
    cluster.service.start_again();
    job.is_served_by(&cluster.service);
    job.finish(&cluster.service);
    run(Command::new("umount").arg("--lazy").arg(disk.path()));
}

#[test]
fn on_postgresql_a_job_outlives_a_killed_leader_a_frozen_leader_and_a_database_crash() {
    let (Some(spark), Some(database)) = (Spark::find(4, Mode::Managed), Database::postgres()) else { return };
    let mut cluster = spark.cluster(&format!("{}{THREE}", database.setting()));
    let (second, home) = (cluster.service.standby(), cluster.service.home().to_owned());
    assert!(second.get("/readyz", None).ends_with("standby\n"));
    let addresses = format!("{},{}", cluster.service.address(), second.address());
    let mut job = SteadyJob::start(&cluster, &home, &addresses);
    let first = &mut cluster.service;

    first.stop(Signal::KILL);
    grants_resume(&addresses, &second);
    job.is_served_by(&second);

    first.rejoin();
    second.signal(Signal::STOP);
    grants_resume(&addresses, first);
    job.is_served_by(first);
    second.signal(Signal::CONT);
    wait_until("the deposed leader stands by", || second.get("/readyz", None).ends_with("standby\n"));
    job.is_served_by(first);

    database.stop_server();
    wait_until("both say that they are not ready", || is_unready(first) && is_unready(&second));
    assert!(!is_granted_within(Duration::from_secs(2), &addresses, &first.token()));
    job.goes_on();
    database.start_server();
    grants_resume(&addresses, first);
    let leader = if first.leads() { &*first } else { &second };
    job.is_served_by(leader);
    job.finish(leader);
}

#[tokio::test]
async fn a_second_stream_replaces_the_first_only_with_its_resume_token() {
    let service = Service::start(THREE);
    let mut first = Driver::connect(&service, attached("a", "", 1)).await;
    first.granted(1).await;

    let impostor =
        Hello { resume_token: "another driver's token".to_owned(), returning: true, ..attached("a", "", 1) };
    assert_contains(&Driver::connect(&service, impostor).await.refusal().await, "cannot return");
    let mut retry =
        Driver::connect(&service, Hello { attempt_id: "2".to_owned(), ..attached("a", "", 1) }).await;
    retry.granted(1).await;
    assert_eq!(service.charged_executors(), 2, "a new attempt is a new application");

    let _second = Driver::connect(&service, Hello { returning: true, ..attached("a", "", 1) }).await;
    assert_contains(first.end().await.unwrap_err().message(), "replaced");
    assert_eq!(service.charged_executors(), 2);
}
