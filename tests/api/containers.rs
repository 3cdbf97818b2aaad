//! A node that is a container, and so keeps the kernel's boot id through a restart.

use crate::tap::{Fault, Tap};
use crate::team::Team;

#[test]
fn a_container_that_has_just_started_does_not_back_off_from_a_server_that_is_starting() {
    let team = Team::new("eager");
    team.say("hello");
    let node = team.node(1);
    node.write("/run/systemd/container", "docker\n");
    node.write("/proc/1/stat", format!("1 (systemd) S{}", " 0".repeat(20)));
    let tap = Tap::before(&node);
    // With the usual pauses, these would last longer than a test waits.
    let mut failures = 0..25;
    tap.script(move |request| {
        let fails = request.lists_units() && failures.next().is_some();
        fails.then(|| Fault::Reply("503 Service Unavailable", String::new()))
    });
    let _watch = node.watch();
    node.await_phase("Applied");
}
