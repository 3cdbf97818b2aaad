//! Installs what the named tiers need, or says in one line why they can't run.

use lab::host;

fn main() {
    host::plain_failures("tests/run");
    let tiers: Vec<String> = std::env::args().skip(1).collect();
    let mut tools = host::ISO.to_vec();
    if tiers.iter().any(|tier| tier != "root") {
        host::need_root();
        host::cgroup_root();
        tools.extend([host::SANDBOX, host::API].concat());
    }
    if tiers.iter().any(|tier| tier == "systemd") {
        tools.extend([host::DEBIAN, host::CONTAINER].concat());
    }
    host::need(&tools);
}
