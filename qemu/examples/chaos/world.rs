//! The cluster and its nodes, and a record of what has been done to them.

use std::collections::{BTreeMap, BTreeSet};

use lab::{Api, ControlPlane, Shell, Systemd, Web};
use serde_json::{Value, json};

use crate::draft::{Draft, Part, SECRET, UNITS, stamp};
use crate::node::{Node, Storage};

pub const VALUES: &str = "/api/v1/namespaces/bootunit-system";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

const NODES: [(Systemd, Storage); 3] = [
    (Systemd::V252, Storage::State),
    (Systemd::V257, Storage::All),
    (Systemd::V252, Storage::None),
];

pub struct World<'a> {
    pub plane: &'a ControlPlane,
    pub api: Api,
    pub web: Web,
    pub nodes: Vec<Node>,
    /// What has been done to each of those.
    pub marks: Vec<Marks>,
    pub units: [Slot; UNITS],
    /// The last stamp's number.
    pub serial: u32,
    /// Each node and Unit of which a Job's copy has been completed.
    pub jobs_done: BTreeSet<(String, String)>,
}

/// A Unit's name, whether or not there is such a Unit now.
#[derive(Default)]
pub struct Slot {
    pub draft: Option<Draft>,
    /// The stamps in its keys of the Secret and the ConfigMap.
    pub secret: u32,
    pub config_map: u32,
    /// The steps since the last checkpoint that may change its files, on any node.
    pub changes: usize,
    /// The parts that it has had in this history.
    pub parts: BTreeSet<Part>,
    /// Since its last edit, something else may have ended its halt.
    pub is_reshuffled: bool,
}

#[derive(Default)]
pub struct Marks {
    /// The command that ends the fault that `/data` has now.
    pub fault: Option<String>,
    /// By path, what other programs have written there that is still on the node.
    pub written: BTreeMap<String, Vec<String>>,
    /// By Unit that is held, what its files were when that began.
    pub held: BTreeMap<usize, Vec<String>>,
    /// The paths whose last writer may have been taken for a fix by hand, which is only kept aside.
    pub by_hand: BTreeSet<String>,
    /// The kills, crashes and the like since the last checkpoint.
    pub upsets: usize,
    /// It has booted since the last checkpoint.
    pub has_booted: bool,
    /// It has booted since the checkpoint before each Unit's last edit.
    pub booted_into: [bool; UNITS],
    /// kubelet has been seen to stay up in this boot.
    pub kubelet_has_stayed_up: bool,
    /// kubelet has been killed or the node has booted, since a checkpoint last saw kubelet run.
    pub has_lost_kubelet: bool,
    /// How many starts there had been at the last checkpoint.
    pub starts: usize,
    /// The Units that had something left to do then.
    pub unsettled: BTreeSet<usize>,
}

impl<'a> World<'a> {
    /// To be called outside any plane's network, from which no mirror can be reached.
    pub fn fetch_images() {
        for (systemd, _) in NODES {
            systemd.root(&[]);
        }
    }

    /// To be called inside `plane`'s network.
    pub fn start(plane: &'a ControlPlane) -> Self {
        let token = plane.install().join("token");
        let api = Api::new(plane);
        let container = json!({"name": "a", "image": "none.invalid/none"});
        let pod = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
        let job = json!({"metadata": {"name": "job"}, "spec": {"suspend": true, "template": pod}});
        api.create(JOBS, [job]);
        plane.as_admin(&["allow-job", "default/job"]).ok();
        let web = Web::start(Web::listener(), |path, stream| {
            Web::send(stream, "200 OK", path.as_bytes())
        });
        let node = |(number, kind): (usize, (Systemd, Storage))| {
            let name = format!("n{number}");
            let object = json!({"metadata": {"name": name, "labels": {"zone": "a"}}});
            api.create("/api/v1/nodes", [object]);
            let key = json!({"key": format!("{SECRET}-{name}")});
            let secret = json!({"metadata": {"name": name}, "stringData": key});
            api.create(&format!("{VALUES}/secrets"), [secret]);
            Node::start(
                plane,
                name,
                kind,
                (kind.1 == Storage::None).then_some(&token),
            )
        };
        let nodes = Vec::from_iter(NODES.into_iter().enumerate().map(node));
        for kind in ["secrets", "configmaps"] {
            api.create(
                &format!("{VALUES}/{kind}"),
                [json!({"metadata": {"name": "chaos"}})],
            );
        }
        let mut world = Self {
            marks: Vec::from_iter(nodes.iter().map(|_| Marks::default())),
            plane,
            api,
            web,
            nodes,
            units: Default::default(),
            serial: 0,
            jobs_done: BTreeSet::new(),
        };
        for unit in 0..UNITS {
            world.put_secret(unit);
            world.put_config_map(unit);
        }
        for node in &world.nodes {
            node.container.wait_for_boot();
            world.register_boot(node);
        }
        for (node, marks) in world.nodes.iter().zip(&mut world.marks) {
            lab::wait_for("the host's own services", || node.starts().len() > UNITS);
            marks.starts = node.starts().len();
        }
        world
    }

    pub fn put_secret(&self, unit: usize) {
        let value = format!("{SECRET}{}\n", stamp(unit, self.units[unit].secret));
        let patch = json!({"stringData": {format!("u{unit}"): value}});
        self.api.patch(&format!("{VALUES}/secrets/chaos"), &patch);
    }

    pub fn put_config_map(&self, unit: usize) {
        let patch = json!({"data": {format!("u{unit}"): stamp(unit, self.units[unit].config_map)}});
        self.api
            .patch(&format!("{VALUES}/configmaps/chaos"), &patch);
    }

    /// Does what kubelet would.
    pub fn register_boot(&self, node: &Node) {
        let id = node.container.sh("cat /proc/sys/kernel/random/boot_id");
        let patch = json!({"status": {"nodeInfo": {"bootID": id}}});
        self.api
            .patch(&format!("/api/v1/nodes/{}/status", node.name), &patch);
    }

    /// Does what the Job controller would.
    pub fn complete_jobs(&mut self) {
        let time = "2030-01-01T00:00:00Z";
        let conditions = ["SuccessCriteriaMet", "Complete"]
            .map(|kind| json!({"type": kind, "status": "True", "reason": "CompletionsReached"}));
        let done = json!({"startTime": time, "completionTime": time, "conditions": conditions});
        let open = format!("{JOBS}?labelSelector=bootunit.dev/unit,!done");
        for copy in self.api.list(&open) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let metadata = &copy["metadata"];
            let labels = &copy["metadata"]["labels"];
            let node = &labels["bootunit.dev/node"];
            let unit = &labels["bootunit.dev/unit"];
            self.jobs_done.insert((text(node), text(unit)));
            // Its node may have deleted it meanwhile.
            let path = format!("{JOBS}/{}", text(&metadata["name"]));
            self.api
                .patch_if_there(&format!("{path}/status"), &json!({"status": done}));
            self.api
                .patch_if_there(&path, &json!({"metadata": {"labels": {"done": ""}}}));
        }
    }

    /// The Unit's draft, if it selects the node.
    pub fn wanted(&self, unit: usize, node: &Node) -> Option<&Draft> {
        self.units[unit].draft.as_ref().filter(|draft| {
            let selector = draft.fields.get("nodeLabelSelector");
            selector.is_none_or(|selector| selector["matchLabels"]["zone"] == node.zone)
        })
    }
}
