//! Real systemd as PID 1 of a throw-away container.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Output, Process, Run, Sandbox, Shell, Signal};
use crate::{debian, files, host, process, quote, wait_for, wait_for_some};

const PACKAGES: &str = "systemd systemd-sysv systemd-timesyncd dbus dbus-user-session \
                        libpam-systemd mount procps ca-certificates curl";

/// Debian 11 keeps `/bin` apart from `/usr/bin`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Units that would change the kernel that the container shares with the host.
const MASKED: [&str; 5] = [
    "systemd-sysctl.service",
    "systemd-modules-load.service",
    "systemd-binfmt.service",
    "proc-sys-fs-binfmt_misc.automount",
    "proc-sys-fs-binfmt_misc.mount",
];

/// The versions of systemd that the lab has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Systemd {
    V247,
    V252,
    V257,
    /// That of Debian's testing suite: 262 or later.
    Newest,
}

impl Systemd {
    pub const ALL: [Self; 4] = [Self::V247, Self::V252, Self::V257, Self::Newest];

    pub fn root(self, extra: &[&str]) -> PathBuf {
        let suite = match self {
            Self::V247 => "bullseye",
            Self::V252 => "bookworm",
            Self::V257 => "trixie",
            Self::Newest => "forky",
        };
        let packages: Vec<_> = PACKAGES.split(' ').chain(extra.iter().copied()).collect();
        debian::root(suite, &packages)
    }
}

/// A container before its first boot.
pub struct ContainerBuilder {
    systemd: Systemd,
    packages: Vec<&'static str>,
    network: Option<PathBuf>,
    hostname: String,
    cmdline: String,
    read_only: bool,
    persistent_etc: bool,
    sandbox: Sandbox,
}

impl ContainerBuilder {
    /// Makes everything but `/var`, `/run` and `/tmp` read-only.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Keeps `/etc` on the disk, where it survives a reboot. By default it is on tmpfs.
    pub fn persistent_etc(mut self) -> Self {
        self.persistent_etc = true;
        self
    }

    /// What `/proc/cmdline` says.
    pub fn cmdline(mut self, cmdline: &str) -> Self {
        self.cmdline = cmdline.into();
        self
    }

    /// The default is `node-1`.
    pub fn hostname(mut self, hostname: &str) -> Self {
        self.hostname = hostname.into();
        self
    }

    /// Shares the network of a control plane or another sandbox.
    pub fn network(mut self, other: &Sandbox) -> Self {
        self.network = Some(other.network());
        self
    }

    /// More Debian packages. Each new list costs a minute, once.
    pub fn packages(mut self, packages: &[&'static str]) -> Self {
        self.packages.extend(packages);
        self
    }

    /// Lets `fill` add to a tree that is laid over the root. Write `usr/lib`, not `lib`.
    pub fn prepare(self, fill: impl FnOnce(&Path)) -> Self {
        fill(&self.sandbox.dir().join("image"));
        self
    }

    /// Adds a file to the image.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.prepare(|image| files::write(image.join(path.trim_start_matches('/')), content))
    }

    /// Adds bootunit to the image, by `bootunit bake --dir` with `args`.
    #[track_caller]
    pub fn bake(self, args: &[&str]) -> Self {
        self.prepare(|image| {
            let mut bake = Command::new(host::binary());
            bake.args(["bake", "--dir"])
                .arg(image)
                .args(args)
                .run()
                .ok();
        })
    }

    /// Boots, and waits until the boot has finished.
    pub fn boot(self) -> Container {
        let container = self.start();
        container.wait_for_boot();
        container
    }

    /// Boots, and waits only until systemd answers: for a boot that something holds.
    pub fn start(self) -> Container {
        host::need(host::CONTAINER);
        let dir = self.sandbox.dir();
        let lower = self.systemd.root(&self.packages);
        tame(&dir.join("image"), &self.hostname);
        files::write(dir.join("cmdline"), format!("{}\n", self.cmdline));
        for name in ["root", "work", "etc", "var"] {
            files::make_dir(&dir.join(name));
        }
        let mut container = Container {
            init: None,
            sandbox: Sandbox::start(self.network.as_deref()),
            lower,
            plan: self,
        };
        container.power_on();
        container
    }
}

/// Keeps a Debian root from touching the host's kernel, asking for the time, or idling busily.
fn tame(image: &Path, hostname: &str) {
    let units = image.join("etc/systemd/system");
    files::make_dir(&units);
    for unit in MASKED.into_iter().chain(["getty.target"]) {
        symlink("/dev/null", units.join(unit)).ok();
    }
    // A whiteout: the package enabled timesyncd and its timers.
    for enabled in [
        "sysinit.target.wants/systemd-timesyncd.service",
        "dbus-org.freedesktop.timesync1.service",
        "timers.target.wants/dpkg-db-backup.timer",
    ] {
        let link = units.join(enabled);
        files::make_dir(link.parent().expect("it has a directory"));
        Command::new("mknod").arg(link).args(["c", "0", "0"]).run();
    }
    let defaults = [
        ("etc/hostname", format!("{hostname}\n")),
        ("etc/hosts", format!("127.0.0.1 localhost {hostname}\n")),
        ("etc/resolv.conf", String::new()),
        ("etc/machine-id", format!("{:032x}\n", fastrand::u128(..))),
        (
            "usr/lib/systemd/timesyncd.conf.d/lab.conf",
            "[Time]\nFallbackNTP=\n".into(),
        ),
        (
            "usr/lib/systemd/journald.conf.d/lab.conf",
            "[Journal]\nStorage=volatile\n".into(),
        ),
    ];
    for (path, content) in defaults {
        if fs::symlink_metadata(image.join(path)).is_err() {
            files::write(image.join(path), content);
        }
    }
}

/// A running container. Commands run through [`Shell`].
///
/// `/etc`, `/run` and `/tmp` are on tmpfs, and the rest of the root is a disk of its own.
pub struct Container {
    init: Option<Init>,
    /// Holds the processes. The plan's sandbox holds the disk, and so is dropped later.
    sandbox: Sandbox,
    lower: PathBuf,
    plan: ContainerBuilder,
}

struct Init {
    pid: u32,
    /// The cgroup for commands. logind refuses a caller from outside the container's.
    shells: PathBuf,
    nspawn: Process,
}

impl Container {
    pub fn builder(systemd: Systemd) -> ContainerBuilder {
        let sandbox = Sandbox::new();
        files::make_dir(&sandbox.dir().join("image"));
        ContainerBuilder {
            systemd,
            packages: Vec::new(),
            network: None,
            hostname: "node-1".into(),
            cmdline: String::new(),
            read_only: false,
            persistent_etc: false,
            sandbox,
        }
    }

    /// Starts `script` in the background. Signals reach its program if it is one simple command.
    pub fn spawn(&self, script: &str) -> Process {
        Process::start(
            &mut self.command(script),
            &self.sandbox.fresh_path("process"),
            true,
        )
    }

    /// The command that runs `script` inside.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.sandbox.command_in(&self.init().shells, "nsenter");
        command.args([
            "--all",
            "--target",
            &self.init().pid.to_string(),
            "/bin/bash",
            "-c",
            script,
        ]);
        command.env_clear().env("HOME", "/root");
        command.env("PATH", PATH);
        command
    }

    /// Adds an unprivileged user, and starts their systemd user manager.
    pub fn add_user(&self, name: &str) {
        self.sh(&format!(
            "systemd-sysusers --inline \"u {name} $((1000 + $(ls /home | wc -l))) - /home/{name} /bin/bash\"
             install -d -o {name} -g {name} /home/{name}
             loginctl enable-linger {name}
             systemctl start user@$(id -u {name})"
        ));
    }

    /// Runs `script` as a user from [`Self::add_user`], in their home and with their manager.
    pub fn run_as(&self, user: &str, script: &str) -> Output {
        self.run(&format!(
            "cd ~{user} && exec setpriv --reuid={user} --regid={user} --init-groups --reset-env \
             env XDG_RUNTIME_DIR=/run/user/$(id -u {user}) bash -c {}",
            quote(script)
        ))
    }

    /// The container's sandbox, to bind a mock server on its loopback.
    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Where the host sees a path of the container's. Absolute links lead out of it.
    pub fn path(&self, path: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/root{path}", self.init().pid))
    }

    /// What `/proc/cmdline` says from the next boot on.
    pub fn set_cmdline(&self, cmdline: &str) {
        files::write(
            self.plan.sandbox.dir().join("cmdline"),
            format!("{cmdline}\n"),
        );
    }

    /// Shuts the container down in good order. [`Self::reboot`] starts it again.
    pub fn shut_down(&mut self) {
        self.run("systemctl poweroff --no-block");
        // Not by a command inside: systemd would stop that, and then wait for ever for it to be reaped.
        let mut init = self.init.take().expect("the container is running");
        wait_for("the container to shut down", || !init.nspawn.is_running());
    }

    /// Kills the container, boots it again and waits for the boot to finish.
    pub fn reboot(&mut self) {
        self.restart();
        self.wait_for_boot();
    }

    /// Kills the container, boots it again and waits only until systemd answers.
    pub fn restart(&mut self) {
        if let Some(mut init) = self.init.take() {
            process::send(init.pid, Signal::SIGKILL);
            init.nspawn.wait();
        }
        self.power_on();
    }

    /// Waits until systemd has no job of the boot left.
    #[track_caller]
    pub fn wait_for_boot(&self) {
        wait_for("the container's boot to finish", || {
            let state = self.run("systemctl is-system-running").stdout;
            matches!(state.trim(), "running" | "degraded")
        });
    }

    fn init(&self) -> &Init {
        self.init.as_ref().expect("the container is running")
    }

    fn power_on(&mut self) {
        let plan = &self.plan;
        let dir = plan.sandbox.dir();
        let cgroup = self
            .sandbox
            .cgroup()
            .join(format!("boot-{:08x}", fastrand::u32(..)));
        files::make_dir(&cgroup);
        let mut command = self.sandbox.command_in(&cgroup, "unshare");
        command.args([
            "--mount",
            "sh",
            "-c",
            include_str!("container.sh"),
            "container",
        ]);
        command
            .current_dir(dir)
            .arg(&self.lower)
            .arg(host::cgroup_root());
        command.arg(if plan.read_only || plan.persistent_etc {
            "disk"
        } else {
            "tmpfs"
        });
        if plan.read_only {
            command.arg("--read-only");
            command.arg(format!("--bind={}/var:/var", dir.display()));
        }
        command.arg(format!("--hostname={}", plan.hostname));
        command.arg(format!("--bind-ro={}/cmdline:/run/cmdline", dir.display()));
        // In a container systemd reads its arguments, and everything else reads the host's line.
        let init = "mount --bind /run/cmdline /proc/cmdline && \
                 exec /lib/systemd/systemd $(cat /proc/cmdline)";
        let mut nspawn = self.sandbox.spawn(command.args(["/bin/sh", "-c", init]));
        let pid = wait_for_some("systemd to start in the container", || {
            nspawn.assert_running();
            let procs = fs::read_to_string(cgroup.join("payload/init.scope/cgroup.procs")).ok()?;
            let pid = procs
                .lines()
                .filter_map(|pid| pid.parse().ok())
                .find(|pid| is_init(*pid))?;
            let socket = format!("/proc/{pid}/root/run/systemd/private");
            Path::new(&socket).exists().then_some(pid)
        });
        let shells = cgroup.join("payload/lab.scope");
        files::make_dir(&shells);
        self.init = Some(Init {
            pid,
            shells,
            nspawn,
        });
    }
}

fn is_init(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status
        .lines()
        .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}

impl Shell for Container {
    fn run_with(&self, script: &str, input: &[u8]) -> Output {
        let output = self.command(script).run_with(input);
        Output {
            command: script.into(),
            ..output
        }
    }
}

impl Drop for Container {
    /// A failed test shows what the container has to say.
    fn drop(&mut self) {
        if self.init.is_some() && std::thread::panicking() {
            let script = format!("timeout 20 bash -c {}", quote(crate::shell::POST_MORTEM));
            eprintln!("--- the container\n{}", self.run(&script).stdout);
        }
    }
}
