//! `apportion config import`.

use std::fs;

use tempfile::TempDir;

use crate::support::{apportion, assert_contains, failure, in_repository, run};

/// The configuration, and the rows that `config check` shows for it. It is the same however the file was saved.
fn import(name: &str, options: &[&str]) -> (String, Vec<String>) {
    let (home, clean) =
        (TempDir::new().unwrap(), fs::read_to_string(in_repository("tests/queues").join(name)).unwrap());
    let from = |bytes: &[u8]| {
        fs::write(home.path().join(name), bytes).unwrap();
        run(apportion(home.path()).args(["config", "import", name]).args(options))
    };
    let (config, from_windows) = (from(clean.as_bytes()), format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    assert_eq!(from(from_windows.as_bytes()), config);
    assert_eq!(from(&from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), config);

    fs::write(home.path().join("new.toml"), &config).unwrap();
    let table = run(apportion(home.path()).args(["config", "check", "new.toml"]));
    (config, table.lines().skip(3).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect())
}

#[test]
fn yunikorns_queues_become_tenants() {
    let (config, rows) = import("yunikorn.yaml", &[]);
    assert_eq!(rows.len(), 4, "{rows:?}");
    assert_contains(
        &config,
        "guaranteed = { cores = 40, memory = \"160g\" }\nmax = { cores = 100, memory = \"381469m\" }",
    );
    assert_contains(&config, "max_applications = 20\norder = \"fifo\"");
    assert_contains(&config, "name = \"lab/notebooks\"\nuser_max = { cores = 8 }");
    assert_contains(&config, "# Not carried over: submitacl of root.lab");
    assert_contains(&config, "# Not carried over: placementrules of the partition");
}

#[test]
fn yarns_percentages_become_amounts_of_the_total() {
    let (config, rows) = import("capacity-scheduler.xml", &["--total", "cores=400,memory=1600g"]);
    assert_eq!(rows.len(), 4, "{rows:?}");
    assert_contains(
        &config,
        "guaranteed = { cores = 100, memory = \"400g\" }\nmax = { cores = 200, memory = \"800g\" }",
    );
    assert_contains(&config, "name = \"lab/notebooks\"\nguaranteed = { cores = 40, memory = \"160g\" }");
    assert_contains(&config, "user = \"airflow\"\ntenant = \"etl\"");
    assert_contains(&config, "# Not carried over: the queue mapping g:analysts:notebooks");
    assert_contains(&config, "# Not carried over: yarn.scheduler.capacity.root.lab.acl_submit_applications");

    let (without_total, _) = import("capacity-scheduler.xml", &[]);
    assert_contains(&without_total, "75% of what? Give --total");
    assert_contains(
        &without_total,
        "# Not carried over: yarn.scheduler.capacity.root.lab.maximum-capacity = 50",
    );
}

#[test]
fn a_file_of_another_kind_is_named() {
    let home = TempDir::new().unwrap();
    for (text, cause) in
        [("<configuration/>", "no yarn.scheduler.capacity.root.queues"), ("kind: Pod", "no partitions")]
    {
        fs::write(home.path().join("queues"), text).unwrap();
        assert_contains(
            &failure(&apportion(home.path()).args(["config", "import", "queues"]).output().unwrap()),
            cause,
        );
    }
}
