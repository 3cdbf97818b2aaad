//! Whether KVM works. `/dev/kvm` may open and then run nothing, so only a boot can tell.

use std::path::Path;
use std::process::Command;

use super::{Arch, base};
use crate::{Run, cache, files};

/// QEMU's arguments for the fastest way that works, probed once for each boot of the host.
pub(super) fn arguments(arch: Arch) -> &'static [&'static str] {
    match arch {
        Arch::X86_64 if kvm_works() => &["-accel", "kvm", "-cpu", "host"],
        Arch::X86_64 => &["-accel", "tcg,thread=multi"],
        Arch::Aarch64 => &[
            "-accel",
            "tcg,thread=multi",
            "-M",
            "virt",
            "-cpu",
            "cortex-a57",
        ],
    }
}

/// With two emulated x86 CPUs, a guest's kernel has locked up on both.
pub(super) fn cpus(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 if !kvm_works() => "1",
        Arch::X86_64 | Arch::Aarch64 => "2",
    }
}

fn kvm_works() -> bool {
    let boot_id = files::read(Path::new("/proc/sys/kernel/random/boot_id"));
    let kernel = base::kernel(Arch::X86_64).join("vmlinuz");
    let dir = cache::cached("kvm", &boot_id, |dir| {
        let mut probe = Command::new("timeout");
        probe.args([
            "-s",
            "KILL",
            "5",
            Arch::X86_64.qemu(),
            "-accel",
            "kvm",
            "-cpu",
            "host",
        ]);
        probe.args([
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
        ]);
        probe.args(["-m", "256", "-append", "console=ttyS0 panic=-1", "-kernel"]);
        // With no root, this is how a kernel's start ends.
        if probe
            .arg(kernel)
            .run()
            .stdout
            .contains("Unable to mount root fs")
        {
            files::write(dir.join("works"), "");
        }
    });
    dir.join("works").exists()
}
