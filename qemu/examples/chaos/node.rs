//! One node: a container with real systemd, and what its disk and its systemd show.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use lab::{Container, ControlPlane, Relay, Shell, Systemd, wait_for};

use crate::draft::{Part, UNITS};

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    /// `/etc` is on tmpfs, and the state on a disk.
    State,
    All,
    None,
}

/// Each shared file as the image has it. Others add a line to the end, or a key to the top.
const SHARED: [(Part, &str); 6] = [
    (Part::Append, "host\n"),
    (Part::SecretAppend, "host\n"),
    (Part::Json, "{\n\t\"host\" : 1\n}\n"),
    (Part::Toml, "host\t=  1\n"),
    (Part::Yaml, "host: 1\n"),
    (Part::List, "{\n\"all\": [\n\"host\"\n]\n}\n"),
];

/// Megabytes of zeros, which would take longer to read than all the rest.
const RESERVE: &str = "run/bootunit/reserve";

pub struct Node {
    pub name: String,
    pub container: Container,
    pub storage: Storage,
    /// Its only way to the API server.
    pub relay: Relay,
    pub zone: &'static str,
}

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub mode: u32,
    pub owner: u32,
    /// Or a link's target.
    pub content: String,
    /// The inode, and when it last changed.
    pub version: (u64, i64, i64),
}

pub type Tree = BTreeMap<String, Entry>;

/// A start of a service or a check, as the stand-in program has noted it.
pub struct Start {
    pub service: String,
    pub pid: String,
    pub seen: String,
}

impl Node {
    /// With a `token`, it has no certificate. It is started, and may not have booted yet.
    pub fn start(
        plane: &ControlPlane,
        name: String,
        (systemd, storage): (Systemd, Storage),
        token: Option<&Path>,
    ) -> Self {
        let relay = Relay::start(plane.port());
        let config = plane.fresh_path("config");
        let server = format!("https://{}", relay.address);
        let mut settings = "deadline: 5s\nconfirmTimeout: 8s\n".to_owned();
        let mut builder = Container::builder(systemd).network(plane).hostname(&name);
        lab::write(config.join("ca.crt"), read(&plane.ca_file()));
        settings += &format!("server: {server}\ncaFile: ca.crt\n");
        if let Some(token) = token {
            lab::write(config.join("token"), read(token));
            settings += "tokenFile: token\n";
        } else {
            let certificate = plane.node_certificate(&name);
            let pem = read(&certificate.cert) + &read(&certificate.key);
            builder = builder.file("/var/lib/kubelet/pki/kubelet-client-current.pem", pem);
        }
        lab::write(config.join("config.yaml"), settings);
        builder = match storage {
            Storage::State => builder,
            Storage::All => builder.persistent_etc(),
            Storage::None => builder.file("/etc/no-disk", ""),
        };
        let builder = builder.prepare(fill);
        let container = builder
            .bake(&["--node-config", &config.to_string_lossy()])
            .start();
        Self {
            name,
            container,
            storage,
            relay,
            zone: "a",
        }
    }

    pub fn await_setup(&self) {
        let log = self.container.path("/run/chaos/starts");
        wait_for("the node's own setup", || log.exists());
    }

    /// A file's text or a link's target. It is empty if there is neither.
    pub fn text(&self, path: &str) -> String {
        self.entry(path).map(|it| it.content).unwrap_or_default()
    }

    /// The mode and the content are those of one file, whatever is renamed meanwhile.
    pub fn entry(&self, path: &str) -> Option<Entry> {
        let path = self.container.path(path);
        let mut meta = path.symlink_metadata().ok()?;
        let mut content = Vec::new();
        if meta.is_symlink() {
            content = path.read_link().ok()?.into_os_string().into_encoded_bytes();
        } else if meta.is_file() && !path.ends_with(RESERVE) {
            let mut file = File::open(&path).ok()?;
            file.read_to_end(&mut content).ok()?;
            meta = file.metadata().ok()?;
        }
        Some(Entry {
            mode: meta.mode(),
            owner: meta.uid(),
            content: String::from_utf8_lossy(&content).into_owned(),
            version: (meta.ino(), meta.ctime(), meta.ctime_nsec()),
        })
    }

    /// The text of the Unit's files that no one else writes to.
    pub fn own_files(&self, unit: usize) -> Vec<String> {
        let parts = [
            Part::Own,
            Part::Secret,
            Part::Kubelet,
            Part::Service,
            Part::Config,
        ];
        Vec::from_iter(parts.map(|part| self.text(&part.path(unit))))
    }

    pub fn is_held(&self, unit: usize) -> bool {
        let status = self.container.run("bootunit status -o json").json();
        let mut units = status["units"].as_array().into_iter().flatten();
        units.any(|it| it["name"] == format!("u{unit}") && it["held"] == true)
    }

    /// A shared file in which the host's own line is no longer as the image has it.
    pub fn respelled(&self) -> Option<String> {
        let is_kept = |path: &String, content: &str| {
            let line = content.lines().find(|line| line.contains("host"));
            line.is_some_and(|line| self.text(path).contains(line))
        };
        let mut all = SHARED.iter().map(|(part, text)| (part.path(0), text));
        Some(all.find(|(path, content)| !is_kept(path, content))?.0)
    }

    /// All that is in these directories.
    pub fn tree(&self, roots: &[&str]) -> Tree {
        let mut tree = Tree::new();
        let mut open = Vec::from_iter(roots.iter().map(|it| it.to_string()));
        while let Some(dir) = open.pop() {
            for child in fs::read_dir(self.container.path(&dir))
                .into_iter()
                .flatten()
                .flatten()
            {
                let path = format!("{dir}/{}", child.file_name().display());
                tree.extend(self.entry(&path).map(|entry| (path.clone(), entry)));
                open.extend(
                    child
                        .file_type()
                        .is_ok_and(|it| it.is_dir())
                        .then_some(path),
                );
            }
        }
        tree
    }

    /// Those of this boot.
    pub fn starts(&self) -> Vec<Start> {
        let start = |line: &str| {
            let mut words = line.splitn(3, ' ').map(str::to_owned);
            Some(Start {
                service: words.next()?,
                pid: words.next()?,
                seen: words.next()?,
            })
        };
        self.text("/run/chaos/starts")
            .lines()
            .filter_map(start)
            .collect()
    }

    /// What a service read at its last start, if that process is still there or `has_ended` well.
    pub fn running_with(&self, service: &str, has_ended: bool) -> Option<String> {
        let last = self
            .starts()
            .into_iter()
            .rfind(|it| it.service == service)?;
        let is_up = self
            .text(&format!("/proc/{}/cmdline", last.pid))
            .starts_with("sleep");
        (is_up || has_ended).then_some(last.seen)
    }

    /// Whether kubelet's present run is long enough for bootunit to have seen it stay up.
    pub fn kubelet_has_stayed_up(&self) -> bool {
        let age = "ps -o etimes= -p $(systemctl show -P MainPID kubelet)";
        let seconds = self.container.run(age).stdout.trim().parse();
        seconds.is_ok_and(|seconds: u32| seconds > 11)
    }

    /// Those of the host's and the Units' services that are not at rest, each with its state.
    pub fn services(&self) -> String {
        let list = "systemctl list-units --plain --no-legend 'u?.service' 'spare*' 'kubelet*'";
        let all = self.container.run(list).stdout;
        let words = |line: &str| Vec::from_iter(line.split_whitespace().take(4)).join(" ");
        Vec::from_iter(all.lines().map(words)).join(", ")
    }

    /// Runs `work` between two passes. What a writer loses in a race with another is no one's fault.
    pub fn between_passes(&self, work: impl FnOnce()) {
        let path = self.container.path("/run/bootunit/lock");
        wait_for("the first pass", || path.exists());
        let lock = File::open(path).expect("the lock stays");
        wait_for("a pass to end", || lock.try_lock().is_ok());
        work();
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).expect("the lab wrote it")
}

/// Puts the host's own files and services into an image.
fn fill(image: &Path) {
    let put = |path: &str, content: &str| lab::write(image.join(&path[1..]), content);
    let program = |name: &str, text: &str| {
        let path = image.join("usr/local/bin").join(name);
        lab::write(&path, text);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).expect("it is ours");
    };
    let wants = image.join("etc/systemd/system/multi-user.target.wants");
    fs::create_dir_all(&wants).expect("the image is ours");
    let service = |name: &str, text: &str| {
        let install = "[Install]\nWantedBy=multi-user.target\n";
        put(
            &format!("/usr/lib/systemd/system/{name}.service"),
            &(text.to_owned() + install),
        );
        let target = format!("/usr/lib/systemd/system/{name}.service");
        symlink(target, wants.join(format!("{name}.service"))).expect("the name is free");
    };
    program("stand-in", include_str!("stand-in.sh"));
    program("setup", include_str!("setup.sh"));
    service(
        "setup",
        "[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/local/bin/setup\n",
    );
    service(
        "kubelet",
        "[Unit]\nStartLimitIntervalSec=0\n\
         [Service]\nExecStart=/usr/local/bin/stand-in kubelet stay\nRestart=always\nRestartSec=500ms\n",
    );
    put(
        "/usr/lib/systemd/system/bootunit-watch.service.d/sooner.conf",
        "[Service]\nRestartSec=100ms\n",
    );
    for path in ["/data/.keep", "/etc/kubelet.d/host"] {
        put(path, "host\n");
    }
    for (part, content) in SHARED {
        put(&part.path(0), content);
    }
    for unit in 0..UNITS {
        let name = format!("spare{unit}");
        service(
            &name,
            &format!("[Service]\nExecStart=/usr/local/bin/stand-in {name} stay\n"),
        );
        for path in [
            Part::Host.path(unit),
            Part::Disk.path(unit),
            Part::Absent.path(unit),
            format!("/usr/share/host/u{unit}"),
        ] {
            put(&path, "host\n");
        }
    }
}
