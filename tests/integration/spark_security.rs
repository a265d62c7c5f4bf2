//! Managed executors get what YARN and Kubernetes would give them: tokens, a secret and a link to their log.

use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::support::service::Service;
use crate::support::spark::{Mode, Spark, on_one_spark};
use crate::support::{
    Running, assert_contains, free_port, in_repository, processes_in, program, run, wait_until,
};

on_one_spark!(a_managed_executor_has_a_token_a_secret_and_a_log: 4 Managed);

/// Starts a realm with one principal, whose key is in `etl.keytab`. Its configuration is `krb5.conf`.
fn start_kerberos(service: &Service) -> Option<Running> {
    let (programs, port, home) = (program("../sbin")?, free_port(), service.home().display());
    let config = format!(
        "[libdefaults]\ndefault_realm = TEST\nudp_preference_limit = 1\ndns_lookup_kdc = false\n\
         [realms]\nTEST = {{\nkdc = 127.0.0.1:{port}\nkdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
         database_name = {home}/principals\nkey_stash_file = {home}/stash\n}}\n\
         [logging]\nkdc = FILE:{home}/kdc.log\n"
    );
    fs::write(service.path("krb5.conf"), config).unwrap();
    let command = |name| {
        let mut command = Command::new(programs.join(name));
        command
            .envs(["KRB5_CONFIG", "KRB5_KDC_PROFILE"].map(|variable| (variable, service.path("krb5.conf"))));
        command.current_dir(service.home());
        command
    };
    run(command("kdb5_util").args(["create", "-s", "-P", "test"]));
    run(command("kadmin.local").args(["addprinc", "-randkey", "etl"]));
    run(command("kadmin.local").args(["ktadd", "-k", "etl.keytab", "etl"]));
    let server = Running(command("krb5kdc").arg("-n").stderr(Stdio::null()).spawn().unwrap());
    wait_until("Kerberos listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    Some(server)
}

fn a_managed_executor_has_a_token_a_secret_and_a_log(spark: Spark) {
    let cluster = Spark { mode: Mode::Managed, ..spark }.cluster("[cluster]\nmax = { executors = 1 }");
    let service = &cluster.service;
    let Some(_kerberos) = start_kerberos(service) else { return };
    let classes = cluster.compile(&[in_repository("tests/jobs/Tokens.java")], "classes");
    let providers = service.path("classes/META-INF/services");
    fs::create_dir_all(&providers).unwrap();
    fs::write(providers.join("org.apache.spark.security.HadoopDelegationTokenProvider"), "Tokens").unwrap();

    let home = service.home().display();
    let for_each_role = ["driver", "executor"].map(|role| {
        format!(
            "spark.{role}.extraClassPath={classes} spark.{role}.extraJavaOptions=-Djava.security.krb5.conf={home}/krb5.conf"
        )
    });
    let settings = format!(
        "spark.authenticate=true spark.hadoop.hadoop.security.authentication=kerberos spark.kerberos.principal=etl@TEST \
         spark.kerberos.keytab={home}/etl.keytab spark.local.dir={home} {}",
        for_each_role.join(" ")
    );
    let mut job = cluster.submit_real_work(&settings, "secured");
    assert_eq!(job.reported("owner"), "etl@TEST");
    let secret = job.reported("secret").as_str().unwrap().to_owned();
    assert_eq!((secret.len(), processes_in(service.home(), &secret)), (64, vec![]));
    job.tell("stop");

    let log = job.succeed();
    assert!(!log.events("EnvironmentUpdate").any(|update| update.to_string().contains(&secret)));
    assert_eq!(
        job.log()
            .matches("have no effect, since the coordinator starts the executors: spark.local.dir")
            .count(),
        1
    );
    let link =
        log.events("ExecutorAdded").next().unwrap()["Executor Info"]["Log Urls"]["log"].as_str().unwrap();
    let path = link.strip_prefix(&format!("http://{}", service.http_address())).unwrap();
    assert_contains(&service.get(path, Some(&service.token())), "Successfully registered with driver");
    for stranger in [None, Some(service.create_token("--tenant default --user somebody-else"))] {
        assert!(!service.get(path, stranger.as_deref()).contains("Successfully registered"));
    }
    assert_eq!(service.json("explain job")["ending"]["failed"], false);
}
