//! Many real `watch` processes, each with its own root, Node and kubelet certificate.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lab::{Process, Signal};
use serde_json::{Value, json};

use crate::workload::{Cluster, EDITED, EDITED_PATH, Service, edited_content, holds};
use lab::api::{REPORTS, UNITS};

/// How long a fleet may take to converge.
const PATIENCE: Duration = Duration::from_secs(300);

/// Made and used inside the server's network.
pub struct Nodes<'a> {
    cluster: &'a Cluster,
    roots: Vec<PathBuf>,
    processes: Vec<Process>,
}

impl<'a> Nodes<'a> {
    /// Each node is held just before it runs bootunit, until [`Self::release`].
    pub fn prepare(cluster: &'a Cluster, dir: &Path, count: usize, server: &str) -> Self {
        let plane = &cluster.plane;
        let mut roots = Vec::new();
        let mut processes = Vec::new();
        for name in (0..count).map(|number| format!("node-{number}")) {
            let node = json!({"metadata": {"name": name}});
            cluster.api.create("/api/v1/nodes", [node]);
            let root = dir.join(&name);
            let certificate = plane.node_certificate(&name);
            let kubeconfig = root.join("etc/kubernetes/kubelet.conf");
            lab::write(
                &kubeconfig,
                plane.ca().kubeconfig(server, Some(&certificate)),
            );
            let mut command = plane.command("sh");
            command.args(["-c", r#"kill -STOP $$ && exec "$@""#, "node"]);
            command
                .arg(lab::binary())
                .args(["watch", "--root"])
                .arg(&root);
            processes.push(plane.spawn(command.arg("--kubeconfig").arg(kubeconfig)));
            roots.push(root);
        }
        for process in &mut processes {
            let status = format!("/proc/{}/status", process.id());
            lab::wait_for("a node to be held", || {
                crate::resources::fact(&status, "State").starts_with('T')
            });
        }
        Self {
            cluster,
            roots,
            processes,
        }
    }

    pub fn release(&mut self) {
        for process in &mut self.processes {
            process.signal(Signal::SIGCONT);
        }
    }

    /// Waits until every node has the file of this edit, and returns when the last one had.
    pub fn wait_for_file(&mut self, edit: usize) -> Instant {
        let content = edited_content(edit);
        let mut behind = self.roots.clone();
        self.wait("have the edited file", Duration::from_millis(100), || {
            behind.retain(|root| !holds(root, EDITED_PATH, &content));
            behind.len()
        })
    }

    /// Waits until every node reports this generation of the edited Unit in this phase.
    pub fn wait_for_reports(&mut self, generation: usize, phase: &str) -> Instant {
        let api = &self.cluster.api;
        let count = self.roots.len();
        let current = |report: &&Value| {
            let mut units = report["status"]["units"].as_array().into_iter().flatten();
            let unit = units.find(|unit| unit["name"] == EDITED);
            unit.is_some_and(|unit| unit["generation"] == generation && unit["phase"] == phase)
        };
        // The list takes CPU time from the nodes, in proportion to their number.
        let pause = Duration::from_millis(3) * count as u32;
        self.wait(&format!("report it {phase}"), pause, || {
            count - api.list(REPORTS).iter().filter(current).count()
        })
    }

    /// Waits until this condition of the edited Unit holds for this generation, on all nodes.
    pub fn wait_for_condition(&mut self, generation: usize, condition: &str) -> Instant {
        let api = &self.cluster.api;
        let total = format!("/{}", self.roots.len());
        let what = format!("make the Unit {condition}");
        self.wait(&what, Duration::from_millis(200), || {
            let status = api.get(&format!("{UNITS}/{EDITED}"))["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let holds = status["observedGeneration"] == generation
                && status["ready"]
                    .as_str()
                    .is_some_and(|it| it.ends_with(&total))
                && conditions.any(|it| it["type"] == condition && it["status"] == "True");
            usize::from(!holds)
        })
    }

    pub fn assert_laid(&self, services: usize) {
        for root in &self.roots {
            Service::first(services).for_each(|service| service.assert_laid(root));
        }
    }

    fn wait(&mut self, what: &str, pause: Duration, mut behind: impl FnMut() -> usize) -> Instant {
        let began = Instant::now();
        loop {
            self.processes.iter_mut().for_each(Process::assert_running);
            let behind = behind();
            if behind == 0 {
                return Instant::now();
            }
            let patient = began.elapsed() < PATIENCE;
            assert!(patient, "{behind} nodes did not {what} in {PATIENCE:?}");
            sleep(pause);
        }
    }
}
