//! Installs what the named tiers need, or says in one line why they can't run.

use lab::{Arch, Cluster, host};

fn main() {
    host::plain_failures("lab");
    let mut tools = Vec::new();
    for tier in std::env::args().skip(1) {
        if tier != "root" {
            host::need_root();
            host::cgroup_root();
            tools.extend([host::SANDBOX, host::API].concat());
        }
        tools.extend(match tier.as_str() {
            "root" => [
                host::ISO,
                host::LIVE,
                &[("strace", "strace"), ("systemd-analyze", "systemd")],
            ]
            .concat(),
            "api" => vec![("lua5.1", "lua5.1"), ("cpio", "cpio")],
            "systemd" => [host::DEBIAN, host::CONTAINER].concat(),
            "boot" => [&Arch::X86_64.tools(), host::LIVE].concat(),
            "cluster" => [host::DEBIAN, host::SSH].concat(),
            "slow" => [
                &Arch::X86_64.tools(),
                &Arch::Aarch64.tools(),
                host::CROSS,
                host::SSH,
                host::CONTAINER,
            ]
            .concat(),
            _ => Vec::new(),
        });
    }
    host::need(&tools);
    if std::env::args().any(|tier| tier == "cluster") {
        Cluster::check_host();
    }
}
