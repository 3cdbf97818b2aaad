//! What a user does at the workstation.

use std::time::Instant;

use lab::{
    Cluster, ClusterNode, Containerd, Output, Registry, Shell, project, quote, wait_for_some,
};
use serde_json::{Value, json};

pub const BAKE: &str = "bootunit bake --minikube --dir ~/.minikube/files";
/// The first node of each rollout keeps its turn for this long.
pub const SHORT_PROBATION: &str =
    "echo 'confirmTimeout: 30s' >~/.minikube/files/usr/lib/bootunit/config.d/lab.yaml";
pub const WORKER: &str = "minikube-m02";

pub fn unit(name: &str, spec: Value) -> String {
    json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// A Pod's spec, with one container that sleeps.
pub fn pod_of(image: &str, pull: &str) -> Value {
    json!({
        "containers": [{"name": "main", "image": image, "imagePullPolicy": pull}],
        "terminationGracePeriodSeconds": 0,
    })
}

pub trait User {
    /// Runs a script that has to succeed, and prints how long it took.
    fn step(&self, script: &str) -> Output;
    fn apply(&self, manifests: &str);
    /// The result of `kubectl get ARGS -o json`.
    fn get(&self, args: &str) -> Value;
    /// Adds a worker with containerd 1.7, beside the control plane's 2.
    fn add_older_worker(&self);
    /// Makes a Pod, and returns its name.
    fn create_pod(&self, spec: Value) -> String;
    /// Waits until the Pod's container runs, or has a reason not to, which it returns.
    fn await_pod(&self, name: &str) -> Result<(), String>;
    /// Both of these, for a Pod on `node`.
    fn start_pod(&self, node: &ClusterNode, spec: Value) -> Result<(), String>;
    /// Applies `examples/corporate-ca.yaml` for this registry.
    fn trust(&self, registry: &Registry);
}

impl User for Cluster {
    #[track_caller]
    fn step(&self, script: &str) -> Output {
        let start = Instant::now();
        let output = self.terminal(script);
        assert!(output.success(), "{output}");
        let first = script.lines().next().unwrap();
        println!("{:4} s  {first}", start.elapsed().as_secs());
        output
    }

    #[track_caller]
    fn apply(&self, manifests: &str) {
        let script = format!("echo {} | kubectl apply -f -", quote(manifests));
        self.terminal(&script).ok();
    }

    #[track_caller]
    fn get(&self, args: &str) -> Value {
        self.terminal(&format!("kubectl get -o json {args}")).json()
    }

    #[track_caller]
    fn add_older_worker(&self) {
        self.use_containerd(Containerd::V1_7);
        self.step("minikube node add; kubectl wait --for=condition=Ready --timeout=2m nodes --all");
        let nodes = self.get("nodes");
        for (place, version) in ["containerd://2.", "containerd://1.7."].iter().enumerate() {
            let runtime = &nodes["items"][place]["status"]["nodeInfo"]["containerRuntimeVersion"];
            assert!(runtime.as_str().unwrap().starts_with(version), "{runtime}");
        }
    }

    #[track_caller]
    fn create_pod(&self, spec: Value) -> String {
        let metadata = json!({"generateName": "pod-"});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        let pod = quote(&pod.to_string());
        let script = format!("echo {pod} | kubectl create -o name -f -");
        self.terminal(&script).ok()
    }

    #[track_caller]
    fn await_pod(&self, name: &str) -> Result<(), String> {
        wait_for_some(&format!("{name} to start"), || {
            let pod = self.get(name);
            let state = &pod["status"]["containerStatuses"][0]["state"];
            match state["waiting"]["message"].as_str() {
                Some(reason) => Some(Err(reason.to_owned())),
                None => state["running"].is_object().then_some(Ok(())),
            }
        })
    }

    #[track_caller]
    fn start_pod(&self, node: &ClusterNode, mut spec: Value) -> Result<(), String> {
        spec["nodeName"] = node.name().into();
        self.await_pod(&self.create_pod(spec))
    }

    #[track_caller]
    fn trust(&self, registry: &Registry) {
        let ca = quote(&registry.authority.cert.to_string_lossy());
        let create = "kubectl -n bootunit-system create configmap corporate-ca";
        self.step(&format!("{create} --from-file=ca.crt={ca}"));
        self.apply(&project::example("corporate-ca"));
    }
}

/// A Unit that has the nodes find the workstation under `name`.
pub fn hosts_entry(name: &str) -> String {
    let line = format!("{} {name}\n", Cluster::HOST);
    let file = json!({"path": "/etc/hosts", "strategy": "Append", "content": line});
    unit("hosts", json!({"files": [file]}))
}

/// The advice that a failed `bootunit wait` has to give.
#[track_caller]
pub fn assert_fails(cluster: &Cluster, unit: &str, words: &[&str]) {
    let start = Instant::now();
    let output = cluster.terminal(&format!("bootunit wait {unit}"));
    println!("{:4} s  {unit} fails", start.elapsed().as_secs());
    let has_all = words.iter().all(|it| output.stderr.contains(it));
    assert!(output.status == 1 && has_all, "no {words:?} in {output}");
}

/// The Unit's entry in the node's own `bootunit status`, or null.
#[track_caller]
pub fn status(node: &ClusterNode, unit: &str) -> Value {
    let said = node.run("bootunit status -o json");
    let report: Value = serde_json::from_str(&said.stdout).unwrap_or_else(|_| panic!("{said}"));
    let mut units = report["units"].as_array().into_iter().flatten();
    let entry = units.find(|it| it["name"] == unit);
    entry.cloned().unwrap_or_default()
}

/// The lines in which the node says that it undoes a change, even for a moment.
pub fn undoings(node: &ClusterNode) -> String {
    let lines = "journalctl -o cat SYSLOG_IDENTIFIER=bootunit \
        | grep -E 'Unit [^:]+: .*(rolling back|undone for now)'";
    node.run(lines).stdout
}
