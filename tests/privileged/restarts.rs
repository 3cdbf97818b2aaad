//! A restart that a killed pass owed is made by the next.

use crate::root::*;
use lab::{Container, Shell, Systemd};
use serde_json::json;

/// A service that notes its config, and its own definition's edit, when it starts.
fn definition(name: &str, edit: u32) -> String {
    format!(
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\n\
         ExecStartPre=/bin/sh -c 'echo {edit} $$(cat /etc/app.conf) >/run/{name}.saw'\nExecStart=/bin/sleep infinity\n"
    )
}

#[test]
fn a_pass_killed_at_any_step_leaves_no_service_on_its_old_config() {
    let node = Container::builder(Systemd::V252)
        .packages(&["strace"])
        .file(
            "/usr/lib/systemd/system/host.service",
            definition("host", 0),
        )
        .bake(&[])
        .boot();
    node.sh("systemctl stop bootunit-watch; systemctl start host");
    let mut edit = 0;
    // State and files change by rename, and systemd is told through a socket, whose answer is then awaited.
    for call in ["rename", "renameat", "sendto", "recvfrom"] {
        for count in 1.. {
            edit += 1;
            let unit = json!({
                "path": "/etc/systemd/system/app.service",
                "definition": definition("app", edit),
                "config": {"/etc/app.conf": edit.to_string()},
            });
            let unit = manifest("app", json!({"unit": unit, "restart": ["host.service"]}));
            node.write("/etc/bootunit/units.d/app.json", unit.to_string());
            let first = node.run(&format!(
                "strace -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={count} bootunit apply --deadline 2m"
            ));
            let next = node.run("bootunit apply --deadline 2m -o json");
            let case = format!("{call} {count}: {first}\n{next}");
            assert_eq!(unit_in(&next, "app")["phase"], "Applied", "{case}");
            assert_eq!(
                node.sh("cat /run/app.saw /run/host.saw"),
                format!("{edit} {edit}\n0 {edit}"),
                "{case}"
            );
            if first.status != 137 {
                assert!(first.success() && count > 2, "{case}");
                break;
            }
        }
    }
    println!("{edit} passes");
}
