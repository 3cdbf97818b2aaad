//! Users and groups by name, from the node's own files: a static binary has no NSS.

use crate::config::{Layout, regular_file};

pub const USERS: &str = "passwd";
pub const GROUPS: &str = "group";

/// Images with a read-only `/usr` keep their own accounts there: rpm-ostree's, and Flatcar.
const DIRECTORIES: [&str; 3] = ["/etc", "/usr/lib", "/usr/share/baselayout"];

pub fn id(layout: &Layout, table: &str, name: &str) -> Option<u32> {
    if name == "root" {
        return Some(0);
    }
    // chown takes the largest id for "no change".
    let number = name.parse().ok().filter(|id| *id != u32::MAX);
    number.or_else(|| entries(layout, table).find_map(|(it, id)| (it == name).then_some(id)))
}

/// Each account's name and id. The first for a name counts.
pub fn entries(layout: &Layout, table: &str) -> impl Iterator<Item = (String, u32)> {
    DIRECTORIES.into_iter().flat_map(move |dir| {
        let text = regular_file::read(&layout.inside(format!("{dir}/{table}")));
        let entry = |line: &str| {
            let mut fields = line.split(':');
            Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok()?))
        };
        let text = String::from_utf8_lossy(text.as_deref().unwrap_or_default());
        Vec::from_iter(text.lines().filter_map(entry))
    })
}
