//! Each adapter's table in `[cluster]`, and the template files that they name.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bollard::models::ContainerCreateBody;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::file::Cluster;
use super::values::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdapterKind {
    #[default]
    Process,
    Docker,
    Kubernetes,
    External,
    /// Pretends to launch, for load tests.
    Noop,
    /// Attached drivers only.
    None,
}

/// The chosen adapter, with its settings.
#[derive(Clone, PartialEq)]
pub enum AdapterSettings {
    Process(Process),
    Docker(Box<Docker>),
    Kubernetes(Box<Kubernetes>),
    External(External),
    Noop,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    /// By default, each driver's own.
    pub spark_home: Option<PathBuf>,
    pub java_home: Option<PathBuf>,
    /// The name by which drivers and executors reach this machine.
    pub hostname: Option<String>,
    /// Where executors keep their logs and files. By default, `executors` in `APPORTION_HOME`.
    pub work_dir: Option<PathBuf>,
    pub trust_drivers: bool,
    /// On unless it is turned off.
    pub class_data: Option<bool>,
    /// How long the logs of an application's executors are kept after it ends.
    pub log_retention: Option<Span>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Docker {
    pub host: Option<String>,
    pub image: Option<String>,
    pub network: Option<String>,
    pub template: TemplateFile<ContainerCreateBody>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub kubeconfig: Option<PathBuf>,
    pub image: Option<String>,
    pub template: TemplateFile<Pod>,
    /// For tenants that name none.
    pub namespace: Option<String>,
    pub limit_cpu: bool,
    /// What Kubernetes calls each of Spark's named resources.
    pub resources: BTreeMap<String, String>,
}

impl Default for Kubernetes {
    fn default() -> Self {
        let resources = [("gpu".to_owned(), "nvidia.com/gpu".to_owned())].into();
        Self {
            kubeconfig: None,
            image: None,
            template: TemplateFile::default(),
            namespace: None,
            limit_cpu: true,
            resources,
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct External {
    pub address: String,
    pub token_file: PathBuf,
    /// Who signed the adapter's certificate. It turns TLS on.
    pub ca: Option<PathBuf>,
    #[serde(default)]
    pub allow_plaintext: bool,
}

/// The contents of a YAML or JSON file, given by its path.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "PathBuf", bound = "T: DeserializeOwned")]
pub struct TemplateFile<T>(pub T);

impl<T: DeserializeOwned> TryFrom<PathBuf> for TemplateFile<T> {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let read = || {
            let tree: serde_json::Value = serde_saphyr::from_str(&std::fs::read_to_string(&path)?)?;
            // A misspelt field would otherwise be dropped in silence, and it might be the one that confines a container.
            let mut unknown = Vec::new();
            let template =
                serde_ignored::deserialize(tree, |field| unknown.push(field.to_string().replace(".?", "")))?;
            ensure!(unknown.is_empty(), "it has no field {}", unknown.join(", "));
            Ok(Self(template))
        };
        read().map_err(|error: anyhow::Error| {
            format!("the template {} cannot be used: {error}", path.display())
        })
    }
}

impl AdapterSettings {
    pub(super) fn take_from(cluster: &mut Cluster) -> Result<Self> {
        let chosen = match cluster.adapter.0 {
            AdapterKind::Process => Self::Process(cluster.process.take().unwrap_or_default()),
            AdapterKind::Docker => Self::Docker(Box::new(cluster.docker.take().unwrap_or_default())),
            AdapterKind::Kubernetes => {
                Self::Kubernetes(Box::new(cluster.kubernetes.take().unwrap_or_default()))
            }
            AdapterKind::External => {
                Self::External(cluster.external.take().context("[cluster.external] is missing")?)
            }
            AdapterKind::Noop => Self::Noop,
            AdapterKind::None => Self::None,
        };
        let others = [
            ("process", cluster.process.is_some()),
            ("docker", cluster.docker.is_some()),
            ("kubernetes", cluster.kubernetes.is_some()),
            ("external", cluster.external.is_some()),
        ];
        if let Some((name, _)) = others.into_iter().find(|&(_, is_set)| is_set) {
            bail!("[cluster.{name}] would have no effect: set cluster.adapter = \"{name}\", or remove it");
        }
        chosen.check()?;
        Ok(chosen)
    }

    fn check(&self) -> Result<()> {
        match self {
            Self::Docker(docker) => {
                ensure!(
                    docker.image.is_some() || docker.template.0.image.is_some(),
                    "cluster.docker.image is not set"
                );
            }
            Self::Kubernetes(kubernetes) => {
                let in_template = kubernetes
                    .template
                    .0
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.containers.first()?.image.as_ref());
                ensure!(
                    kubernetes.image.is_some() || in_template.is_some(),
                    "cluster.kubernetes.image is not set"
                );
            }
            Self::External(External { address, ca, allow_plaintext, .. }) => {
                let is_local = address.starts_with("localhost:")
                    || address.parse().is_ok_and(|found: SocketAddr| found.ip().is_loopback());
                ensure!(
                    is_local || ca.is_some() || *allow_plaintext,
                    "cluster.external.address ({address}) is another machine's, and applications' secrets would cross the \
                     network in the clear. Set cluster.external.ca, or cluster.external.allow_plaintext = true"
                );
            }
            Self::Process(_) | Self::Noop | Self::None => {}
        }
        Ok(())
    }

    pub fn default_image(&self) -> Option<&String> {
        match self {
            Self::Docker(docker) => docker.image.as_ref(),
            Self::Kubernetes(kubernetes) => kubernetes.image.as_ref(),
            Self::Process(_) | Self::External(_) | Self::Noop | Self::None => None,
        }
    }

    /// How many launches, and how many stops, the cluster manager is given at once.
    pub fn default_concurrency(&self) -> usize {
        match self {
            Self::Docker(_) | Self::Kubernetes(_) => 16,
            Self::Process(_) | Self::External(_) | Self::Noop | Self::None => 128,
        }
    }
}
