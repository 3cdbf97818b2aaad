//! `--node-config`, `--units` and `--before`.

use lab::Run;

use crate::bench::{Bench, SYSTEM, TOKEN, unit};

#[test]
fn only_the_config_and_the_files_that_it_names_are_baked() {
    let bench = Bench::new();
    bench.write("node/admin.conf", "an administrator's kubeconfig");
    let warnings = bench.bake("--dir root --node-config node");
    assert!(warnings.contains("root holds a token"), "{warnings}");
    assert_eq!(
        bench.sh("ls root/etc/bootunit"),
        "ca.crt\nconfig.yaml\ntoken"
    );
    assert_eq!(
        bench.read("root/etc/bootunit/config.yaml"),
        bench.read("node/config.yaml")
    );
}

#[test]
fn a_token_beside_the_config_is_baked_as_the_node_would_use_it() {
    let bench = Bench::new();
    bench.write(
        "node/config.yaml",
        "server: https://127.0.0.1\ncaFile: ca.crt\n",
    );
    let warnings = bench.bake("--dir root --node-config node");
    assert!(warnings.contains("holds a token"), "{warnings}");
    assert_eq!(bench.text("root/etc/bootunit/token"), TOKEN);
}

#[test]
fn a_setting_given_as_a_flag_is_refused_and_not_dropped() {
    Bench::new().refuses("--dir root --deadline 30s", &["--node-config"]);
}

#[test]
fn what_is_baked_to_no_purpose_gets_a_warning() {
    let bench = Bench::new();
    bench.write(
        "mixed.yaml",
        unit("a") + "---\napiVersion: v1\nkind: Secret\n",
    );
    bench.write("user.yaml", unit("b") + "  scope: User\n");
    let warnings = bench.bake("--dir root --units mixed.yaml user.yaml");
    assert!(warnings.contains("mixed.yaml is baked whole"), "{warnings}");
    assert!(warnings.contains("Unit b has scope User"), "{warnings}");
}

#[test]
fn an_install_section_that_would_be_ignored_gets_a_warning() {
    let bench = Bench::new();
    let text = unit("a")
        .replace("/etc/a", "/etc/systemd/system/a.service")
        .replace("hello", r#""[Install]\nRequiredBy=kubelet.service""#);
    bench.write("a.yaml", text);
    let warnings = bench.bake("--dir root --units a.yaml");
    assert!(warnings.contains("`required: true`"), "{warnings}");
}

#[test]
fn a_file_is_found_by_its_path_on_the_node_too() {
    let bench = Bench::new();
    bench.write(
        "node/config.yaml",
        "server: https://127.0.0.1\ntokenFile: /etc/bootunit/token\ncaFile: /etc/pki/ca.crt\n",
    );
    bench.bake("--dir root --node-config node");
    assert_eq!(bench.sh("ls root/etc/bootunit"), "config.yaml\ntoken");
    assert_eq!(bench.text("root/etc/bootunit/token"), TOKEN);
}

#[test]
fn a_kubeconfig_comes_with_the_files_that_it_names() {
    let bench = Bench::new();
    bench.sh("rm node/token");
    bench.write("node/config.yaml", "kubeconfig: ./kube/config\n");
    bench.write(
        "node/kube/config",
        "clusters: [{name: c, cluster: {certificate-authority: ../ca.crt}}]\n\
         users: [{name: u, user: {client-certificate: pki/node.crt, client-key: pki/node.key}}]\n",
    );
    bench.write("node/kube/pki/node.crt", "certificate");
    bench.write("node/kube/pki/node.key", "key");
    let warnings = bench.bake("--dir root --node-config node");
    assert!(warnings.contains("a private key"), "{warnings}");
    assert_eq!(
        bench.sh(r"find root/etc/bootunit -type f -printf '%P %m\n' | sort"),
        "ca.crt 644\nconfig.yaml 644\nkube/config 600\nkube/pki/node.crt 644\nkube/pki/node.key 600"
    );
}

#[test]
fn a_config_that_would_fail_on_the_node_is_refused() {
    let bench = Bench::new();
    let server = "server: https://127.0.0.1\ncaFile: ca.crt";
    bench.write("node/blank", "\n");
    for (config, words) in [
        (
            "sever: https://127.0.0.1".to_owned(),
            ["config.yaml", "sever"],
        ),
        ("deadline: soon".to_owned(), ["config.yaml", "deadline"]),
        (
            format!("{server}\ntokenFile: absent"),
            ["tokenFile", "node/absent"],
        ),
        (
            format!("{server}\ntokenFile: ../motd.yaml"),
            ["tokenFile", "outside"],
        ),
        (
            format!("{server}\ntokenFile: blank"),
            ["node/blank", "empty"],
        ),
    ] {
        bench.write("node/config.yaml", config);
        bench.refuses("--dir root --node-config node", &words);
    }
    bench.refuses(
        "--dir root --node-config .",
        &["config.yaml", "install --out"],
    );
    bench.refuses(
        "--dir root --node-config node/config.yaml",
        &["install --out"],
    );
}

#[test]
fn the_replay_waits_for_the_mount_of_a_configured_state_directory() {
    let bench = Bench::new();
    bench.write("node/config.yaml", "stateDir: /data/node-state\n");
    bench.bake("--dir root --node-config node");
    let drop_in = bench.text(&format!(
        "root/{SYSTEM}/bootunit-replay.service.d/state-dir.conf"
    ));
    assert!(drop_in.ends_with("\nAfter=data.mount data-node\\x2dstate.mount\n"));
}

#[test]
fn baked_units_are_the_nodes_local_units() {
    let bench = Bench::new();
    bench.write("units/a.yml", unit("a"));
    bench.write("units/a.yml~", "an editor's backup");
    bench.write("units/README.md", "notes");
    bench.write("other/a.yml", unit("b"));
    bench.write("c.txt", unit("c"));
    bench.bake("--dir root --units units --units other --units motd.yaml --units c.txt --units units/a.yml");
    let mut apply = std::process::Command::new(lab::binary());
    apply.args(["apply", "--offline", "--node-name", "n1", "--root"]);
    apply.arg(bench.path("root")).run().ok();
    assert_eq!(bench.sh("cd root/etc; cat a b c motd"), "hello".repeat(4));
    assert_eq!(bench.sh("ls root/usr/lib/bootunit/units.d | wc -l"), "4");
}

#[test]
fn units_that_would_fail_on_the_node_are_refused() {
    let bench = Bench::new();
    bench.write("typo.yaml", unit("a").replace("content", "contnet"));
    bench.write("relative.yaml", unit("a").replace("/etc/a", "etc/a"));
    bench.write("broken.yaml", "spec: [");
    bench.write("twin.yaml", unit("motd").replace("hello", "bye"));
    bench.write("pod.yaml", "apiVersion: v1\nkind: Pod\n");
    bench.write("empty/README.md", "");
    for (path, cause) in [
        ("typo.yaml", "contnet"),
        ("relative.yaml", "absolute"),
        ("broken.yaml", "line"),
        ("twin.yaml", "motd.yaml"),
        ("pod.yaml", "no Unit"),
        ("empty", "no Unit"),
        ("absent", "No such file"),
    ] {
        bench.refuses(
            &format!("--dir root --units motd.yaml --units {path}"),
            &[path, cause],
        );
    }
}

#[test]
fn each_before_gets_kubelets_drop_in() {
    let bench = Bench::new();
    bench.bake("--dir root --before k3s.service --before k3s-agent");
    let drop_in = |unit| bench.text(&format!("root/{SYSTEM}/{unit}.service.d/10-bootunit.conf"));
    assert_eq!(drop_in("k3s"), drop_in("kubelet"));
    assert_eq!(drop_in("k3s-agent"), drop_in("kubelet"));
}

#[test]
fn a_before_that_cannot_wait_for_bootunit_is_refused() {
    let bench = Bench::new();
    for (name, cause) in [
        ("../k3s.service", "no systemd unit's name"),
        (".service", "no systemd unit's name"),
        ("k3s*", "no systemd unit's name"),
        ("docker.socket", "wait for each other"),
        ("sysinit.target", "wait for each other"),
        ("bootunit-replay", "before itself"),
    ] {
        bench.refuses(&format!("--dir root --before {name}"), &[name, cause]);
    }
}
