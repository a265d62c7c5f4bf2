//! The dashboard, in a real browser.

use std::process::Command;

use apportion_proto::Hello;

use crate::support::driver::{Driver, attached};
use crate::support::service::Service;
use crate::support::{assert_contains, in_repository, provided, run};

const TENANTS: &str = "[cluster]\nmax = { executors = 4 }\n[[tenants]]\nname = \"lab/notebooks\"\nguaranteed = { executors = 1 }\n\
                       [[tenants]]\nname = \"etl\"\n";
const SLY: &str = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'\u{1b}[2J";

async fn two_applications(service: &Service) -> [Driver; 2] {
    let mut etl = Driver::connect(service, attached("nightly", "etl", 2)).await;
    etl.granted(2).await;
    etl.work(2, 2, 50).await;
    let sly =
        Hello { application_id: SLY.to_owned(), user: SLY.to_owned(), ..attached(SLY, "lab/notebooks", 3) };
    let mut notebook = Driver::connect(service, sly).await;
    notebook.granted(2).await;
    notebook.work(2, 1, 7).await;
    [etl, notebook]
}

/// tests/browser.py has the steps.
#[tokio::test(flavor = "multi_thread")]
async fn it_works_in_chromium() {
    let (Some(python), Some(chromium)) =
        (provided("APPORTION_TEST_PYTHON"), provided("APPORTION_TEST_CHROMIUM"))
    else {
        return;
    };
    let service = Service::start(TENANTS);
    let _drivers = two_applications(&service).await;

    let mut browser = Command::new(python);
    browser.arg(in_repository("tests/browser.py")).args([
        &chromium,
        &format!("http://{}", service.http_address()),
        SLY,
        env!("CARGO_BIN_EXE_apportion"),
    ]);
    run(browser
        .env("APPORTION_HOME", service.home())
        .env_remove("APPORTION_ADDRESS")
        .env_remove("APPORTION_TOKEN"));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_page_shows_another_tenant() {
    let service = Service::start(TENANTS);
    let (_drivers, lab) =
        (two_applications(&service).await, service.create_token("--role viewer --tenant lab --user u1"));
    let assert_nothing_of_etl = || {
        for path in ["/", "/?find=app", "/?resource=memory", "/applications/1", "/applications/2"] {
            let page = service.get(path, Some(&lab));
            assert!(!page.contains("etl") && !page.contains("nightly"), "{page}");
            assert_contains(&service.get(path, None), "401 Unauthorized");
        }
        assert!(!service.get("/?tenant=etl", Some(&lab)).contains("nightly"));
        assert_contains(&service.get("/applications/nightly", Some(&lab)), "404 Not Found");
        assert_contains(&service.get("/", Some(&service.token())), "nightly");
    };
    assert_nothing_of_etl();
    service.run("end app-nightly");
    assert_nothing_of_etl();
}
