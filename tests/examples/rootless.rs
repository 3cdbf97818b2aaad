//! `--user` under a real user manager, with the rootless k3s example.

use lab::{Container, ControlPlane, Shell, Systemd, wait_for, wait_for_some};
use serde_json::json;

use crate::node::{Image, Node, example};

const K3S: &str =
    "{ id -un; echo \"$@\"; cat \"$4\"; } >~/seen.new; mv ~/seen.new ~/seen; exec sleep infinity";
const STARTED: &str = "k3s\nserver --rootless --config /home/k3s/.config/k3s/config.yaml\nsnapshotter: fuse-overlayfs\n";

fn k3s_started(node: &Container) -> String {
    wait_for("k3s to start", || node.exists("/home/k3s/seen"));
    node.read("/home/k3s/seen")
}

#[test]
fn an_unprivileged_user_runs_k3s_from_their_own_directories() {
    for systemd in Systemd::ALL {
        let image = Container::builder(systemd).script("/usr/local/bin/k3s", K3S);
        let node = image.bake(&[]).boot();
        node.add_user("k3s");
        let as_user = |script: &str| node.run_as("k3s", script);
        node.write("/tmp/k3s.yaml", example("rootless-k3s/k3s"));
        as_user(
            "mkdir -p ~/.config/bootunit/units.d && cp /tmp/k3s.yaml ~/.config/bootunit/units.d \
             && systemctl --user enable --now bootunit-watch",
        )
        .ok();

        assert_eq!(k3s_started(&node), STARTED);
        wait_for("the user's own status", || {
            let status = as_user("bootunit status --user -o json").stdout;
            status.contains("rootless-k3s") && status.contains("Applied")
        });
        as_user("test -d ~/.local/state/bootunit -a -d $XDG_RUNTIME_DIR/bootunit").ok();
        assert_eq!(node.sh("find /home/k3s ! -user k3s"), "");
        assert!(node.status("rootless-k3s").is_null());

        as_user("rm ~/.config/bootunit/units.d/k3s.yaml && systemctl --user reload bootunit-watch")
            .ok();
        wait_for("k3s to stop and its files to go", || {
            !as_user("systemctl --user is-active k3s-rootless").success()
                && !node.exists("/home/k3s/.config/k3s")
                && !node.exists("/home/k3s/.config/systemd/user/k3s-rootless.service")
        });
    }
}

#[test]
fn the_xdg_variables_move_a_users_config_and_state() {
    let node = crate::node::image().bake(&[]).boot();
    node.add_user("ann");
    let unit = json!({
        "apiVersion": "core.systemd.warmmetal.tech/v1", "kind": "Unit", "metadata": {"name": "note"},
        "spec": {"scope": "User", "files": [{"path": "/home/ann/note", "content": "ours"}]},
    });
    let script = format!(
        "set -e; export XDG_CONFIG_HOME=~/c XDG_STATE_HOME=~/s
         mkdir -p c/bootunit/units.d; echo '{unit}' >c/bootunit/units.d/note.json; printf hers >note
         bootunit apply --user >/dev/null; cat note; test -d s/bootunit -a ! -e .local/state/bootunit
         bootunit reset --user >/dev/null; cat note"
    );
    assert_eq!(node.run_as("ann", &script).ok(), "ourshers");
}

#[test]
fn a_user_and_the_system_take_their_own_units_from_the_cluster_and_report_apart() {
    let plane = ControlPlane::start();
    let config = plane.install();
    plane.create("/api/v1/nodes", &json!({"metadata": {"name": "node-1"}}));
    plane.apply(&example("rootless-k3s/k3s"));
    plane.apply(&example("proxy"));
    let node = crate::node::image()
        .network(&plane)
        .script("/usr/local/bin/k3s", K3S)
        .bake(&["--node-config", config.to_str().unwrap()])
        .boot();
    node.add_user("k3s");
    node.sh("mkdir ~k3s/.config; cp -r /etc/bootunit ~k3s/.config; chown -R k3s: ~k3s/.config");
    node.run_as("k3s", "systemctl --user enable --now bootunit-watch")
        .ok();

    assert_eq!(k3s_started(&node), STARTED);
    let user = format!("node-1.user-{}", node.sh("id -u k3s"));
    for (report, unit) in [(&*user, "rootless-k3s"), ("node-1", "proxy")] {
        let units = wait_for_some(&format!("the report {report}"), || {
            let report =
                plane.fetch(&format!("/apis/bootunit.dev/v1alpha1/unitreports/{report}"))?;
            let units = report["status"]["units"].as_array()?.clone();
            (units.first()?["phase"] == "Applied").then_some(units)
        });
        assert_eq!(
            units.iter().map(|unit| &unit["name"]).collect::<Vec<_>>(),
            [unit]
        );
    }
}
