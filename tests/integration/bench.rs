//! `apportion bench` runs, and leaves nothing behind. Its figures are not judged here.

use serde_json::json;

use crate::support::service::Service;
use crate::support::{assert_contains, failure, wait_until};

#[test]
fn it_loads_a_coordinator_of_its_own_unless_it_is_given_a_tenant() {
    let service = Service::start("[cluster]\nmax = { executors = 100 }");
    let rate = |options| {
        let figures = service.json(&format!("bench --only launches --scale 0.01{options}"));
        figures["launches_per_second"].as_f64().unwrap()
    };
    let admitted = || service.log().matches("application admitted").count();
    assert!(rate("") > 0.0);
    assert_eq!(admitted(), 0);

    assert!(rate(" --tenant default") > 0.0);
    assert_eq!(admitted(), 10);
    wait_until("its applications are over", || service.status()["applications"] == json!([]));
    assert!(service.executor_processes().is_empty());
    assert_contains(&failure(&service.command(["bench", "--tenant", "nobody"]).output().unwrap()), "nobody");
}
