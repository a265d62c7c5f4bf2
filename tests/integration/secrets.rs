//! What a driver says reaches the database only if it is needed, and a terminal only escaped.

use apportion_proto::Hello;

use crate::support::assert_contains;
use crate::support::driver::{Driver, attached, dynamic};
use crate::support::service::Service;

const CONFIG: &str = "[cluster]\nadapter = \"none\"";

#[tokio::test]
async fn no_credential_in_a_setting_reaches_the_database() {
    let service = Service::start(CONFIG);
    let settings = "spark.storage.decommission.fallbackStorage.path=s3a://id:hunter2@bucket/ \
                    spark.master=k8s://https://me:hunter2@api-server:6443 \
                    spark.kubernetes.container.image=me:hunter2@registry/spark \
                    spark.executor.instances=1 spark.task.password=hunter2 spark.apportion.password=hunter2";
    let hello = Hello { conf: dynamic("", settings).conf, ..attached("careless", "", 1) };
    Driver::connect(&service, hello).await.granted(1).await;

    let files = std::fs::read_dir(service.home()).unwrap().map(|file| file.unwrap().path());
    let bytes: Vec<_> =
        files.filter(|path| path.is_file()).flat_map(|path| std::fs::read(path).unwrap()).collect();
    let stored = String::from_utf8_lossy(&bytes);
    assert!(stored.contains("api-server:6443") && !stored.contains("hunter2"));
}

#[tokio::test]
async fn a_name_cannot_reorder_what_the_commands_and_the_log_print() {
    const NAME: &str = "a\u{202e}b\u{200f}c\u{9b}d";
    let service = Service::start_with(CONFIG, &[("APPORTION_JSON_LOGS", "true")]);
    let mut driver =
        Driver::connect(&service, Hello { name: NAME.to_owned(), ..attached("odd", "", 1) }).await;
    driver.granted(1).await;

    assert_eq!(service.status()["applications"][0]["name"], NAME);
    let commands = ["status", "status --json", "explain app-odd", "explain app-odd --json"];
    for printed in commands.map(|command| service.run(command)).into_iter().chain([service.log()]) {
        assert_contains(&printed, "202e");
        assert!(!printed.contains(['\u{202e}', '\u{200f}', '\u{9b}']), "{printed:?}");
    }
}
