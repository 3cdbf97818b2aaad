//! Users and groups by name, from the node's own files: a static binary has no NSS.

use crate::config::{Layout, regular_file};

pub const USERS: &str = "/etc/passwd";
pub const GROUPS: &str = "/etc/group";

pub fn id(layout: &Layout, table: &str, name: &str) -> Option<u32> {
    if name == "root" {
        return Some(0);
    }
    // chown takes the largest id for "no change".
    name.parse().ok().filter(|id| *id != u32::MAX).or_else(|| {
        let text = regular_file::read(&layout.inside(table)).ok()?;
        let text = String::from_utf8_lossy(&text);
        let mut lines = text.lines();
        let rest = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        rest.split(':').nth(1)?.parse().ok()
    })
}
