//! The lab's own promises: what its machines look like, and that it leaves nothing behind.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use lab::{Container, ControlPlane, Run, Sandbox, Shell, Signal, Systemd, wait_for};

#[test]
fn a_sandbox_ends_what_it_started_and_hides_its_ports() {
    let sandbox = Sandbox::new();
    let daemon = "setsid sleep 1000 >/dev/null 2>&1 & echo $!";
    let pid = sandbox.command("sh").args(["-c", daemon]).run().ok();
    let listener = sandbox.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    assert!(sandbox.enter(|| TcpStream::connect(address)).is_ok());
    assert!(
        Sandbox::new()
            .enter(|| TcpStream::connect(address))
            .is_err()
    );

    let dir = sandbox.dir().to_owned();
    drop(sandbox);
    assert!(!dir.exists());
    assert!(!Path::new(&format!("/proc/{pid}/exe")).exists());
}

#[test]
fn a_control_plane_keeps_its_objects_on_another_port() {
    let plane = ControlPlane::start();
    plane.bootstrap_token("system:bootstrappers:test");
    let join = plane
        .kubeadm(&["token", "create", "--print-join-command"])
        .ok();
    assert!(join.contains(&plane.ca().pin()), "{join}");
    plane.apply("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: kept}");

    plane.stop();
    assert_eq!(plane.request("GET", "/readyz", None).0, 0);
    plane.resume_on(7443);
    assert_eq!(plane.get(&["configmap", "kept"])["kind"], "ConfigMap");
}

#[test]
fn a_container_forgets_etc_and_keeps_var_at_a_reboot() {
    for (systemd, version) in Systemd::ALL
        .into_iter()
        .zip([247..248, 252..253, 257..258, 262..999])
    {
        let mut node = Container::builder(systemd)
            .cmdline("a=b")
            .file("/etc/baked", "x")
            .boot();
        let banner = node.sh("systemctl --version");
        let number = banner.split(' ').nth(1).unwrap().parse::<u32>().unwrap();
        assert!(version.contains(&number), "{banner}");
        assert_eq!(node.sh("systemctl --failed --no-legend"), "");
        assert_eq!(node.sh("cat /proc/cmdline; stat -fc %T /etc"), "a=b\ntmpfs");
        assert_eq!(
            node.property("systemd-timesyncd", "UnitFileState"),
            "disabled"
        );
        node.add_user("alice");
        node.run_as("alice", "systemd-run --user --wait true").ok();
        let mut sleeper = node.spawn("sleep 1000");
        wait_for("sleep to start", || node.succeeds("pidof sleep"));
        sleeper.signal(Signal::SIGTERM);
        assert_eq!(sleeper.wait().status, 143);
        node.sh("touch /etc/lost /var/lib/kept");
        let boot_id = node.read("/proc/sys/kernel/random/boot_id");

        node.reboot();
        assert!(node.exists("/etc/baked") && node.exists("/var/lib/kept"));
        assert!(!node.exists("/etc/lost"));
        assert_ne!(node.read("/proc/sys/kernel/random/boot_id"), boot_id);
    }
}

#[test]
fn a_read_only_container_can_write_only_under_var() {
    let node = Container::builder(Systemd::V257).read_only().boot();
    assert!(!node.succeeds("touch /etc/x") && !node.succeeds("touch /usr/x"));
    node.sh("touch /var/lib/x /run/x /tmp/x");
    node.sh("mkdir /run/{u,w,m}; mount -t overlay o -o lowerdir=/etc,upperdir=/run/u,workdir=/run/w /run/m");
}

#[test]
fn a_killed_test_leaves_no_process_cgroup_or_file() {
    const NAME: &str = "a_killed_test_leaves_no_process_cgroup_or_file";
    if std::env::var_os("LAB_DIE").is_some() {
        let node = Container::builder(Systemd::V252).boot();
        eprintln!(
            "{}\n{}",
            node.path("/").display(),
            node.sandbox().dir().display()
        );
        nix::sys::signal::raise(Signal::SIGKILL).unwrap();
    }
    let mut test = Command::new(std::env::current_exe().unwrap());
    let died = test.args([NAME, "--nocapture"]).env("LAB_DIE", "1").run();
    assert_eq!(died.status, 137, "{died}");
    let paths: Vec<_> = died
        .stderr
        .lines()
        .filter(|line| line.starts_with('/'))
        .map(Path::new)
        .collect();
    let cgroup = lab::host::cgroup_root().join(paths[1].file_name().unwrap());
    for path in [paths[0], paths[1], &cgroup] {
        wait_for(&format!("{} to go", path.display()), || !path.exists());
    }
}

#[test]
fn a_container_survives_a_flood_on_its_console() {
    let node = Container::builder(Systemd::V257).boot();
    node.sh("timeout 60 sh -c 'seq 50000 >/dev/console'; systemctl daemon-reload");
}
