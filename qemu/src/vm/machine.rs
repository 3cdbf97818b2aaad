//! A QEMU guest with an ISO and a disk.

use std::cell::RefCell;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::agent::Agent;
use super::arch::UEFI;
use super::{Arch, Iso, accel, kubelet};
use crate::script::sh;
use crate::shell::POST_MORTEM;
use crate::{Output, Process, Sandbox, Shell, Signal, files, wait_for_some, wait_within};

/// Emulation on a busy machine is slow.
const PATIENCE: Duration = Duration::from_secs(900);

/// How the next boots start. The default is the ISO's own boot loader, at the right time.
#[derive(Clone, Debug, Default)]
pub struct Firmware {
    /// Boots the ISO's kernel and initrd directly, with these words added to the command line.
    pub direct: Option<&'static str>,
    /// The date in the hardware clock, such as `2015-01-01`.
    pub clock: Option<&'static str>,
}

/// A guest. Commands run through [`Shell`]. It reaches only its sandbox's loopback, at 10.0.2.2.
pub struct Vm {
    pub firmware: Firmware,
    running: Option<Running>,
    forwarded: Option<u16>,
    iso: Iso,
    sandbox: Sandbox,
}

struct Running {
    qemu: Process,
    agent: RefCell<Agent>,
    terminal: TcpStream,
}

impl Vm {
    /// Boots `iso` with an empty disk, beside a control plane or in another sandbox's network.
    pub fn boot(iso: Iso, network: &Sandbox) -> Self {
        let mut vm = Self::new(iso, network);
        vm.power_on();
        vm
    }

    /// A guest that is still off.
    pub fn new(iso: Iso, network: &Sandbox) -> Self {
        let sandbox = Sandbox::beside(network);
        let size = if iso.image.runtime { "4G" } else { "64M" };
        sh(sandbox.dir(), r#"mkfs.ext4 -q -b 4096 disk "$1""#, &[&size]);
        Self {
            firmware: Firmware::default(),
            running: None,
            forwarded: None,
            iso,
            sandbox,
        }
    }

    /// Makes a port of the guest's answer on the sandbox's loopback, from the next boot on.
    pub fn forward(&mut self, port: u16) {
        self.forwarded = Some(port);
    }

    /// Returns QEMU, and the connections to the guest's agent and to its terminal.
    fn start(&self) -> (Process, TcpStream, TcpStream) {
        assert!(self.running.is_none(), "the guest is on already");
        let listen = || {
            self.sandbox
                .enter(|| TcpListener::bind("127.0.0.1:0"))
                .expect("a free port")
        };
        let port = listen();
        let terminal = listen();
        let mut qemu = self.sandbox.spawn(&mut self.qemu(&port, &terminal));
        let port = accept(&port, &mut qemu);
        let terminal = accept(&terminal, &mut qemu);
        (qemu, port, terminal)
    }

    /// Starts the guest, and waits until it has panicked or tried to reboot.
    pub fn boot_in_vain(&mut self) {
        let (mut qemu, _port, _terminal) = self.start();
        await_end(&mut qemu);
    }

    /// Waits until the running guest has panicked, tried to reboot or shut down.
    pub fn wait_for_its_end(&mut self) {
        await_end(&mut self.running.take().expect("the guest is on").qemu);
    }

    /// Starts the guest, and waits until systemd has finished the boot.
    pub fn power_on(&mut self) {
        let (qemu, port, terminal) = self.start();
        let agent = Agent::greet(port, PATIENCE).unwrap_or_else(|e| {
            panic!(
                "the guest did not boot ({e}): {}\n{}",
                qemu.stderr(),
                self.console_tail()
            )
        });
        self.running = Some(Running {
            qemu,
            agent: RefCell::new(agent),
            terminal,
        });
        // The first look may come before D-Bus is there, and then it doesn't wait.
        self.wait_for("the boot to finish", || {
            let state = self.run("systemctl is-system-running --wait").stdout;
            matches!(state.trim(), "running" | "degraded")
        });
    }

    /// Shuts down in good order.
    pub fn power_off(&mut self) {
        let mut running = self.running.take().expect("the guest is on");
        let asked = running.agent.get_mut().send("systemctl poweroff", b"");
        asked.expect("the guest listens");
        await_end(&mut running.qemu);
    }

    /// Shuts down in good order, and boots again.
    pub fn reboot(&mut self) {
        self.power_off();
        self.power_on();
    }

    /// Ends the guest at once. What its kernel had not sent to the disk is lost.
    pub fn cut_power(&mut self) {
        self.running = None;
    }

    /// Unpacks into `dir` what a power cut at this instant would leave on the disk, after the
    /// filesystem's own recovery. The guest goes on.
    pub fn disk_after_a_cut(&mut self, dir: &Path) {
        let disk = self.sandbox.dir().join("disk");
        let copy = self.sandbox.fresh_path("cut");
        let qemu = &mut self.running.as_mut().expect("the guest is on").qemu;
        qemu.signal(Signal::SIGSTOP);
        let tasks = PathBuf::from(format!("/proc/{}/task", qemu.id()));
        let stopped =
            r#"while grep -h ^State: "$1"/*/status | grep -v stopped; do sleep 0.01; done"#;
        sh(
            dir,
            &format!(r#"{stopped}; cp "$2" "$3""#),
            &[&tasks, &disk, &copy],
        );
        qemu.signal(Signal::SIGCONT);
        let unpack =
            r#"e2fsck -p -E journal_only "$1" || [ $? = 1 ]; debugfs -R 'rdump / .' "$1"; rm "$1""#;
        sh(dir, unpack, &[&copy]);
    }

    /// [`crate::wait_for`], with the patience that emulation needs.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_within(PATIENCE, what, || condition().then_some(()));
    }

    pub(super) fn terminal(&self) -> &TcpStream {
        &self.running.as_ref().expect("the guest is on").terminal
    }

    fn console_tail(&self) -> String {
        let log = std::fs::read(self.sandbox.dir().join("console")).unwrap_or_default();
        files::tail(&String::from_utf8_lossy(&log), 40)
    }

    fn qemu(&self, port: &TcpListener, terminal: &TcpListener) -> Command {
        let image = &self.iso.image;
        let mut qemu = self.sandbox.command(image.arch.qemu());
        qemu.current_dir(self.sandbox.dir())
            .args(accel::arguments(image.arch));
        qemu.args([
            "-smp",
            accel::cpus(image.arch),
            "-m",
            if image.runtime { "4096" } else { "1024" },
        ]);
        qemu.args([
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "file:console",
        ]);
        qemu.args(["-device", "virtio-rng-pci", "-device", "virtio-serial-pci"]);
        for (id, listener, device) in [
            ("port", port, "virtserialport,name=lab"),
            ("tty", terminal, "virtconsole"),
        ] {
            let number = listener.local_addr().expect("it is bound").port();
            qemu.args([
                "-chardev",
                &format!("socket,id={id},host=127.0.0.1,port={number},nodelay=on"),
            ]);
            qemu.args(["-device", &format!("{device},chardev={id}")]);
        }
        let forward = self
            .forwarded
            .map(|port| format!(",hostfwd=tcp:127.0.0.1:{port}-:{port}"));
        qemu.args([
            "-netdev",
            &format!("user,id=net,ipv6=off{}", forward.unwrap_or_default()),
        ]);
        qemu.args(["-device", "virtio-net-pci,netdev=net,romfile="]);
        // The host's page cache outlives a killed QEMU, so it stands in for the platter.
        qemu.args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]);
        if image.runtime {
            let disk = kubelet::programs_disk();
            qemu.args([
                "-drive",
                &format!("file={},format=raw,if=virtio,readonly=on", disk.display()),
            ]);
        }
        if let Some(date) = self.firmware.clock {
            qemu.args(["-rtc", &format!("base={date}")]);
        }
        self.choose_boot(&mut qemu);
        qemu
    }

    fn choose_boot(&self, qemu: &mut Command) {
        let arch = self.iso.image.arch;
        if let Some(words) = self.firmware.direct {
            let (kernel, initrd) = self.iso.extract();
            qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(initrd);
            qemu.args(["-append", &format!("{} {words}", arch.cmdline())]);
        } else if arch == Arch::X86_64 {
            qemu.args(["-boot", "d", "-cdrom"]).arg(self.iso.path());
        } else {
            let drive = format!(
                "file={},format=raw,if=none,id=cd,readonly=on",
                self.iso.path().display()
            );
            qemu.args([
                "-bios",
                UEFI,
                "-drive",
                &drive,
                "-device",
                "virtio-scsi-pci",
            ]);
            qemu.args(["-device", "scsi-cd,drive=cd,bootindex=0"]);
        }
    }
}

fn await_end(qemu: &mut Process) {
    wait_within(PATIENCE, "the guest to end", || {
        (!qemu.is_running()).then_some(())
    });
}

fn accept(listener: &TcpListener, qemu: &mut Process) -> TcpStream {
    listener.set_nonblocking(true).expect("it is a socket");
    wait_for_some("QEMU to start", || {
        qemu.assert_running();
        listener.accept().ok().map(|(stream, _)| stream)
    })
}

impl Shell for Vm {
    #[track_caller]
    fn run_with(&self, script: &str, input: &[u8]) -> Output {
        let running = self.running.as_ref().expect("the guest is on");
        match running.agent.borrow_mut().run(script, input) {
            Ok(output) => output,
            Err(e) => panic!(
                "the guest did not answer `{script}` ({e}):\n{}",
                self.console_tail()
            ),
        }
    }
}

impl Drop for Vm {
    /// A failed test shows what the guest has to say.
    fn drop(&mut self) {
        if let Some(running) = &mut self.running
            && std::thread::panicking()
            && let Ok(log) = running.agent.get_mut().run(POST_MORTEM, b"")
        {
            eprintln!("--- the guest\n{}", log.stdout);
        }
    }
}
