//! Bad edits for kubelet among three nodes with a real systemd: each stops at the first.

use lab::{Container, ControlPlane, Shell, wait_for};
use serde_json::{Value, json};

use crate::cut_off::put;
use crate::node::{Image, Node, image};

/// It needs its config once it has had one.
const KUBELET: &str = r#"
echo "$(cut -d' ' -f1 /proc/uptime) $(cat /etc/kubelet.conf)" >>/run/starts
[ -e /etc/kubelet.conf ] && touch /run/needs-config
[ -e /etc/kubelet.conf ] || [ ! -e /run/needs-config ] || exit 1
case $(cat /etc/kubelet.conf) in
    bad) exit 1 ;;
    late) sleep 3; exit 1 ;;
esac
exec sleep infinity
"#;

fn for_kubelet(path: &str, content: &str) -> Value {
    let files = json!([{"path": path, "content": content}]);
    json!({"files": files, "restart": ["kubelet.service"], "minReadySeconds": 1})
}

/// On how many of them kubelet has started with this config.
fn reached(nodes: &[Container], config: &str) -> usize {
    let has_had = |node: &&Container| {
        let starts = node.read("/run/starts");
        starts
            .lines()
            .any(|line| line.split_once(' ').unwrap().1 == config)
    };
    nodes.iter().filter(has_had).count()
}

#[test]
fn a_bad_edit_a_late_death_and_a_mistyped_selector_each_stop_at_the_first_node() {
    let plane = ControlPlane::start();
    let config = plane.install();
    put(&plane, "config", for_kubelet("/etc/kubelet.conf", "good"));
    let nodes = ["n1", "n2", "n3"].map(|name| {
        plane.create("/api/v1/nodes", &json!({"metadata": {"name": name}}));
        let service = "[Service]\nExecStart=/bin/sh /etc/kubelet\n";
        let image = image().network(&plane).hostname(name);
        image
            .file("/etc/kubelet", KUBELET)
            .file("/usr/lib/systemd/system/kubelet.service", service)
            .file(
                "/usr/lib/bootunit/config.d/lab.yaml",
                "confirmTimeout: 8s\n",
            )
            .enable("kubelet")
            .bake(&["--node-config", config.to_str().unwrap()])
            .boot()
    });
    let last_good = || plane.get(&["unit", "config"])["status"]["lastGoodSpec"].clone();
    wait_for("the proof", || last_good().is_object());
    let good = last_good();

    let mut mistyped = for_kubelet("/etc/kubelet.conf", "good");
    mistyped["nodeLabelSelector"] = json!({"matchLabels": {"a": "typo"}});
    for (spec, config) in [
        (for_kubelet("/etc/kubelet.conf", "bad"), "bad"),
        (for_kubelet("/etc/kubelet.conf", "late"), "late"),
        (mistyped, ""),
    ] {
        put(&plane, "config", spec);
        let waited = plane.as_admin(&["wait", "config"]);
        assert!(waited.stderr.contains("failed on"), "{waited}");
        wait_for("the halt", || {
            let messages = nodes
                .iter()
                .map(|it| it.status("config")["message"].to_string());
            messages.filter(|it| it.contains("has halted")).count() == 2
        });
        assert_eq!(reached(&nodes, config), 1, "{config}");
        wait_for("the good config", || {
            let is_well = |node: &Container| {
                node.read("/run/starts").ends_with(" good\n")
                    && node.property("kubelet.service", "ActiveState") == "active"
            };
            nodes.iter().all(is_well)
        });
        assert_eq!(last_good(), good);
    }

    // Two Units in one commit disturb no more nodes than one.
    put(&plane, "config", for_kubelet("/etc/kubelet.conf", "better"));
    put(&plane, "flags", for_kubelet("/etc/flags", "new"));
    plane.as_admin(&["wait", "--all"]).ok();
    let mut restarts = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let starts = node.read("/run/starts");
        let times = starts
            .lines()
            .filter_map(|line| line.strip_suffix(" better"));
        restarts.extend(times.map(|time| (time.parse::<f64>().unwrap(), index)));
    }
    restarts.sort_by(|a, b| a.0.total_cmp(&b.0));
    let handovers = restarts.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    let gaps = Vec::from_iter(handovers.map(|pair| pair[1].0 - pair[0].0));
    assert!(
        gaps[0] >= 8.0 && gaps.iter().all(|gap| *gap >= 1.0),
        "{restarts:?}"
    );
}
