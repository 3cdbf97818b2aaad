//! Where settings come from, and what a wrong one gets.

use crate::root::*;
use lab::Run;
use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::json;

const CONFIG: &str = "/etc/bootunit/config.yaml";

#[test]
fn each_source_of_settings_beats_the_one_before() {
    let root = Root::new();
    let node = |flags: &[&str]| {
        root.run(&[&["apply", "-o", "json"], flags].concat()).json()["node"].clone()
    };
    assert_eq!(node(&[]), "node-1");
    root.write(
        "/usr/lib/bootunit/config.d/10-image.yaml",
        "nodeName: image\n",
    );
    assert_eq!(node(&[]), "image");
    root.write(CONFIG, "\u{feff}# saved on Windows\r\nnodeName: config\r\n");
    assert_eq!(node(&[]), "config");
    root.write("/other.json", r#"{"nodeName": "other"}"#);
    assert_eq!(
        node(&["--config", root.path("/other.json").to_str().unwrap()]),
        "other"
    );
    for word in ["bootunit.node-name=kernel", "bootunit.nodeName=\"kernel\""] {
        root.write("/proc/cmdline", format!("ro x=\"a bootunit.off\" {word}\n"));
        assert_eq!(node(&[]), "kernel");
    }
    assert_eq!(node(&["--node-name", "flag"]), "flag");
}

#[test]
fn a_configured_path_is_inside_the_root_and_a_flags_is_not() {
    let root = Root::new();
    let outside = Root::new();
    root.write(CONFIG, "stateDir: /data/state\n");
    root.files("a", &[file("/etc/x", "")]);
    root.files("b", &[file("/data/state/ledger", "")]);
    assert_has(&root.apply_failing("b"), &["own files"]);
    assert!(root.exists("/data/state/ledger") && !root.exists(STATE));
    root.delete("b");
    root.run(&[
        "apply",
        "--state-dir",
        outside.path("/state").to_str().unwrap(),
    ])
    .ok();
    assert!(outside.exists("/state/ledger"));
}

#[test]
fn a_wrong_config_exits_2_and_touches_nothing() {
    let root = Root::new();
    root.files("a", &[file("/etc/x", "")]);
    for (config, cause) in [
        ("sever: x\n", "`sever`"),
        ("deadline: soon\n", "deadline"),
        ("deadline: 0\n", "deadline"),
        ("nodeName: A_B\n", "nodeName"),
        ("stateDir: \"\"\n", "stateDir"),
        ("server: http://127.0.0.1:1\n", "https://"),
        ("server: 127.0.0.1:99999\ncaFile: ca.crt\n", "server"),
        ("server: https://127.0.0.1:1\n", "caFile"),
        ("caCertHash: abc\n", "sha256:"),
        ("token: abcdef.0123456789abcdef\n", "tokenFile"),
        ("requireSync: maybe\n", "requireSync"),
        ("nodeName: a\nnodeName: b\n", "line 2"),
        ("nodeName: a\n---\nnodeName: b\n", "second document"),
        ("- nodeName\n", "settings"),
    ] {
        root.write(CONFIG, config);
        let output = root.command(&["apply", "--offline"]).run();
        assert_eq!(
            (output.status, &*output.stdout),
            (2, ""),
            "{config}{output}"
        );
        assert_has(&output.stderr, &[cause]);
        assert!(!output.stderr.contains("0123456789abcdef") && !root.exists("/etc/x"));
    }
}

#[test]
fn a_config_that_cannot_be_read_is_not_taken_for_none() {
    let root = Root::new();
    root.link(CONFIG, "/not-mounted/config.yaml");
    let output = root.try_apply();
    assert_eq!(output.status, 2, "{output}");
    assert_has(&output.stderr, &["config.yaml"]);
}

#[test]
fn a_wrong_call_exits_2() {
    let root = Root::new();
    root.write("/huge.yaml", "#".repeat(2 << 20));
    let huge = root.path("/huge.yaml");
    for args in [
        &["apply", "--no-such-flag"][..],
        &["apply", "-o", "xml"],
        &["apply", "-f", "/no/such.yaml"],
        &["apply", "--config", "/no/such.yaml"],
        &["apply", "--config", huge.to_str().unwrap()],
        &["apply", "--deadline", "soon"],
        &["disable", "../x"],
        &["check"],
    ] {
        let output = root.command(args).run();
        assert_eq!((output.status, &*output.stdout), (2, ""), "{output}");
    }
    let mut command = std::process::Command::new(lab::binary());
    assert_eq!(
        command.args(["apply", "--root", "/no/such"]).run().status,
        2
    );
}

#[test]
fn a_mistake_on_the_kernel_command_line_costs_no_boot() {
    let root = Root::new();
    root.files("a", &[file("/etc/x", "")]);
    for word in [
        "bootunit.deadline=soon",
        "bootunit.typo",
        "bootunit.stateDir=",
        "bootunit.token=abcdef.0123456789abcdef",
    ] {
        root.write("/proc/cmdline", word);
        let stderr = root.apply().stderr;
        assert_has(&stderr, &["ignoring", word.split('=').next().unwrap()]);
        assert!(!stderr.contains("0123456789abcdef"));
    }
}

#[test]
fn a_unit_goes_when_the_configured_labels_deselect_it() {
    let root = Root::new();
    let labels = json!({"disk": "ssd", "kubernetes.io/hostname": "node-1"});
    root.unit(
        "a",
        json!({"files": [file("/etc/x", "")], "nodeLabelSelector": {"matchLabels": labels}}),
    );
    for (disk, laid) in [("ssd", true), ("hdd", false)] {
        root.write(CONFIG, format!("nodeLabels: {{disk: {disk}}}\n"));
        root.apply();
        assert_eq!(root.exists("/etc/x"), laid);
    }
}

/// Puts a FIFO and a directory at `path` in turn, and calls `check` with each.
fn with_each_irregular_file(root: &Root, path: &str, check: impl Fn()) {
    let sound = root.read(path);
    root.remove(path);
    mkfifo(&root.path(path), Mode::S_IRWXU).unwrap();
    check();
    root.remove(path);
    root.mkdir(path, 0o755);
    check();
    root.remove(path);
    root.write(path, sound);
}

#[test]
fn a_config_that_is_no_regular_file_is_an_error_and_holds_nothing() {
    let root = Root::new();
    for path in [CONFIG, "/usr/lib/bootunit/config.d/10-image.yaml"] {
        root.write(path, "");
        with_each_irregular_file(&root, path, || {
            let output = root.try_apply();
            assert_eq!(output.status, 2, "{output}");
            assert_has(&output.stderr, &[path, "not a regular file"]);
        });
    }
    let device = root.run(&["apply", "--config", "/dev/zero"]);
    assert_has(&device.stderr, &["/dev/zero", "not a regular file"]);
    root.run(&["apply", "--config", "/dev/null"]).ok();

    root.write("/proc/cmdline", "");
    with_each_irregular_file(&root, "/proc/cmdline", || drop(root.apply()));
}

/// A server that hangs up on each connection, and its address.
fn server_that_hangs_up() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    address
}

fn kubeconfig(server: &str, ca: &str, user: serde_json::Value) -> String {
    json!({
        "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority": ca}}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    })
    .to_string()
}

#[test]
fn a_credential_that_is_no_regular_file_is_named_and_local_units_are_laid() {
    let server = server_that_hangs_up();
    let direct = format!("server: {server}\ncaFile: /ca\ntokenFile: /token\n");
    let no_token = format!("server: {server}\ncaFile: /ca\n");
    let by_token = json!({"tokenFile": "/token"});
    let by_key = json!({"client-certificate": "/crt", "client-key": "/key"});
    let indirect = "kubeconfig: /kubeconfig\n";
    let kubelets = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    for (config, user, path) in [
        (&*direct, &by_token, "/ca"),
        (&direct, &by_token, "/token"),
        (&no_token, &by_token, kubelets),
        (indirect, &by_token, "/kubeconfig"),
        (indirect, &by_token, "/ca"),
        (indirect, &by_token, "/token"),
        (indirect, &by_key, "/crt"),
        (indirect, &by_key, "/key"),
    ] {
        let root = Root::new();
        root.files("a", &[file("/etc/x", "")]);
        root.write(CONFIG, config);
        for path in [path, "/crt", "/key"] {
            root.write(path, "");
        }
        root.write("/ca", include_str!("../bake/ca.crt"));
        root.write("/token", "abcdef.0123456789abcdef");
        root.write("/kubeconfig", kubeconfig(&server, "/ca", user.clone()));
        with_each_irregular_file(&root, path, || {
            let cause = root.apply().json()["sourceError"].to_string();
            assert_has(&cause, &[&format!("{path}: it is not a regular file")]);
        });
    }
}

#[test]
fn a_workstation_reads_from_pipes() {
    let server = server_that_hangs_up();
    let piped = |script: &str, text: &str| {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", script]).arg(lab::binary()).arg(text);
        bash.arg(include_str!("../bake/ca.crt")).run()
    };
    let unit = manifest("a", json!({"files": [file("/etc/x", "")]})).to_string();
    assert_eq!(piped(r#""$0" check <(echo "$1")"#, &unit).ok(), "a: ok");

    let output = piped(
        r#""$0" status --cluster --kubeconfig <(echo "$1") 3< <(echo "$2")"#,
        &kubeconfig(&server, "/dev/fd/3", json!({"token": "t"})),
    );
    // A kubeconfig that can't be read exits with 2, before any connection.
    assert_eq!(output.status, 1, "{output}");
    assert_has(&output.stderr, &[&server]);
}
