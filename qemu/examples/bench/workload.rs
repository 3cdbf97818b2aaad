//! The work that every contestant is given, and the cluster that holds it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lab::ControlPlane;
use serde_json::{Value, json};

use lab::api::{Api, UNITS};

/// Where nodes' roots are kept. `qemu/bench` mounts a tmpfs of the run's own there.
pub const TMPFS: &str = "/dev/shm";

/// The Unit that is edited, and its one file.
pub const EDITED: &str = "edited";
pub const EDITED_PATH: &str = "/etc/edited/edited.conf";

/// A oneshot that copies its 1 KB of config, so that the copy shows that it ran.
pub struct Service(usize);

impl Service {
    pub fn first(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(Self)
    }

    pub fn name(&self) -> String {
        format!("bench-{}.service", self.0)
    }

    pub fn copy(&self) -> String {
        format!("/run/bench-{}.seen", self.0)
    }

    /// The paths and contents of its unit file and its config.
    pub fn files(&self) -> [(String, String); 2] {
        let config = format!("/etc/bench/{}.conf", self.0);
        let command = format!("/bin/cp {config} {}", self.copy());
        [
            (
                format!("/etc/systemd/system/{}", self.name()),
                format!("[Service]\nType=oneshot\nExecStart={command}\n"),
            ),
            (config, kilobyte(&format!("service-{}", self.0))),
        ]
    }

    pub fn unit(&self) -> Value {
        let [(path, definition), (config, content)] = self.files();
        let fields = json!({"path": path, "definition": definition, "config": {config: content}});
        unit(&format!("bench-{}", self.0), &json!({"unit": fields}))
    }

    /// Panics unless its files are under `root`.
    pub fn assert_laid(&self, root: &Path) {
        for (path, content) in self.files() {
            assert!(holds(root, &path, &content), "{path} is missing or wrong");
        }
    }

    /// Panics unless it was laid under `root`, and has run.
    pub fn assert_ran(&self, root: &Path) {
        self.assert_laid(root);
        let [_, (_, config)] = self.files();
        let ran = holds(root, &self.copy(), &config);
        assert!(ran, "{} has not run", self.name());
    }
}

/// Whether the node under `root` has `content` at `path`.
pub fn holds(root: &Path, path: &str, content: &str) -> bool {
    fs::read(root.join(&path[1..])).is_ok_and(|found| found == content.as_bytes())
}

fn kilobyte(word: &str) -> String {
    let line = |key| format!("key-{key:02} = {word:<22}\n");
    (0..32).map(line).collect()
}

pub fn unit(name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "core.systemd.warmmetal.tech/v1",
        "kind": "Unit",
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// What [`EDITED_PATH`] holds after the edit with this number.
pub fn edited_content(number: usize) -> String {
    kilobyte(&format!("edit-{number}."))
}

/// [`EDITED`] after that edit. It serves as a patch too.
pub fn edited_unit(number: usize) -> Value {
    let file = json!({"path": EDITED_PATH, "content": edited_content(number)});
    unit(EDITED, &json!({"files": [file]}))
}

/// Panics unless `report`, from `-o json`, has `count` Units from `source`, all applied.
pub fn assert_applied(report: &Value, source: &str, count: usize) {
    assert_eq!(report["source"], source, "{}", report["sourceError"]);
    let units = report["units"].as_array().expect("a report has units");
    assert_eq!(units.len(), count, "the number of Units");
    for unit in units {
        assert_eq!(unit["phase"], "Applied", "{unit}");
    }
}

/// A control plane with bootunit installed, and a Unit for each service.
pub struct Cluster {
    pub plane: ControlPlane,
    pub api: Api,
    /// The directory that `install` wrote.
    pub config: PathBuf,
}

impl Cluster {
    pub fn new(services: usize) -> Self {
        Self::on(ControlPlane::start(), services)
    }

    pub fn on(plane: ControlPlane, services: usize) -> Self {
        let config = plane.install();
        let api = Api::new(&plane);
        plane.enter(|| api.create(UNITS, Service::first(services).map(|one| one.unit())));
        Self { plane, api, config }
    }

    /// Adds [`EDITED`], as it is before any edit.
    pub fn with_edited_unit(self) -> Self {
        self.plane
            .enter(|| self.api.create(UNITS, [edited_unit(0)]));
        self
    }

    /// Gives the node under `root` the config, the CA and the token.
    pub fn configure(&self, root: &Path) {
        for name in ["config.yaml", "ca.crt", "token"] {
            let content = fs::read(self.config.join(name)).expect("`install` wrote it");
            lab::write(root.join("etc/bootunit").join(name), content);
        }
        lab::write(root.join("etc/hostname"), "node-1\n");
    }
}

/// A plain command, which is in a sandbox's network if it is run inside `enter`.
pub fn bare(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}
