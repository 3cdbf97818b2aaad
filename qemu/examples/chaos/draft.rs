//! Random Units. Each part has a stamp of its own, so the disk says which edit is in effect.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};

/// Each Unit has a sysctl of its own. These belong to a container's IPC namespace.
pub const SYSCTLS: [&str; UNITS] = ["msgmni", "msgmax", "msgmnb", "shmmni"];
pub const UNITS: usize = 4;

/// In every value of the Secret.
pub const SECRET: &str = "hunter2";

/// The stand-in program fails when one of its files has this.
pub const BAD: &str = "BAD";
const STAND_IN: &str = "/usr/local/bin/stand-in";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// A new file, which every Unit has. `validate` and the probe read it.
    Own,
    /// These three replace a file of the host's: in `/etc`, on the disk, and where writes can fail.
    Host,
    Disk,
    Data,
    Append,
    Json,
    Toml,
    Yaml,
    /// An item for a list of the host's.
    List,
    Secret,
    SecretAppend,
    /// It has a value from each node's own Secret, which the node with no certificate can't read.
    NodeSecret,
    ConfigMap,
    Link,
    Url,
    /// A file of kubelet's, and a restart.
    Kubelet,
    /// The `definition` of the Unit's own service.
    Service,
    /// What that service reads.
    Config,
    /// A path that only one Unit can have.
    Contested,
    Directory,
    /// Takes a file of the host's away.
    Absent,
    Sysctl,
    Mask,
    Job,
}

use Part::*;

pub const FILES: [Part; 19] = [
    Own,
    Host,
    Disk,
    Data,
    Append,
    Json,
    Toml,
    Yaml,
    List,
    Secret,
    SecretAppend,
    NodeSecret,
    ConfigMap,
    Link,
    Url,
    Kubelet,
    Service,
    Config,
    Contested,
];

impl Part {
    pub fn path(self, unit: usize) -> String {
        match self {
            Host => format!("/etc/host/u{unit}"),
            Disk => format!("/var/lib/host/u{unit}"),
            Data => format!("/data/u{unit}"),
            Absent => format!("/etc/host/absent{unit}"),
            Append | Json | Toml | Yaml | List | SecretAppend => format!("/etc/shared/{self:?}"),
            Kubelet => format!("/etc/kubelet.d/u{unit}"),
            Service => format!("/etc/systemd/system/u{unit}.service"),
            Contested => "/etc/contested".into(),
            _ => format!("/etc/chaos/u{unit}/{self:?}"),
        }
    }
}

/// What makes an edit bad.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Service,
    Kubelet,
    Validate,
    Probe,
    Unwritable,
    MissingKey,
    WrongHash,
    Module,
    Sysfs,
}

#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// The serial number of each part's stamp.
    pub parts: BTreeMap<Part, u32>,
    pub flaw: Option<Flaw>,
    /// The fields that have no stamp.
    pub fields: BTreeMap<&'static str, Value>,
    pub mode: Option<&'static str>,
    pub owner: Option<u32>,
    pub is_oneshot: bool,
    pub on_change: Option<&'static str>,
    /// The zone in `rollout.only`.
    pub only: Option<&'static str>,
}

pub fn stamp(unit: usize, serial: u32) -> String {
    format!("(u{unit}:{serial})")
}

pub fn pick<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())].clone()
}

impl Draft {
    pub fn has(&self, part: Part) -> bool {
        self.parts.contains_key(&part)
    }

    pub fn is(&self, field: &str) -> bool {
        self.fields.get(field).is_some_and(|value| *value != false)
    }

    /// Whether the nodes in `zone` are to keep the revision that they have.
    pub fn holds_back(&self, zone: &str) -> bool {
        self.is("paused") || self.only.is_some_and(|only| only != zone)
    }

    /// How many of the three nodes may take a bad edit, if there is a limit.
    pub fn most_reached(&self) -> Option<usize> {
        match self.fields.get("rollout").map(|it| &it["maxParallel"]) {
            Some(limit) if *limit == 1 => Some(1),
            Some(_) => Some(2),
            None => self.has(Kubelet).then_some(1),
        }
    }

    /// Takes the flaw away, and then makes a change or a few.
    pub fn edit(&mut self, rng: &mut Rng, serial: u32) {
        let changes = if self.parts.is_empty() {
            8
        } else {
            rng.u8(1..4)
        };
        self.mend(serial);
        for _ in 0..changes {
            let other = pick(rng, &[Directory, Absent, Sysctl, Mask, Job]);
            let file = pick(rng, &FILES);
            let part = pick(rng, &[file, file, file, other, Kubelet, Config]);
            match rng.u8(..10) {
                0..5 => self.set(part, serial),
                5..7 if matches!(part, Service | Config) => self.drop_service(),
                5..7 if part != Own => drop(self.parts.remove(&part)),
                _ => self.change_field(rng),
            }
        }
        // Together these would hold kubelet for good, as the user has asked.
        if self.is("paused") || self.only.is_some() || self.has(Contested) || self.has(NodeSecret) {
            self.fields.remove("required");
        }
    }

    pub fn spoil(&mut self, rng: &mut Rng, serial: u32) {
        self.mend(serial);
        let checked = pick(rng, &[Flaw::Validate, Flaw::Probe]);
        let refused = [Flaw::Unwritable, Flaw::MissingKey, Flaw::WrongHash];
        let refused = pick(rng, &refused);
        let of_kernel = pick(rng, &[Flaw::Module, Flaw::Sysfs]);
        let all = [
            Flaw::Service,
            Flaw::Kubelet,
            Flaw::Kubelet,
            checked,
            refused,
            of_kernel,
        ];
        self.flaw = Some(pick(rng, &all));
        self.set(self.flawed_part().unwrap_or(Own), serial);
        self.fields
            .retain(|field, _| !["required", "paused"].contains(field));
        self.on_change = None;
    }

    /// Makes an edit that every node can take.
    pub fn make_good(&mut self, serial: u32) {
        self.mend(serial);
        self.set(Own, serial);
        self.parts
            .retain(|part, _| !matches!(part, Contested | NodeSecret));
        self.fields.remove("paused");
        self.only = None;
    }

    fn mend(&mut self, serial: u32) {
        self.parts.entry(Own).or_insert(serial);
        if let Some(part) = self.flawed_part() {
            self.set(part, serial);
        }
        self.flaw = None;
    }

    /// The file that has [`BAD`] in it.
    pub fn flawed_part(&self) -> Option<Part> {
        match self.flaw? {
            Flaw::Service => Some(Config),
            Flaw::Kubelet => Some(Kubelet),
            Flaw::Validate | Flaw::Probe => Some(Own),
            _ => None,
        }
    }

    fn set(&mut self, part: Part, serial: u32) {
        if part == Mask {
            self.drop_service();
        } else if matches!(part, Service | Config) {
            self.parts.remove(&Mask);
            self.parts.entry(Service).or_insert(serial);
            self.parts.entry(Config).or_insert(serial);
        }
        self.parts.insert(part, serial);
    }

    fn drop_service(&mut self) {
        self.parts
            .retain(|part, _| !matches!(part, Service | Config));
    }

    fn change_field(&mut self, rng: &mut Rng) {
        let zone = json!({"matchLabels": {"zone": pick(rng, &["a", "b"])}});
        let limits = [json!(1), json!(1), json!(2), json!("50%")];
        let (field, value) = match rng.u8(..18) {
            0 => return self.mode = pick(rng, &[None, Some("0640"), Some("0755")]),
            1 => return self.owner = pick(rng, &[None, Some(1)]),
            2 => return self.is_oneshot = !self.is_oneshot,
            3 => return self.on_change = pick(rng, &[None, Some("Reload"), Some("None")]),
            4..7 => ("rollout", json!({"maxParallel": pick(rng, &limits)})),
            7 => ("nodeLabelSelector", zone),
            8 => ("vars", json!({"ZONE": {"label": "zone"}})),
            9 => ("minReadySeconds", json!(2)),
            10..12 => return self.only = pick(rng, &[None, Some("a"), Some("b")]),
            _ => {
                let all = [
                    "validate",
                    "startupProbe",
                    "paused",
                    "required",
                    "reportLogs",
                    "labelNode",
                ];
                (pick(rng, &all), json!(true))
            }
        };
        if self.fields.remove(field).is_none() {
            self.fields.insert(field, value);
        }
    }

    /// The text of a part that isn't from the Secret or the ConfigMap.
    fn text(&self, unit: usize, part: Part) -> String {
        let bad = if self.flawed_part() == Some(part) {
            BAD
        } else {
            ""
        };
        bad.to_owned() + &stamp(unit, self.parts[&part])
    }

    /// `web` serves each path as its own content.
    pub fn spec(&self, unit: usize, web: &lab::Web) -> Value {
        let mut spec = json!(self.fields);
        spec["minReadySeconds"] = spec["minReadySeconds"].as_u64().unwrap_or(1).into();
        let mut files = Vec::from_iter(self.parts.keys().flat_map(|it| self.file(unit, *it, web)));
        let check = json!([STAND_IN, "check", "once", Own.path(unit)]);
        if self.is("validate") || self.flaw == Some(Flaw::Validate) {
            spec["validate"] = check.clone();
        }
        if self.is("startupProbe") || self.flaw == Some(Flaw::Probe) {
            spec["startupProbe"] =
                json!({"exec": {"command": check}, "failureThreshold": 1, "timeoutSeconds": 30});
        }
        if let Some(zone) = self.only {
            spec["rollout"]["only"] = json!({"matchLabels": {"zone": zone}});
        }
        if self.has(NodeSecret) {
            spec["vars"]["KEY"] = json!({"secretKeyRef": {"name": "$(NODE_NAME)", "key": "key"}});
        }
        for (part, serial) in &self.parts {
            let (field, value) = match part {
                Kubelet => ("restart", json!(["kubelet.service"])),
                Service => ("unit", self.service(unit)),
                Mask => {
                    let path = format!("/etc/systemd/system/spare{unit}.service");
                    ("unit", json!({"path": path, "mask": true}))
                }
                Sysctl => (
                    "sysctl",
                    json!({format!("kernel.{}", SYSCTLS[unit]): sysctl(*serial)}),
                ),
                Job => ("job", json!({"namespace": "default", "name": "job"})),
                _ => continue,
            };
            spec[field] = value;
        }
        let path = format!("/etc/chaos/u{unit}/flawed");
        match self.flaw {
            Some(Flaw::Unwritable) => files.push(json!({"path": "/etc/passwd/x", "content": ""})),
            Some(Flaw::MissingKey) => {
                files.push(json!({"path": path, "secretKeyRef": {"name": "chaos", "key": "none"}}))
            }
            Some(Flaw::WrongHash) => {
                files.push(json!({"path": path, "url": web.url("/x"), "sha256": "0".repeat(64)}))
            }
            Some(Flaw::Module) => spec["kernelModules"] = json!(["no_such_module"]),
            Some(Flaw::Sysfs) => spec["sysfs"] = json!({"/sys/no/such/file": "1"}),
            _ => {}
        }
        spec["files"] = files.into();
        spec
    }

    fn file(&self, unit: usize, part: Part, web: &lab::Web) -> Option<Value> {
        let text = self.text(unit, part);
        let key = format!("u{unit}");
        let reference = json!({"name": "chaos", "key": key});
        let mut file = match part {
            Own => {
                let zone = if self.is("vars") { "$(ZONE)" } else { "" };
                let mut file = json!({"content": format!("{text} zone={zone}\n")});
                self.mode.inspect(|mode| file["mode"] = json!(mode));
                self.owner.inspect(|owner| file["owner"] = json!(owner));
                file
            }
            Host | Data | Kubelet | Contested => json!({"content": text + "\n"}),
            Disk => json!({"contentBase64": BASE64_STANDARD.encode(text)}),
            Append => json!({"strategy": "Append", "content": text + "\n"}),
            Json | Toml | Yaml => {
                let content = match part {
                    Toml => format!("[all]\n{key} = '{text}'\n"),
                    _ => json!({"all": {key: text}}).to_string(),
                };
                json!({"strategy": format!("Merge{part:?}"), "content": content})
            }
            List => {
                let content = json!({"all": [text]}).to_string();
                json!({"strategy": "MergeJson", "lists": "Add", "content": content})
            }
            Secret => json!({"secretKeyRef": reference}),
            NodeSecret => json!({"content": format!("{text} $(KEY)")}),
            SecretAppend => json!({"strategy": "Append", "secretKeyRef": reference}),
            ConfigMap => json!({"configMapKeyRef": reference}),
            Link => json!({"symlink": text}),
            Url => {
                let path = format!("/{text}");
                json!({"url": web.url(&path), "sha256": lab::sha256(path.as_bytes())})
            }
            Directory => json!({"directory": true, "mode": "0750"}),
            Absent => json!({"absent": true}),
            Service | Config | Sysctl | Mask | Job => return None,
        };
        file["path"] = part.path(unit).into();
        Some(file)
    }

    fn service(&self, unit: usize) -> Value {
        let (kind, life) = if self.is_oneshot {
            ("Type=oneshot\nRemainAfterExit=yes\n", "once")
        } else {
            ("", "stay")
        };
        let stamp = self.text(unit, Service);
        let config = Config.path(unit);
        let definition = format!(
            "[Service]\n{kind}Environment=STAMP={stamp}\nExecStart={STAND_IN} u{unit} {life} {config}\n"
        );
        json!({
            "path": Service.path(unit), "definition": definition,
            "config": {config: self.text(unit, Config) + "\n"},
            "onChange": self.on_change.unwrap_or("Restart"),
        })
    }
}

pub fn sysctl(serial: u32) -> String {
    (9000 + serial % 5000).to_string()
}
