//! Where and as whom each tenant's executors run, and from which images.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use apportion_engine::path_up;

use super::adapters::AdapterSettings;
use super::values::Account;

/// What the operator's configuration says of an application. None of it is taken on the driver's word.
#[derive(Clone, Default)]
pub struct TenantRuntime {
    pub tenant: String,
    pub run_as: Option<Account>,
    /// Set if the application has picked one from its tenant's list.
    pub image: Option<String>,
    pub namespace: Option<String>,
    pub service_account: Option<String>,
}

/// One tenant's own settings. What it leaves out, it inherits.
#[derive(Default)]
pub struct Rules {
    pub run_as: Option<Account>,
    pub images: Option<Vec<String>>,
    pub namespace: Option<String>,
    pub service_account: Option<String>,
}

pub struct TenantRuntimes(BTreeMap<String, Rules>);

impl TenantRuntimes {
    pub(super) fn new(mut tenants: BTreeMap<String, Rules>, adapter: &AdapterSettings) -> Result<Self> {
        for (tenant, rules) in &tenants {
            rules.check(tenant, adapter)?;
        }
        if let AdapterSettings::Kubernetes(kubernetes) = adapter {
            tenants
                .insert(String::new(), Rules { namespace: kubernetes.namespace.clone(), ..Rules::default() });
        }
        Ok(Self(tenants))
    }

    pub fn inherited<T: Clone>(&self, tenant: &str, setting: impl Fn(&Rules) -> &Option<T>) -> Option<T> {
        path_up(tenant).find_map(|name| setting(self.0.get(name)?).clone())
    }

    /// With the operator's own image.
    pub fn of(&self, tenant: &str) -> TenantRuntime {
        TenantRuntime {
            tenant: tenant.to_owned(),
            run_as: self.inherited(tenant, |rules| &rules.run_as),
            image: None,
            namespace: self.inherited(tenant, |rules| &rules.namespace),
            service_account: self.inherited(tenant, |rules| &rules.service_account),
        }
    }

    pub fn namespaces(&self) -> BTreeSet<Option<String>> {
        let tenants = self.0.keys().filter(|tenant| !tenant.is_empty());
        tenants.map(|tenant| self.inherited(tenant, |rules| &rules.namespace)).collect()
    }

    pub fn allows_image(&self, tenant: &str, image: &str) -> bool {
        let matches = |allowed: &String| super::rules::matches(allowed, image);
        is_image(image)
            && self.inherited(tenant, |rules| &rules.images).is_some_and(|images| images.iter().any(matches))
    }
}

fn is_image(name: &str) -> bool {
    !name.is_empty()
        && !name.contains("..")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@".contains(c))
}

impl Rules {
    fn check(&self, tenant: &str, adapter: &AdapterSettings) -> Result<()> {
        let process = if let AdapterSettings::Process(process) = adapter { Some(process) } else { None };
        let on_kubernetes = matches!(adapter, AdapterSettings::Kubernetes(_));
        let uses = [
            ("run_as", self.run_as.is_some(), process.is_some()),
            ("images", self.images.is_some(), process.is_none() && *adapter != AdapterSettings::None),
            ("namespace", self.namespace.is_some(), on_kubernetes),
            ("service_account", self.service_account.is_some(), on_kubernetes),
        ];
        for (key, is_set, is_used) in uses {
            ensure!(is_used || !is_set, "tenant {tenant} has {key}, which this cluster.adapter does not use");
        }
        ensure!(
            self.run_as.is_none() || process.is_some_and(|process| process.work_dir.is_some()),
            "tenant {tenant} has run_as, and other users cannot enter APPORTION_HOME: set cluster.process.work_dir"
        );
        for allowed in self.images.iter().flatten() {
            // `registry.example*` would also match `registry.example.evil/`, and `registry:*` any port.
            let prefix = allowed
                .strip_suffix('*')
                .filter(|prefix| prefix.ends_with(['/', ':']) && prefix.contains('/'));
            ensure!(
                is_image(prefix.unwrap_or(allowed)),
                "tenant {tenant} has {allowed:?} in images: expected an image, or a prefix such as \"registry/team/*\" or \"team/spark:*\""
            );
        }
        for name in [&self.namespace, &self.service_account].into_iter().flatten() {
            let is_name = !name.is_empty()
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c));
            ensure!(is_name, "tenant {tenant} has {name:?}, which is not a name that Kubernetes allows");
        }
        Ok(())
    }
}
