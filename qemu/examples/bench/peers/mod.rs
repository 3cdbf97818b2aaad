//! A container in which bootunit and each of its peers is ready to lay and start the same services.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::{Container, Run, Sandbox, Systemd};
use serde_json::json;

use crate::workload::{Cluster, Service, bare};

const PACKAGES: [&str; 5] = ["jq", "time", "cloud-init", "ignition", "policycoreutils"];

const SCRIPTS: [(&str, &str); 4] = [
    ("floor", include_str!("floor.sh")),
    ("script", include_str!("script.sh")),
    ("ignition", include_str!("ignition.sh")),
    ("cloud-init", include_str!("cloud-init.sh")),
];

/// Each peer is a program in `/var/bench`. Nothing runs at boot.
pub fn container(cluster: &Cluster, count: usize) -> Container {
    let files: Vec<_> = Service::first(count).flat_map(|one| one.files()).collect();
    let names: Vec<_> = Service::first(count).map(|one| one.name()).collect();
    let start = format!(
        "#!/bin/sh\n[ $# = 1 ] || systemctl daemon-reload && exec systemctl start {}\n",
        names.join(" ")
    );
    Container::builder(Systemd::V252)
        .packages(&PACKAGES)
        .network(&cluster.plane)
        .prepare(|image| {
            cluster.configure(image);
            let binary = fs::read(lab::binary()).expect("the binary can be read");
            program(&image.join("usr/bin/bootunit"), binary);
            for (name, text) in SCRIPTS.into_iter().chain([("start", start.as_str())]) {
                program(&image.join("var/bench").join(name), text);
            }
            bake_units(&cluster.plane, count, &image.join("var/bench/units.d"));
            for (path, content) in &files {
                lab::write(image.join(format!("var/bench/tree{path}")), content);
            }
        })
        .file("/var/bench/ignition.json", ignition_config(&files))
        // Debian's Ignition always relabels. With no contexts, that costs it the least.
        .file("/etc/selinux/config", "SELINUXTYPE=none\n")
        .file("/etc/selinux/none/contexts/files/file_contexts", "")
        .file("/etc/cloud/cloud-init.disabled", "")
        .file("/etc/cloud/cloud.cfg.d/99.cfg", include_str!("cloud.cfg"))
        .file("/var/bench/nocloud/meta-data", "instance-id: bench\n")
        .file("/var/bench/nocloud/user-data", cloud_config(&files))
        .boot()
}

/// Puts the services' Units into `dir`, as an image would have them.
fn bake_units(sandbox: &Sandbox, count: usize, dir: &Path) {
    let units = sandbox.fresh_path("units");
    let image = sandbox.fresh_path("image");
    for service in Service::first(count) {
        lab::write(
            units.join(service.name() + ".json"),
            service.unit().to_string(),
        );
    }
    let mut bake = bare(lab::binary());
    bake.args(["bake", "--units"])
        .arg(units)
        .arg("--dir")
        .arg(&image)
        .run()
        .ok();
    fs::rename(image.join("usr/lib/bootunit/units.d"), dir).expect("`bake` has made it");
}

fn program(path: &Path, content: impl AsRef<[u8]>) {
    lab::write(path, content);
    fs::set_permissions(path, Permissions::from_mode(0o755)).expect("it was just written");
}

fn ignition_config(files: &[(String, String)]) -> String {
    let files = files.iter().map(|(path, content)| {
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(content));
        json!({"path": path, "mode": 0o644, "contents": {"source": source}})
    });
    let storage = json!({"files": files.collect::<Vec<_>>()});
    json!({"ignition": {"version": "3.3.0"}, "storage": storage}).to_string()
}

fn cloud_config(files: &[(String, String)]) -> String {
    let files = files
        .iter()
        .map(|(path, content)| json!({"path": path, "content": content}));
    let config = json!({"write_files": files.collect::<Vec<_>>(), "runcmd": ["/var/bench/start"]});
    format!("#cloud-config\n{config}\n")
}
