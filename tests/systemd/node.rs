//! A container with bootunit baked in, and words for what tests do to it.

use lab::{Container, ContainerBuilder, Output, Shell, Systemd, wait_for};
use serde_json::{Value, json};
use std::os::unix::fs::symlink;

pub const DAEMON: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

/// A service that notes `word` in `/run/noted`, after `rest` as more of its unit file.
pub fn oneshot(word: &str, rest: &str) -> String {
    format!("{rest}\n[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo {word} >>/run/noted'\n")
}

/// A lasting service that notes its config file in `/run/noted` at each start and reload.
pub fn reader(config: &str) -> String {
    format!(
        "{DAEMON}ExecStartPre=/bin/sh -c 'echo $(cat {config}) >>/run/noted'\n\
         ExecReload=/bin/sh -c 'echo reloaded $(cat {config}) >>/run/noted'\n"
    )
}

/// The spec that defines the systemd unit `name`.
pub fn defines(name: &str, definition: &str) -> Value {
    json!({"unit": {"path": format!("/etc/systemd/system/{name}"), "definition": definition}})
}

/// The spec that gives the host's unit `name` a config file.
pub fn configures(name: &str, path: &str, content: &str) -> Value {
    json!({"unit": {"path": format!("/lib/systemd/system/{name}"), "config": {path: content}}})
}

pub fn manifest(name: &str, spec: &Value) -> String {
    json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec}).to_string()
}

pub struct Image(ContainerBuilder);

impl Image {
    /// With the watcher masked, so that only a test's own passes run.
    pub fn new(systemd: Systemd) -> Self {
        Self::watched(systemd).with(|image| {
            image.prepare(|root| {
                let dir = root.join("etc/systemd/system");
                std::fs::create_dir_all(&dir).unwrap();
                symlink("/dev/null", dir.join("bootunit-watch.service")).unwrap();
            })
        })
    }

    pub fn watched(systemd: Systemd) -> Self {
        // The machine may be busy; a test of the deadline sets its own.
        Self(Container::builder(systemd).bake(&[])).config("deadline: 60s")
    }

    pub fn with(self, change: impl FnOnce(ContainerBuilder) -> ContainerBuilder) -> Self {
        Self(change(self.0))
    }

    pub fn file(self, path: &str, content: &str) -> Self {
        Self(self.0.file(path, content))
    }

    pub fn config(self, text: &str) -> Self {
        self.file("/etc/bootunit/config.yaml", text)
    }

    pub fn short_probation(self) -> Self {
        self.config("deadline: 60s\nconfirmTimeout: 1s")
    }

    /// Names an API server that refuses every connection.
    pub fn dead_server(self) -> Self {
        let pin = format!("sha256:{}", "0".repeat(64));
        self.config(&format!(
            "deadline: 4s\nserver: 127.0.0.1:9\ncaCertHash: {pin}\n"
        ))
        .file("/etc/bootunit/token", "abcdef.0123456789abcdef")
    }

    pub fn unit(self, name: &str, spec: &Value) -> Self {
        self.file(
            &format!("/usr/lib/bootunit/units.d/{name}.json"),
            &manifest(name, spec),
        )
    }

    /// A vendor's unit that the boot starts.
    pub fn enabled(self, name: &str, definition: &str) -> Self {
        let path = format!("/usr/lib/systemd/system/{name}");
        let definition = format!("{definition}\n[Install]\nWantedBy=multi-user.target\n");
        self.file(&path, &definition).with(|image| {
            image.prepare(|root| {
                let wants = root.join("etc/systemd/system/multi-user.target.wants");
                std::fs::create_dir_all(&wants).unwrap();
                symlink(&path, wants.join(name)).unwrap();
            })
        })
    }

    /// A stand-in for kubelet, which notes its start in `/run/noted`.
    pub fn kubelet(self) -> Self {
        self.enabled(
            "kubelet.service",
            &format!("{DAEMON}ExecStartPre=/bin/sh -c 'echo kubelet >>/run/noted'\n"),
        )
    }

    pub fn boot(self) -> Node {
        Node(self.0.boot())
    }

    pub fn start(self) -> Node {
        Node(self.0.start())
    }
}

pub struct Node(pub Container);

impl std::ops::Deref for Node {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.0
    }
}

impl Node {
    /// Adds or edits a Unit, in a directory that outlasts a reboot.
    pub fn put(&self, name: &str, spec: &Value) {
        self.put_in("/usr/lib/bootunit/units.d", name, spec);
    }

    pub fn put_in(&self, dir: &str, name: &str, spec: &Value) {
        self.write(&format!("{dir}/.new"), manifest(name, spec));
        self.sh(&format!("mv {dir}/.new {dir}/{name}.json"));
    }

    pub fn delete(&self, name: &str) {
        self.sh(&format!("rm /usr/lib/bootunit/units.d/{name}.json"));
    }

    pub fn try_apply(&self) -> Report {
        Report::of(self.run("BOOTUNIT_LOG=bootunit=debug bootunit apply -o json"))
    }

    /// A pass in which every Unit has to end up `Applied`.
    #[track_caller]
    pub fn apply(&self) -> Report {
        let report = self.try_apply();
        let mut units = report.json["units"].as_array().unwrap().iter();
        assert!(
            report.output.success() && units.all(|unit| unit["phase"] == "Applied"),
            "{}",
            report.output
        );
        report
    }

    pub fn status(&self) -> Report {
        Report::of(self.run("bootunit status -o json"))
    }

    pub fn wait_for_phase(&self, name: &str, phase: &str) -> Report {
        wait_for(&format!("{name} to be {phase}"), || {
            self.status().unit(name)["phase"] == phase
        });
        self.status()
    }

    pub fn wait_until_good(&self, name: &str) {
        wait_for(&format!("{name} to be good"), || {
            self.status().unit(name)["good"] == true
        });
    }

    /// What the node remembers of a Unit across boots.
    pub fn history(&self, name: &str) -> Value {
        let cache = self.sh("tail -n 1 /var/lib/bootunit/cache");
        serde_json::from_str::<Value>(&cache).unwrap()["units"][name].take()
    }

    /// Runs passes until the Unit's probation is over, which takes `confirmTimeout`.
    pub fn apply_until_settled(&self, name: &str) {
        wait_for(&format!("{name} to be settled"), || {
            self.try_apply();
            self.history(name)["change"].get("Good").is_some()
        });
    }

    /// What the services have noted.
    pub fn log(&self) -> Vec<String> {
        self.run("cat /run/noted")
            .stdout
            .lines()
            .map(str::to_owned)
            .collect()
    }

    pub fn state(&self, unit: &str) -> String {
        self.property(unit, "ActiveState")
    }

    /// Differs for each start of `unit`.
    pub fn run_id(&self, unit: &str) -> String {
        self.property(unit, "InvocationID")
    }
}

pub struct Report {
    pub json: Value,
    pub output: Output,
}

impl Report {
    fn of(output: Output) -> Self {
        let json =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("no JSON: {output}"));
        Self { json, output }
    }

    pub fn unit(&self, name: &str) -> &Value {
        let mut units = self.json["units"].as_array().into_iter().flatten();
        units
            .find(|unit| unit["name"] == name)
            .unwrap_or(&Value::Null)
    }

    #[track_caller]
    pub fn expect(&self, name: &str, phase: &str, words: &str) -> &Self {
        let unit = self.unit(name);
        let said = unit["message"]
            .as_str()
            .is_some_and(|message| message.contains(words));
        assert!(
            unit["phase"] == phase && said,
            "{name} is not {phase} with {words:?}: {}",
            self.output
        );
        self
    }

    /// How many of the pass's batches of calls to systemd ended with one that begins with `method`.
    pub fn calls(&self, method: &str) -> usize {
        self.output
            .stderr
            .matches(&format!("asking systemd: {method}"))
            .count()
    }
}
