//! Runs the commands of the pages in `docs/guides`, word for word but for the server's address.
//! The cluster tier runs `first-unit.md`.

use std::path::PathBuf;
use std::{env, fs, os::unix::fs::symlink};

use lab::{ControlPlane, Output, Run, wait_for, wait_for_some};
use serde_json::json;

use crate::helm::assert_is_deploy;
use crate::jobs::finish_at;
use crate::node::Node;
use crate::team::{Team, assert_mentions, text};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// Someone who follows a page, in a directory of their own.
struct Reader<'a> {
    plane: &'a ControlPlane,
    dir: PathBuf,
    blocks: std::vec::IntoIter<String>,
}

impl<'a> Reader<'a> {
    fn new(plane: &'a ControlPlane) -> Self {
        let dir = plane.fresh_path("home");
        fs::create_dir_all(dir.join("bin")).unwrap();
        symlink(lab::binary(), dir.join("bin/bootunit")).unwrap();
        for program in [
            lab::helm(),
            lab::program("kubectl"),
            lab::program("kubeadm"),
        ] {
            symlink(&program, dir.join("bin").join(program.file_name().unwrap())).unwrap();
        }
        let blocks = Vec::new().into_iter();
        Self { plane, dir, blocks }
    }

    fn open(&mut self, page: &str) {
        assert_eq!(self.blocks.next(), None, "a block was not run");
        let text = fs::read_to_string(format!("{REPOSITORY}/docs/guides/{page}.md")).unwrap();
        let text = text.replace("https://10.0.0.5:6443", &self.plane.url());
        let blocks = text.split("```sh\n").skip(1);
        let blocks = blocks.map(|block| block.split_once("```").unwrap().0.to_owned());
        self.blocks = Vec::from_iter(blocks).into_iter();
    }

    fn sh(&self, script: &str) -> Output {
        let path = format!("{}/bin:{}", self.dir.display(), env::var("PATH").unwrap());
        let mut shell = self.plane.command("bash");
        shell
            .env("PATH", path)
            .env("HOME", &self.dir)
            .current_dir(&self.dir);
        shell.env("KUBECONFIG", self.plane.kubeconfig());
        shell.args(["-eo", "pipefail", "-c", script]).run()
    }

    /// Runs the page's next block.
    fn next(&mut self) -> Output {
        let block = self.blocks.next().expect("the page has another block");
        self.sh(&block)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.blocks.len() == 0,
            "a block was not run"
        );
    }
}

#[test]
fn a_fleet_with_no_disks_is_set_up_and_then_upgraded() {
    let plane = &ControlPlane::start();
    let mut reader = Reader::new(plane);
    reader
        .sh(
            "mkdir -p stock/usr/lib/systemd/system; cd stock; touch usr/lib/systemd/systemd
               find . | cpio -o -H newc >../initrd.img",
        )
        .ok();
    reader.open("no-disks");
    reader.next().ok();
    reader.next().ok();
    let boot = |reader: &Reader| {
        // The second `cpio` goes on where the first archive ends.
        reader.sh("rm -rf root; mkdir root; cd root; { cpio -i; zcat -f | cpio -idu; } <../bootunit.img").ok();
        let mut watch = plane.command(reader.dir.join("root/usr/bin/bootunit"));
        watch.args(["watch", "--node-name=n1", "--deadline=60s", "--root"]);
        plane.spawn(watch.arg(reader.dir.join("root")))
    };
    plane.create(crate::team::NODES, &json!({"metadata": {"name": "n1"}}));
    let node = boot(&reader);
    reader.next().ok();
    assert_eq!(reader.sh("cat root/etc/motd").ok(), "Managed by bootunit");
    assert!(plane.get(&["unit", "motd"])["status"]["lastGoodSpec"].is_object());

    let token = reader.sh("cat node/token").ok();
    reader.open("upgrading");
    assert_mentions(&reader.next().ok(), &["never expires"]);
    reader.next().ok();
    drop(node);
    let _node = boot(&reader);
    assert_mentions(
        &reader.next().ok(),
        &[env!("CARGO_PKG_VERSION"), "is good on 1 node"],
    );
    assert_eq!(reader.sh("cat node/token").ok(), token);
}

#[test]
fn gitops_installs_renames_secrets_and_lets_a_pipeline_look() {
    let plane = &ControlPlane::start();
    let mut reader = Reader::new(plane);
    symlink(REPOSITORY, reader.dir.join("bootunit")).unwrap();
    reader.open("gitops");
    reader.next().ok();
    reader.next().ok();
    assert_is_deploy(plane, &reader.sh("cat bootunit.yaml").ok());
    let managers = "kubectl get crds,clusterroles -o yaml --show-managed-fields";
    reader.next().ok();
    assert!(!reader.sh(managers).ok().contains("manager: bootunit"));

    let config = reader.dir.join("node");
    let team = Team {
        plane,
        name: "git",
        config,
    };
    let node = team.node(1);
    let _watch = node.watch();
    reader.next().ok();
    assert_eq!(node.read("/etc/login/password").unwrap(), "hunter2\n");
    an_edit_goes_to_the_canary_and_then_to_the_rest(&mut reader, &node);
    a_bad_secret_alone_fails_helms_upgrade(&mut reader, &node);
    helm_waits_for_the_copy_of_a_job(&mut reader, &node);

    reader.next().ok();
    let ci = plane.client_certificate("ci", &[]);
    lab::write(
        reader.dir.join("ci"),
        plane.ca().kubeconfig(&plane.url(), Some(&ci)),
    );
    let look = "export KUBECONFIG=ci; bootunit wait --all; bootunit status --cluster
                kubectl wait --for=condition=Ready units --all";
    wait_for("the pipeline's rights", || reader.sh(look).success());
    let write = reader.sh("KUBECONFIG=ci kubectl delete unit login");
    assert_mentions(&write.stderr, &["forbidden"]);

    reader
        .sh("kubectl create namespace argocd; kubectl -n argocd create configmap argocd-cm")
        .ok();
    reader.next().ok();
    let data = &plane.get(&["-n", "argocd", "configmap", "argocd-cm"])["data"];
    let check = &data["resource.customizations.health.core.systemd.warmmetal.tech_Unit"];
    assert_eq!(*check, include_str!("../../deploy/argocd/health.lua"));
}

fn an_edit_goes_to_the_canary_and_then_to_the_rest(reader: &mut Reader, canary: &Node) {
    let other = canary.team.node(2);
    let watch = other.watch();
    reader.sh("kubectl label node git-1 ring=canary").ok();
    reader.next().ok();
    assert_mentions(
        &reader.next().ok(),
        &["create /etc/motd on 1 node", "is held back from git-2"],
    );
    reader.next().ok();
    assert_eq!([canary.motd(), other.motd()], ["Managed by bootunit\n", ""]);
    assert_mentions(
        &reader.next().ok(),
        &[
            "gains git-2",
            "create /etc/motd on 1 node",
            "good on 2 nodes",
        ],
    );
    assert_eq!(other.motd(), canary.motd());
    drop(watch);
    reader.sh("kubectl delete node/git-2 unitreport/git-2").ok();
}

fn a_bad_secret_alone_fails_helms_upgrade(reader: &mut Reader, node: &Node) {
    let laid = || node.read("/etc/agent/config.json").unwrap();
    reader.next().ok();
    assert_mentions(&laid(), &["hunter2"]);
    let upgrade = |config: &str, timeout: &str| {
        lab::write(reader.dir.join("config.json"), config);
        let command = "helm upgrade agent ./agent --set-file config=config.json --wait";
        reader.sh(&format!("{command} --timeout={timeout}"))
    };
    let failed = upgrade("no JSON", "15s");
    assert!(!failed.success(), "{failed}");
    assert_mentions(&failed.stderr, &["agent", "failed on git-1"]);
    assert_mentions(&laid(), &["hunter2"]);

    upgrade(r#"{"token": "hunter3"}"#, "2m").ok();
    assert_mentions(&laid(), &["hunter3"]);
    let secrets = reader.sh("kubectl -n bootunit-system get secrets -o name");
    assert_eq!(secrets.ok().matches("secret/agent-").count(), 3);
}

/// No Job controller runs here, so the test ends the node's copy.
fn helm_waits_for_the_copy_of_a_job(reader: &mut Reader, node: &Node) {
    const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";
    let team = &node.team;
    std::thread::scope(|scope| {
        let helm = scope.spawn(|| reader.next());
        let copies = format!("{JOBS}?labelSelector=bootunit.dev/source-job=setup");
        let copy = wait_for_some("the node's copy", || team.items(&copies).pop());
        assert!(!helm.is_finished());
        let name = text(&copy["metadata"]["name"]);
        finish_at(team, &format!("{JOBS}/{name}"), true);
        helm.join().unwrap().ok();
    });
    let ready = "kubectl wait --for=condition=Ready --timeout=0 unit/setup";
    reader.sh(ready).ok();
}

#[test]
fn kubelet_is_changed_in_steps_and_a_failure_is_found() {
    const CONFIG: &str = "/var/lib/kubelet/config.yaml";
    let plane = &ControlPlane::start();
    let team = Team::alone(plane, "n");
    let mut nodes = [1, 2].map(|number| team.unregistered(number));
    for (node, name) in nodes.iter_mut().zip(["n1", "n2"]) {
        node.name = name.to_owned();
        node.configure(json!({"nodeName": name}));
        node.give_certificate(&plane.node_certificate(name));
        node.write(CONFIG, "maxPods: 110\n");
        team.register(name);
    }
    let _watches = nodes.each_ref().map(Node::watch);
    let assert_pods = |count: u32| {
        let expected = Some(format!("maxPods: {count}\n"));
        assert_eq!(
            nodes.each_ref().map(|it| it.read(CONFIG)),
            [expected.clone(), expected]
        );
    };
    let mut reader = Reader::new(plane);
    reader
        .sh(&format!("cp {REPOSITORY}/examples/kubelet/max-pods.yaml ."))
        .ok();
    reader.open("kubelet");
    reader.next().ok();
    assert_pods(200);
    reader.next().ok();
    wait_for("both previews", || {
        team.admin(&["status", "--cluster"])
            .stdout
            .contains("on 2 nodes")
    });
    assert_mentions(
        &reader.next().ok(),
        &[&format!("change {CONFIG} on 2 nodes")],
    );
    assert_pods(200);
    reader.next().ok();
    assert_pods(250);
    reader.next().ok();
    assert_pods(200);

    nodes[0].write(CONFIG, "maxPods: [\n");
    let alarm = "kubectl wait --for=condition=BootUnitsReady=false --timeout=2m node/n1
                 kubectl wait --for=condition=Stalled --timeout=2m units --all";
    reader.sh(alarm).ok();
    // `tests/examples` runs the rest of that page, on a node with systemd.
    let blocks = lab::project::blocks("docs/guides/alerting.md", "## Alert", "sh");
    let status = reader.sh(&blocks[0]);
    assert_eq!(status.status, 1, "{status}");
    assert_mentions(&status.stdout, &["n1    kubelet-max-pods  Failed", CONFIG]);
    assert_mentions(
        &reader.sh(&blocks[1]).ok(),
        &["Warning", "n1: ", "Unit kubelet-max-pods: "],
    );
}
