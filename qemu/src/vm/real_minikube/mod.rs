//! minikube's own program, with its `qemu2` driver, on a workstation that reaches only its loopback.
//!
//! The guest runs the real kubeadm, kubelet, containerd and Docker. The control plane runs beside
//! it on the host, with minikube's CA, and no Pod is scheduled.

mod iso;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use super::base;
use super::{Arch, Iso, accel};
use crate::script::sh;
use crate::{Certificate, ControlPlane, Output, Run, Shell};
use crate::{files, home, host, programs, quote, wait_within};

const PATIENCE: Duration = Duration::from_secs(1200);

/// A user's machine with `minikube`, `kubectl` and `bootunit` on its `PATH`.
///
/// [`Self::terminal`] runs commands on it, and [`Shell`] runs them in the node.
pub struct Workstation {
    plane: ControlPlane,
    iso: Iso,
}

impl Workstation {
    /// Sets minikube up so that a bare `minikube start` boots the stand-in ISO with `runtime`.
    pub fn new(runtime: &str) -> Self {
        host::need(&[&Arch::X86_64.tools(), host::SSH].concat());
        let iso = Iso::for_minikube();
        let url = format!("file://{}", iso.path().display());
        let station = Self {
            plane: ControlPlane::unstarted(8443),
            iso,
        };
        station.install_programs();
        let version = format!("v{}", programs::KUBERNETES);
        for (key, value) in [
            ("driver", "qemu2"),
            ("iso-url", &url),
            ("kubernetes-version", &version),
            ("container-runtime", runtime),
        ] {
            station
                .terminal(&format!("minikube config set {key} {}", quote(value)))
                .ok();
        }
        station.fill_cache(&version);
        station
    }

    /// The home directory, in which [`Self::terminal`] starts.
    pub fn home(&self) -> PathBuf {
        home::dir(&self.plane)
    }

    /// Its loopback, which is 10.0.2.2 in the node.
    pub fn network(&self) -> &crate::Sandbox {
        &self.plane
    }

    /// The stand-in for minikube's ISO.
    pub fn iso(&self) -> &Path {
        self.iso.path()
    }

    /// Runs `script` under `bash -e`. The control plane starts once minikube has made its keys.
    pub fn terminal(&self, script: &str) -> Output {
        // minikube's SSH tunnel outlives it and keeps its output open, so that goes to files.
        let mut shell = self.plane.spawn(self.command("bash").args(["-ec", script]));
        let profile = self.home().join(".minikube/profiles/minikube");
        wait_within(PATIENCE, &format!("the end of `{script}`"), || {
            // minikube writes this key after the API server's.
            if profile.join("proxy-client.key").exists() && !self.plane.is_started() {
                let pair = |stem: &Path| Certificate {
                    cert: stem.with_extension("crt"),
                    key: stem.with_extension("key"),
                };
                self.plane.start_with_keys(
                    &pair(&self.home().join(".minikube/ca")),
                    &pair(&profile.join("apiserver")),
                );
            }
            (!shell.is_running()).then_some(())
        });
        shell.wait()
    }

    /// The result of `bootunit status -o json` on the node.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("bootunit status -o json").json()
    }

    /// [`crate::wait_for`], with the patience that emulation needs.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_within(PATIENCE / 4, what, || condition().then_some(()));
    }

    fn command(&self, program: &str) -> Command {
        let mut command = home::command(&self.plane, program);
        command.envs([
            ("MINIKUBE_NETWORK", "builtin"),
            ("MINIKUBE_WAIT_TIMEOUT", "15m"),
            ("MINIKUBE_PRELOAD", "false"),
            // It has to exist, but a guest with a BIOS doesn't use it.
            ("MINIKUBE_QEMU_FIRMWARE_PATH", "/dev/null"),
        ]);
        command
    }

    /// minikube downloads what its cache lacks, even though the guest says that it has it all.
    fn fill_cache(&self, version: &str) {
        let cache = self.home().join(".minikube/cache");
        for name in ["kubeadm", "kubelet", "kubectl"] {
            files::write(cache.join("linux/amd64").join(version).join(name), "");
        }
        for image in home::images() {
            files::write(cache.join("images/amd64").join(image.replace(':', "_")), "");
        }
    }

    fn install_programs(&self) {
        let bin = home::bin(&self.plane);
        let qemu = host::which(Arch::X86_64.qemu()).expect("it was installed");
        let disk = iso::programs_disk();
        // minikube asks for KVM wherever /dev/kvm exists, even if it doesn't work.
        let wrapper = format!(
            "#!/bin/bash\nargs=()\n\
             while [ $# -gt 0 ]; do if [ \"$1\" = -accel ]; then shift; else args+=(\"$1\"); fi; shift; done\n\
             exec {} \"${{args[@]}}\" {} -device virtio-rng-pci -drive {}\n",
            quote(&qemu.to_string_lossy()),
            accel::arguments(Arch::X86_64).join(" "),
            quote(&format!(
                "file={},format=raw,if=virtio,readonly=on",
                disk.display()
            )),
        );
        files::write(bin.join(Arch::X86_64.qemu()), wrapper);
        // Installing qemu-utils can remove another version's QEMU, so it is only unpacked.
        let utils = base::unpacked(Arch::X86_64, "qemu-utils");
        let qemu_img = format!(
            "#!/bin/sh\nroot={}\nexec \"$root\"/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 --library-path \
             \"$root/lib/x86_64-linux-gnu:$root/usr/lib/x86_64-linux-gnu\" \"$root/usr/bin/qemu-img\" \"$@\"\n",
            quote(&utils.to_string_lossy())
        );
        files::write(bin.join("qemu-img"), qemu_img);
        sh(&bin, "chmod +x *", &[]);
        home::furnish(&self.plane);
    }

    fn machine(&self) -> PathBuf {
        self.home().join(".minikube/machines/minikube")
    }
}

impl Shell for Workstation {
    /// By `ssh`, since `minikube ssh` mixes the two outputs and is slower.
    fn run_with(&self, script: &str, input: &[u8]) -> Output {
        let config = fs::read(self.machine().join("config.json")).unwrap_or_default();
        let config: Value = serde_json::from_slice(&config).unwrap_or_default();
        let mut ssh = self.command("ssh");
        ssh.args(["-F", "/dev/null", "-o", "StrictHostKeyChecking=no"]);
        ssh.args(["-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=ERROR"]);
        ssh.args(["-o", "ConnectTimeout=120", "-o", "BatchMode=yes"]);
        ssh.arg("-i").arg(self.machine().join("id_rsa"));
        ssh.args(["-p", &config["Driver"]["SSHPort"].to_string()]);
        Output {
            command: script.into(),
            ..ssh.args(["docker@127.0.0.1", script]).run_with(input)
        }
    }
}

impl Drop for Workstation {
    /// A failed test shows what minikube and the node have to say.
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let logs = [
            self.machine().join("serial.log"),
            self.home().join(".minikube/logs/lastStart.txt"),
        ];
        for log in logs.iter().filter(|log| log.exists()) {
            eprintln!(
                "--- {}\n{}",
                log.display(),
                files::tail(&files::read(log), 30)
            );
        }
        eprintln!(
            "--- the node\n{}",
            self.run(crate::shell::POST_MORTEM).stdout
        );
    }
}
