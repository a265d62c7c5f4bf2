//! The names and labels by which a coordinator knows its own containers among others.

use apportion_engine::{AppId, ContainerId, ExecutorId};

const CLUSTER: &str = "apportion.cluster";
const APPLICATION: &str = "apportion.application";
pub const TENANT: &str = "apportion.tenant";

#[derive(Clone)]
pub struct Names {
    cluster_id: String,
}

impl Names {
    pub fn new(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned() }
    }

    pub fn of_application(&self, app: AppId) -> String {
        format!("apportion-{}-{app}", self.cluster_id)
    }

    pub fn of(&self, container: ContainerId) -> String {
        format!("{}-{}", self.of_application(container.app), container.executor)
    }

    pub fn parse(&self, name: &str) -> Option<ContainerId> {
        let mut numbers = name.rsplit('-');
        let executor = ExecutorId(numbers.next()?.parse().ok()?);
        Some(ContainerId { app: AppId(numbers.next()?.parse().ok()?), executor })
            .filter(|&id| self.of(id) == name)
    }

    pub fn labels(&self, app: AppId) -> [(String, String); 2] {
        [(CLUSTER.to_owned(), self.cluster_id.clone()), (APPLICATION.to_owned(), app.to_string())]
    }

    /// `key=value` for each label that the cluster's containers, or one application's, all have.
    pub fn selectors(&self, app: Option<AppId>) -> Vec<String> {
        let cluster = format!("{CLUSTER}={}", self.cluster_id);
        [cluster].into_iter().chain(app.map(|app| format!("{APPLICATION}={app}"))).collect()
    }
}
