//! A real Kubernetes control plane on loopback, with the Helm chart installed in it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Running, free_port, in_repository, provided, run, wait_until};

/// Two tenants, each with a namespace of its own.
const VALUES: &str = r#"
image: apportion
databaseSecret: database
allowPlaintext: true
cluster:
  max: { executors: 40 }
  kubernetes: { image: spark }
tenants:
  - { name: a, namespace: team-a, service_account: executor, images: ["team/*"] }
  - { name: b, namespace: team-b }
"#;

pub struct ControlPlane {
    api_server: Option<Running>,
    daemons: Vec<Running>,
    programs: PathBuf,
    ports: [u16; 3],
    admin_token: String,
    folder: TempDir,
}

impl ControlPlane {
    pub fn start() -> Option<Self> {
        let (programs, folder) = (provided("APPORTION_TEST_PROGRAMS")?.into(), TempDir::new().unwrap());
        let (ports, admin_token) = ([(); 3].map(|()| free_port()), fastrand::u128(..).to_string());
        let mut plane = Self { api_server: None, daemons: Vec::new(), programs, ports, admin_token, folder };
        let key = rcgen::KeyPair::generate().unwrap();
        plane.write("accounts.key", &(key.serialize_pem() + &key.public_key_pem()));
        plane.write("tokens.csv", &format!("{},admin,1,system:masters\n", plane.admin_token));
        plane.write_kubeconfig("admin.json", &plane.admin_token);

        let [client, peer] = [1, 2].map(|at| format!("http://127.0.0.1:{}", ports[at]));
        plane.daemons.push(plane.spawn(&format!(
            "etcd --data-dir etcd --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        )));
        plane.start_api_server();
        plane.daemons.push(plane.spawn(
            "kube-controller-manager --kubeconfig admin.json --secure-port=0 --leader-elect=false \
             --controllers=resourcequota-controller",
        ));
        plane.install_chart();
        Some(plane)
    }

    fn install_chart(&self) {
        for namespace in ["apportion", "team-a", "team-b"] {
            self.kubectl(&format!("create namespace {namespace}"));
        }
        self.kubectl("label namespace apportion pod-security.kubernetes.io/warn=restricted");
        self.kubectl("-n team-a create serviceaccount executor");
        self.kubectl("-n team-b create serviceaccount default");
        self.write("values.yaml", VALUES);
        let mut helm = self.command("helm template apportion --namespace apportion --values values.yaml");
        self.write("chart.yaml", &run(helm.arg(in_repository("deploy/helm/apportion"))));
        self.kubectl("apply --warnings-as-errors --filename chart.yaml");
        self.write_kubeconfig("coordinator.json", &self.kubectl("-n apportion create token apportion"));
    }

    pub fn start_api_server(&mut self) {
        let [port, etcd, _] = self.ports;
        self.api_server = Some(self.spawn(&format!(
            "kube-apiserver --etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=https://127.0.0.1:{port} \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
             --service-cluster-ip-range=10.96.0.0/24"
        )));
        wait_until("the API server is ready", || {
            assert!(
                !self.api_server.as_mut().unwrap().has_ended(),
                "{}",
                fs::read_to_string(self.path("log")).unwrap()
            );
            self.path("certs/apiserver.crt").exists()
                && self.command("kubectl get --raw /readyz").output().unwrap().status.success()
        });
    }

    pub fn kill_api_server(&mut self) {
        self.api_server.take().iter_mut().for_each(Running::kill);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn write_kubeconfig(&self, name: &str, token: &str) {
        let server = format!("https://127.0.0.1:{}", self.ports[0]);
        self.write(
            name,
            &kubeconfig(
                json!({ "server": server, "certificate-authority": self.path("certs/apiserver.crt") }),
                token,
            ),
        );
    }

    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command
            .args(words)
            .current_dir(self.folder.path())
            .env("KUBECONFIG", "admin.json")
            .env("HOME", self.folder.path());
        command
    }

    fn spawn(&self, line: &str) -> Running {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        Running(self.command(line).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// As the cluster's administrator.
    pub fn kubectl(&self, arguments: &str) -> String {
        run(&mut self.command(&format!("kubectl {arguments}")))
    }

    pub fn pods(&self, namespace: &str) -> Vec<Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&format!("get --raw /api/v1/namespaces/{namespace}/pods")))
                .unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// The chart's own configuration from `[cluster]` on, for a coordinator that has the chart's own permissions.
    pub fn coordinator_config(&self, cluster_settings: &str) -> String {
        let config =
            self.kubectl(r"-n apportion get configmap apportion -o jsonpath={.data.apportion\.toml}");
        let kubeconfig = format!("[cluster.kubernetes]\nkubeconfig = {:?}", self.path("coordinator.json"));
        config
            .replace("[cluster]", &format!("[cluster]\n{cluster_settings}"))
            .replace("[cluster.kubernetes]", &kubeconfig)
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.kill_api_server();
        self.daemons.iter_mut().for_each(Running::kill);
    }
}

pub fn kubeconfig(cluster: Value, token: &str) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": { "token": token } }],
    })
    .to_string()
}

pub async fn client(kubeconfig: PathBuf) -> kube::Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .unwrap()
        .try_into()
        .unwrap()
}
