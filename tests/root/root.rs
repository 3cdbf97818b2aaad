//! A directory that stands for a node, and the binary run against it.

// Three test programs share this, and each uses a part.
#![allow(dead_code)]

use lab::{Output, Run};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

pub const UNITS: &str = "/etc/bootunit/units.d";
pub const STATE: &str = "/var/lib/bootunit";

/// What stands at a path.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    File(String, u32),
    Link(PathBuf),
    Directory(u32),
}

pub type Listing = BTreeMap<String, Item>;

pub struct Root(tempfile::TempDir);

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "core.systemd.warmmetal.tech/v1",
        "kind": "Unit",
        "metadata": {"name": name},
        "spec": spec,
    })
}

pub fn file(path: &str, content: &str) -> Value {
    json!({"path": path, "content": content})
}

pub fn append(path: &str, lines: &str) -> Value {
    json!({"path": path, "strategy": "Append", "content": lines})
}

pub fn merge(path: &str, patch: Value) -> Value {
    json!({"path": path, "strategy": "MergeJson", "content": patch.to_string()})
}

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

impl Root {
    /// In memory where that is possible, so that no test waits for a disk.
    pub fn new() -> Self {
        let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
        let root = Self(dir.unwrap());
        root.write("/etc/hostname", "Node-1\n");
        root
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.dir().join(path.trim_start_matches('/'))
    }

    fn prepared(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Replaces whatever file or link is at `path`, by rename.
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>, mode: u32) {
        let path = self.prepared(path);
        let new = path.with_file_name(".test-new");
        fs::write(&new, content).unwrap();
        fs::set_permissions(&new, fs::Permissions::from_mode(mode)).unwrap();
        fs::rename(new, path).unwrap();
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        self.put(path, content, 0o644);
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.prepared(path)).unwrap();
    }

    pub fn mkdir(&self, path: &str, mode: u32) {
        fs::create_dir_all(self.path(path)).unwrap();
        self.chmod(path, mode);
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        match self.item(path) {
            Some(Item::Directory(_)) => fs::remove_dir_all(self.path(path)).unwrap(),
            Some(_) => fs::remove_file(self.path(path)).unwrap(),
            None => {}
        }
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    pub fn item(&self, path: &str) -> Option<Item> {
        let path = self.path(path);
        let meta = path.symlink_metadata().ok()?;
        let mode = meta.mode() & 0o7777;
        Some(if meta.is_symlink() {
            Item::Link(path.read_link().ok()?)
        } else if meta.is_dir() {
            Item::Directory(mode)
        } else if meta.is_file() {
            Item::File(String::from_utf8_lossy(&fs::read(path).ok()?).into(), mode)
        } else {
            Item::File("special".into(), mode)
        })
    }

    pub fn exists(&self, path: &str) -> bool {
        self.item(path).is_some()
    }

    /// Every path under `dir`, sorted.
    pub fn walk(&self, dir: &str) -> Vec<String> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(self.path(dir)).into_iter().flatten() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            let path = format!("{}/{name}", dir.trim_end_matches('/'));
            if entry.file_type().unwrap().is_dir() {
                paths.extend(self.walk(&path));
            }
            paths.push(path);
        }
        paths.sort();
        paths
    }

    /// The node's files, without bootunit's own and the directories that hold those.
    pub fn listing(&self) -> Listing {
        let own = |path: &String| {
            ["/var", "/var/lib", "/run"].contains(&path.as_str())
                || ["/etc/bootunit", "/run/bootunit", STATE]
                    .iter()
                    .any(|own| Path::new(path).starts_with(own))
        };
        let paths = self.walk("/").into_iter().filter(|path| !own(path));
        paths
            .filter_map(|path| Some((path.clone(), self.item(&path)?)))
            .collect()
    }

    /// Changes with any write, rename or change of mode, in bootunit's own files too.
    pub fn stamps(&self) -> BTreeMap<String, (u64, i64, i64)> {
        let stamp = |path: String| {
            let meta = self.path(&path).symlink_metadata().unwrap();
            (path, (meta.ino(), meta.ctime(), meta.ctime_nsec()))
        };
        self.walk("/").into_iter().map(stamp).collect()
    }

    /// Copies all that is in `dir` into this root.
    pub fn fill_from(&self, dir: &Path) {
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(dir.join(".")).arg(self.dir()).run().ok();
    }

    pub fn copy(&self) -> Self {
        let copy = Self::new();
        copy.fill_from(self.dir());
        copy
    }

    pub fn unit(&self, name: &str, spec: Value) {
        let text = manifest(name, spec).to_string();
        self.write(&format!("{UNITS}/{name}.json"), text);
    }

    /// A Unit that has only `files`.
    pub fn files(&self, name: &str, files: &[Value]) {
        self.unit(name, json!({"files": files}));
    }

    pub fn delete(&self, name: &str) {
        self.remove(&format!("{UNITS}/{name}.json"));
    }

    pub fn reboot(&self) {
        self.remove("/run");
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(lab::binary());
        command.arg("--root").arg(self.dir()).args(args);
        command
    }

    /// With a deadline that a loaded machine can meet.
    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).arg("--deadline=2m").run()
    }

    pub fn try_apply(&self) -> Output {
        self.run(&["apply", "-o", "json"])
    }

    /// A pass after which every Unit is `Applied`.
    #[track_caller]
    pub fn apply(&self) -> Output {
        let output = self.try_apply();
        assert!(output.success(), "{output}");
        for unit in output.json()["units"].as_array().unwrap() {
            assert_eq!(unit["phase"], "Applied", "{output}");
        }
        output
    }

    /// A pass in which only `name` fails. Returns its message.
    #[track_caller]
    pub fn apply_failing(&self, name: &str) -> String {
        let output = self.try_apply();
        assert_eq!(output.status, 1, "{output}");
        for unit in output.json()["units"].as_array().unwrap() {
            let failed = unit["name"] == name;
            let want = if failed { "Failed" } else { "Applied" };
            assert_eq!(unit["phase"], want, "{output}");
        }
        let unit = unit_in(&output, name);
        unit["message"].as_str().unwrap().to_owned()
    }

    /// Panics if another pass changes anything, in bootunit's own files or the node's.
    #[track_caller]
    pub fn assert_settled(&self) {
        let before = self.stamps();
        let output = self.try_apply();
        let mut changed = self.stamps();
        assert_eq!(changed.len(), before.len(), "{output}");
        changed.retain(|path, stamp| before.get(path) != Some(stamp));
        assert!(changed.is_empty(), "{:?}\n{output}", changed.keys());
    }
}

/// One Unit of a JSON report.
#[track_caller]
pub fn unit_in(output: &Output, name: &str) -> Value {
    let report = output.json();
    let mut units = report["units"].as_array().unwrap().iter();
    let found = units.find(|unit| unit["name"] == name);
    found.expect("the report has the Unit").clone()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub fn plain(content: &str, mode: u32) -> Option<Item> {
    Some(Item::File(content.to_owned(), mode))
}
