//! Traces, metrics and logs, and the protocol, as other people's tools see them.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use apportion_proto::Hello;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rustix::process::Signal;
use serde_json::Value;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::support::driver::{Driver, attached, dynamic, fake_command, hello};
use crate::support::service::Service;
use crate::support::{assert_contains, in_repository, program, provided, run, wait_for, wait_until};

const ONE: &str = "[cluster]\nmax = { executors = 1 }";

#[derive(Clone, Default)]
struct Collector {
    spans: Arc<Mutex<Vec<Span>>>,
    metrics: Arc<Mutex<BTreeSet<String>>>,
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes =
            request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        let scopes =
            request.into_inner().resource_metrics.into_iter().flat_map(|resource| resource.scope_metrics);
        self.metrics.lock().unwrap().extend(scopes.flat_map(|scope| scope.metrics).map(|metric| metric.name));
        Ok(Response::new(Default::default()))
    }
}

impl Collector {
    /// It takes gRPC, and traces over HTTP too.
    fn start() -> (Self, String) {
        let (collector, incoming) = (Self::default(), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
        let (endpoint, over_http) = (format!("http://{}", incoming.local_addr().unwrap()), collector.clone());
        let post = async move |body: axum::body::Bytes| {
            drop(TraceService::export(&over_http, Request::new(Message::decode(body).unwrap())).await)
        };
        let mut server = tonic::transport::Server::builder().accept_http1(true);
        let routes =
            server.add_routes(axum::Router::new().route("/v1/traces", axum::routing::post(post)).into());
        tokio::spawn(
            routes
                .add_service(TraceServiceServer::new(collector.clone()))
                .add_service(MetricsServiceServer::new(collector.clone()))
                .serve_with_incoming(incoming),
        );
        (collector, endpoint)
    }

    /// The names of the root's children, in the order of their starts.
    fn steps_of(&self, name: &str) -> Vec<String> {
        let root =
            wait_for(name, || self.spans.lock().unwrap().iter().find(|span| span.name == name).cloned());
        assert_contains(&format!("{:?}", root.attributes), "app-job");
        let mut children = self.spans.lock().unwrap().clone();
        children.retain(|span| span.trace_id == root.trace_id && span.parent_span_id == root.span_id);
        children.sort_by_key(|span| span.start_time_unix_nano);
        assert!(children.iter().all(|span| root.start_time_unix_nano <= span.start_time_unix_nano
            && span.end_time_unix_nano <= root.end_time_unix_nano));
        children.into_iter().map(|span| span.name).collect()
    }
}

/// One executor comes for one task, and goes.
async fn scale_up_and_down(service: &Service, name: &str) {
    let mut driver = Driver::connect(
        service,
        Hello { name: name.to_owned(), ..dynamic("job", "spark.dynamicAllocation.executorIdleTimeout=0") },
    )
    .await;
    driver.work(0, 0, 1).await;
    driver.granted(1).await;
    wait_until("its launch is known", || {
        service.get("/metrics", Some(&service.token())).contains("launch_duration_seconds_count 1")
    });
    driver.work(1, 0, 1).await;
    wait_until("it has registered", || service.status()["applications"][0]["executors"]["running"] == 1);
    driver.send_event(apportion_proto::event::Kind::StageCompleted(Default::default())).await;
    let release = driver.next_release().await;
    driver.accept(release).await;
    wait_until("it has gone", || service.charged_executors() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_receives_a_trace_of_each_scale_up_and_release_and_the_metrics() {
    for protocol in ["grpc", "http/protobuf"] {
        let (collector, endpoint) = Collector::start();
        let service = Service::start_with(
            ONE,
            &[
                ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint),
                ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol),
                ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "grpc"),
                ("OTEL_BSP_SCHEDULE_DELAY", "50"),
                ("OTEL_METRIC_EXPORT_INTERVAL", "100"),
            ],
        );
        scale_up_and_down(&service, "job").await;

        assert_eq!(collector.steps_of("scale up"), ["backlog", "grant", "launch", "register"]);
        assert_eq!(collector.steps_of("release"), ["stop"]);
        wait_until("the metrics come", || {
            ["apportion.used", "apportion.executors.released"]
                .iter()
                .all(|name| collector.metrics.lock().unwrap().contains(*name))
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_never_answers_holds_up_neither_decisions_nor_the_end_and_logs_can_be_json() {
    let dead = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", dead.local_addr().unwrap());
    let hour = ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let environment = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
        hour,
        ("OTEL_BSP_SCHEDULE_DELAY", "1"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "1"),
        ("APPORTION_JSON_LOGS", "true"),
    ];
    let mut service = Service::start_with(ONE, &environment);
    scale_up_and_down(&service, "job").await;
    assert!(service.stop(Signal::TERM).success());

    let lines: Vec<Value> = service.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["message"] == "application admitted" && line["tenant"] == "default")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn promtool_accepts_the_metrics_and_the_rules_and_they_name_only_metrics_that_exist() {
    let Some(promtool) = provided("APPORTION_TEST_PROMTOOL") else { return };
    let service = Service::start(
        "[cluster]\nmax = { executors = 1 }\n[[tenants]]\nname = \"default\"\nguaranteed = { executors = 1 }",
    );
    scale_up_and_down(&service, "<script>alert(1)</script>\"} 1\n").await;
    let crashing = Hello { executor_command: Some(fake_command(Some("exit 1"))), ..hello("crashing", 1) };
    Driver::connect(&service, crashing).await.lost().await;
    Driver::connect(&service, attached("waiting", "", 2)).await.waits_because("").await;

    let response = service.get("/metrics", Some(&service.token()));
    let page = response.split_once("\r\n\r\n").unwrap().1;
    assert_contains(page, "apportion_executors_released_total{cause=\"idle\"} 1\n");
    assert!(!page.contains("script"));
    std::fs::write(service.path("metrics"), page).unwrap();
    run(Command::new(&promtool)
        .args(["check", "metrics"])
        .stdin(std::fs::File::open(service.path("metrics")).unwrap()));
    run(Command::new(&promtool).args(["test", "rules"]).arg(in_repository("tests/alerts.yml")));

    let read = |file| std::fs::read_to_string(in_repository(file)).unwrap();
    let (rules, grafana) = (read("deploy/prometheus/alerts.yml"), read("deploy/grafana/apportion.json"));
    let words = [&rules, &grafana]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words
        .filter(|word| word.starts_with("apportion_"))
        .for_each(|name| assert_contains(page, &format!("\n{name}")));
    let panels = serde_json::from_str::<Value>(&grafana).unwrap()["panels"].take();
    let targets = panels.as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> =
        targets.map(|target| serde_json::json!({ "record": "a", "expr": target["expr"] })).collect();
    std::fs::write(
        service.path("queries.yml"),
        serde_json::json!({ "groups": [{ "name": "a", "rules": queries }] }).to_string(),
    )
    .unwrap();
    run(Command::new(&promtool).args(["check", "rules"]).arg(service.path("queries.yml")));
}

#[test]
fn grpcurl_works_by_reflection_and_buf_accepts_the_protocol() {
    let (Some(grpcurl), Some(buf)) = (program("grpcurl"), program("buf")) else { return };
    let service = Service::start(ONE);
    let header = format!("authorization: Bearer {}", service.token());
    let status = run(Command::new(grpcurl).args([
        "-plaintext",
        "-H",
        &header,
        &service.address(),
        "apportion.v1.AdminService/GetStatus",
    ]));
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["cluster"]["max"]["executors"], "1");

    for check in ["lint", "breaking --against ../tests/released-protocol.binpb"] {
        run(Command::new(&buf).args(check.split(' ')).current_dir(in_repository("proto")));
    }
}
