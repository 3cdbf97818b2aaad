//! A node as minikube's docker driver makes it: a container whose root persists, whose boot id never
//! changes, and whose `/etc/hosts` is a bind mount. No Docker engine runs, so the test plays minikube.

use std::process::Command;

use lab::{Container, ContainerBuilder, ControlPlane, Run, Shell, wait_for};
use serde_json::{Value, json};

use crate::node::{Image, Node, image};

fn unit(name: &str, spec: Value) -> String {
    json!({"apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

fn greeting(name: &str) -> String {
    unit(
        name,
        json!({"files": [{"path": format!("/etc/{name}"), "content": name}]}),
    )
}

fn kic() -> ContainerBuilder {
    image().like_docker()
}

/// Runs `bootunit bake` on the workstation's `~/.minikube/files`, which the node sees as `/srv/files`.
/// The other files in `args` are in `/srv` too.
fn bake(node: &Container, args: &[&str]) -> String {
    let mut bake = Command::new(lab::binary());
    bake.args(["bake", "--minikube", "--dir"]);
    for arg in ["files"].iter().chain(args) {
        match arg.starts_with("--") {
            true => bake.arg(arg),
            false => bake.arg(node.path("/srv").join(arg)),
        };
    }
    bake.run().ok()
}

/// As `minikube start` does: it writes regular files in place, deletes none, and restarts the runtime.
fn minikube_start(node: &Container) {
    node.sh(
        "cd /srv/files; find . -type f -print0 | xargs -0 cp -p --parents -t /
             systemctl daemon-reload; systemctl restart containerd",
    );
}

#[test]
fn a_new_bake_takes_over_from_the_running_one_and_what_it_dropped_goes() {
    let mut node = kic()
        .stand_in("containerd", "cat /etc/kept /etc/dropped")
        .enable("containerd")
        .file("/srv/kept.yaml", greeting("kept"))
        .file("/srv/dropped.yaml", greeting("dropped"))
        .file(
            "/srv/newer",
            [std::fs::read(lab::binary()).unwrap(), b"newer".into()].concat(),
        )
        .boot();
    bake(&node, &["--units", "kept.yaml", "dropped.yaml"]);
    minikube_start(&node);
    assert_eq!(node.saw("containerd", 2), "keptdropped");

    // After a stop, the old program is running again before minikube copies anything.
    node.reboot();
    assert_eq!(node.saw("containerd", 1), "keptdropped");
    assert_eq!(node.property("bootunit-watch", "ActiveState"), "active");
    bake(&node, &["--units", "kept.yaml", "--binary", "newer"]);
    minikube_start(&node);
    assert!(
        node.saw("containerd", 2)
            .starts_with("keptcat: /etc/dropped")
    );
    let watcher = "/proc/$(systemctl show --value -p MainPID bootunit-watch)/exe";
    wait_for("the new watcher", || {
        node.succeeds(&format!("cmp /srv/newer {watcher}"))
    });
    assert_eq!(node.sh("ls /usr/lib/bootunit/bootunit-* | wc -l"), "1");
    assert!(node.status("dropped").is_null());

    let run = node.property("bootunit-watch", "InvocationID");
    minikube_start(&node);
    assert_eq!(node.property("bootunit-watch", "InvocationID"), run);
}

#[test]
fn the_advice_of_bake_remove_leaves_the_node_as_it_was() {
    let mut node = kic()
        .stand_in("containerd", "true")
        .file("/srv/kept.yaml", greeting("kept"))
        .boot();
    let listing = "find /etc /usr/bin /usr/lib/bootunit /usr/lib/systemd ! -type d | sort";
    let before = node.sh(listing);
    bake(&node, &["--units", "kept.yaml"]);
    minikube_start(&node);
    assert_eq!(node.read("/etc/kept"), "kept");

    let advice = bake(&node, &["--remove"]);
    assert_eq!(node.sh("ls -A /srv/files"), "");
    node.sh(&advice.split('\'').nth(1).unwrap().replace("sudo ", ""));
    assert_eq!(node.sh(listing), before);
    node.sh("systemctl restart containerd");
    node.reboot();
    assert_eq!(
        node.sh("systemctl list-units --all --no-legend 'bootunit*'"),
        ""
    );
}

#[test]
fn docker_gets_a_merged_setting_with_no_restart_but_minikubes_own() {
    let mirror = json!({
        "files": [{"path": "/etc/docker/daemon.json", "strategy": "MergeJson", "content": r#"{"mirror": 1}"#}],
        "restart": ["docker.service"],
    });
    let after = "[Unit]\nWants=containerd.service\nAfter=containerd.service\n";
    let node = kic()
        .stand_in("containerd", "true")
        .stand_in("docker", "cat /etc/docker/daemon.json")
        .file("/etc/systemd/system/docker.service.d/after.conf", after)
        .file("/etc/docker/daemon.json", "{}")
        .file("/srv/mirror.yaml", unit("mirror", mirror))
        .boot();
    node.sh("systemctl restart docker");
    bake(&node, &["--units", "mirror.yaml"]);
    minikube_start(&node);
    node.sh("systemctl stop containerd");
    node.write("/etc/docker/daemon.json", r#"{"theirs": 2}"#);
    node.sh("systemctl restart docker");
    let config: Value = serde_json::from_str(&node.saw("docker", 2)).unwrap();
    assert_eq!(config, json!({"theirs": 2, "mirror": 1}));
    wait_for("the Unit to be good", || {
        node.status("mirror")["good"] == true
    });
    assert_eq!(node.starts("docker"), 2);
}

#[test]
fn a_unit_may_restart_the_runtime_whose_start_runs_the_replay() {
    let config = |content: &str| {
        let files = json!([{"path": "/etc/runtime.conf", "content": content}]);
        unit(
            "runtime",
            json!({"files": files, "restart": ["containerd.service"]}),
        )
    };
    let node = kic()
        .stand_in("containerd", "cat /etc/runtime.conf")
        .stand_in("docker", "true")
        .file("/srv/runtime.yaml", config("baked"))
        .boot();
    bake(&node, &["--units", "runtime.yaml"]);
    minikube_start(&node);
    assert_eq!(node.saw("containerd", 1), "baked");
    node.apply(&config("by apply"));
    assert_eq!(node.saw("containerd", 2), "by apply");

    node.sh("systemctl stop bootunit-watch");
    node.write(
        "/etc/bootunit/units.d/example.yaml",
        config("by the replay"),
    );
    node.sh("systemctl start docker");
    assert_eq!(node.saw("containerd", 3), "by the replay");
    wait_for("the Unit to be good", || {
        node.status("runtime")["good"] == true
    });
    assert_eq!(node.starts("containerd"), 3);
    assert!(!node.journal("bootunit-replay").contains("Failed"));
}

#[test]
fn a_bind_mounted_hosts_file_is_appended_to_in_place_and_restored() {
    let line = "192.0.2.1 registry.example\n";
    let hosts = json!({"files": [{"path": "/etc/hosts", "strategy": "Append", "content": line}]});
    let mut node = kic().bake(&[]).boot();
    let (original, facts) = (
        node.read("/etc/hosts"),
        "stat -c '%i %a' /etc/hosts; mountpoint /etc/hosts",
    );
    let before = node.sh(facts);
    node.apply(&unit("hosts", hosts));
    assert_eq!(node.read("/etc/hosts"), format!("{original}{line}"));

    // The engine writes the file anew at each start, and minikube adds to it.
    node.reboot();
    assert_eq!(node.read("/etc/hosts"), format!("{original}{line}"));
    node.sh("echo '192.0.2.2 theirs' >>/etc/hosts");
    node.remove();
    assert_eq!(
        node.read("/etc/hosts"),
        format!("{original}192.0.2.2 theirs\n")
    );
    assert_eq!(node.sh(facts), before);
}

#[test]
fn a_mounted_file_that_is_full_or_read_only_fails_its_unit_and_stays_as_it_was() {
    let node = kic().bake(&[]).boot();
    node.sh("systemctl stop bootunit-watch; mkdir /run/small; mount -t tmpfs -o size=4k tmpfs /run/small
             echo theirs >/run/small/file; touch /etc/mounted; mount --bind /run/small/file /etc/mounted");
    let fails_with = |content: &str, cause: &str| {
        let spec =
            json!({"files": [{"path": "/etc/mounted", "strategy": "Append", "content": content}]});
        node.write("/etc/bootunit/units.d/example.yaml", unit("more", spec));
        let output = node.run("bootunit apply");
        assert!(
            output.status == 1 && output.stderr.contains(cause),
            "{output}"
        );
        assert_eq!(
            node.sh("cat /etc/mounted; stat -c %a /etc/mounted"),
            "theirs\n644"
        );
    };
    fails_with(&"x".repeat(9000), "No space left");
    node.sh("mount -o remount,bind,ro /etc/mounted");
    fails_with("ours", "Read-only");
}

#[test]
fn a_sysctl_in_a_container_comes_with_a_warning() {
    let node = kic().bake(&[]).boot();
    // The value that it has already, so that nothing is written to the host's kernel.
    let value = node.sh("cat /proc/sys/vm/swappiness");
    node.apply(&unit("swap", json!({"sysctl": {"vm.swappiness": value}})));
    let words = "change the machine that runs it";
    let status = node.run("bootunit status");
    assert!(
        status.stderr.starts_with("warning: Unit swap: ") && status.stderr.contains(words),
        "{status}"
    );
    assert!(
        node.status("swap")["message"]
            .as_str()
            .unwrap()
            .contains(words)
    );

    node.apply(&greeting("swap"));
    assert_eq!(node.run("bootunit status").stderr, "");
}

#[test]
fn a_job_runs_again_when_the_container_restarts() {
    const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
    let plane = ControlPlane::start();
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.invalid/setup"}]});
    let spec = json!({"suspend": true, "template": {"spec": pod}});
    plane.create(JOBS, &json!({"metadata": {"name": "setup"}, "spec": spec}));
    let config = plane.install();
    plane.as_admin(&["allow-job", "default/setup"]).ok();
    plane.apply(&unit("setup", json!({"job": {"name": "setup"}})));
    let next_copy = |known: &Value| {
        lab::wait_for_some("a new copy of the Job", || {
            let copies = plane.fetch(&format!("{JOBS}?labelSelector=bootunit.dev/unit=setup"))?;
            let mut names = copies["items"]
                .as_array()?
                .iter()
                .map(|copy| &copy["metadata"]["name"]);
            names.find(|name| *name != known).cloned()
        })
    };
    let mut node = kic()
        .network(&plane)
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    let (first, boot_id) = (
        next_copy(&Value::Null),
        node.read("/proc/sys/kernel/random/boot_id"),
    );
    node.reboot();
    assert_eq!(node.read("/proc/sys/kernel/random/boot_id"), boot_id);
    next_copy(&first);
}
