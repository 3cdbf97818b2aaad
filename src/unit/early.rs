//! Knows the files that systemd reads only early in a boot, and reads the simple ones.
//!
//! No error quotes a line, since that may be a Secret's.

use super::{Setting, SysctlKey, name::is_module_name};
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// How such a file is put into effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// As `kernelModules` is.
    Modules,
    /// As `sysctl` is.
    Sysctl,
    /// By the systemd units that are generated from it.
    Fstab,
    Program(Program),
}

/// The node's own programs, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    /// This and the next are for a file from a Secret, whose words no message and no record may have.
    Modules,
    Sysctl,
    Sysusers,
    Tmpfiles,
    Binfmt,
    Udev,
    /// bootunit's own making of mount points, which systemd can't do on a read-only root.
    MountPoints,
}

const PREFIXES: [&str; 5] = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"];

/// Each directory below those, with the extension that counts in it.
const DIRECTORIES: [(&str, &str, Kind); 6] = [
    ("modules-load.d", "conf", Kind::Modules),
    ("sysctl.d", "conf", Kind::Sysctl),
    ("sysusers.d", "conf", Kind::Program(Program::Sysusers)),
    ("tmpfiles.d", "conf", Kind::Program(Program::Tmpfiles)),
    ("binfmt.d", "conf", Kind::Program(Program::Binfmt)),
    ("udev/rules.d", "rules", Kind::Program(Program::Udev)),
];

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        match path.to_str()? {
            "/etc/fstab" => Some(Self::Fstab),
            "/etc/sysctl.conf" => Some(Self::Sysctl),
            path => {
                let rest = PREFIXES.iter().find_map(|it| path.strip_prefix(it))?;
                let (dir, name) = rest.strip_prefix('/')?.rsplit_once('/')?;
                let (_, extension) = name.rsplit_once('.').filter(|_| !name.starts_with('.'))?;
                let mut table = DIRECTORIES.iter();
                let (.., kind) = table.find(|it| (it.0, it.1) == (dir, extension))?;
                Some(*kind)
            }
        }
    }
}

/// The lines that say something, each with its number. A comment begins with one of `marks`.
pub fn lines<'a>(text: &'a str, marks: &'a [char]) -> impl Iterator<Item = (usize, &'a str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    (1..)
        .zip(lines)
        .filter(move |(_, line)| !line.is_empty() && !line.starts_with(marks))
}

pub fn modules(text: &str) -> Result<Vec<String>> {
    let module = |(number, name): (usize, &str)| {
        ensure!(is_module_name(name), "line {number} is no module's name");
        Ok(name.to_owned())
    };
    lines(text, &['#', ';']).map(module).collect()
}

/// In the order of the lines, of which the last for a key counts.
pub fn sysctls(text: &str) -> Result<Vec<(SysctlKey, Setting)>> {
    let sysctl = |line: &str| {
        let optional = line.starts_with('-');
        let line = line.strip_prefix('-').unwrap_or(line);
        let (key, value) = line.split_once('=').or(optional.then_some((line, "")))?;
        let setting = Setting {
            value: value.trim().to_owned(),
            optional,
        };
        Some((SysctlKey::parse(key.trim()).ok()?, setting))
    };
    let numbered = |(number, line)| {
        sysctl(line).with_context(|| format!("line {number} is not like `vm.swappiness = 1`"))
    };
    lines(text, &['#', ';']).map(numbered).collect()
}

/// The type and the path of each line of a file in `tmpfiles.d`.
pub fn tmpfiles(text: &str) -> impl Iterator<Item = (&str, &Path)> {
    lines(text, &['#']).filter_map(|(_, line)| {
        let mut fields = line.split_whitespace();
        let kind = fields.next()?;
        Some((kind, Path::new(fields.next()?.trim_matches(['"', '\'']))))
    })
}

/// The options of `udevadm trigger` that reach each device that these rules may match.
///
/// An event runs the node's own rules too, and `add` has those set a device up anew. So it goes to
/// as few devices as the rules allow, and is `add` only if they ask for that.
pub fn udev_trigger(text: &str) -> Vec<String> {
    let text = text.replace("\r\n", "\n").replace("\\\n", " ");
    let action = if text.contains("\"add\"") {
        "add"
    } else {
        "change"
    };
    let mut options = vec![format!("--action={action}")];
    let rules = lines(&text, &['#']).map(|(_, line)| line.replace([' ', '\t'], ""));
    let rules = Vec::from_iter(rules.filter(|it| !it.contains("GOTO=") && !it.contains("LABEL=")));
    for (key, option) in [("SUBSYSTEM", "subsystem"), ("KERNEL", "sysname")] {
        let patterns = rules.iter().map(|rule| {
            let mut fields = rule.split(',');
            let value = fields.find_map(|it| it.strip_prefix(key)?.strip_prefix("==\""))?;
            value.split('"').next()
        });
        let patterns: Option<Vec<_>> = patterns.collect();
        for pattern in patterns.iter().flatten().flat_map(|it| it.split('|')) {
            options.push(format!("--{option}-match={pattern}"));
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_only_where_systemd_would_read_it() {
        for (path, kind) in [
            ("/etc/sysctl.d/a.conf", Some(Kind::Sysctl)),
            ("/usr/local/lib/modules-load.d/a.conf", Some(Kind::Modules)),
            (
                "/lib/udev/rules.d/a.rules",
                Some(Kind::Program(Program::Udev)),
            ),
            ("/etc/sysctl.d/a.conf.bak", None),
            ("/etc/sysctl.d/.a.conf", None),
            ("/etc/sysctl.d/old/a.conf", None),
            ("/srv/etc/sysctl.d/a.conf", None),
            ("/etcsysctl.d/a.conf", None),
        ] {
            assert_eq!(Kind::of(Path::new(path)), kind, "{path}");
        }
    }

    #[test]
    fn an_event_goes_to_as_few_devices_as_the_rules_allow() {
        for (rules, options) in [
            (
                "SUBSYSTEM==\"block\", \\\n KERNEL==\"sd*|vd*\", MODE=\"0600\"",
                "--action=change --subsystem-match=block --sysname-match=sd* --sysname-match=vd*",
            ),
            (
                "ACTION!=\"add\", GOTO=\"end\"\nKERNEL==\"kvm\", MODE=\"0666\"\nLABEL=\"end\"",
                "--action=add --sysname-match=kvm",
            ),
            (
                "SUBSYSTEM==\"tty\", MODE=\"0600\"\nKERNEL==\"kvm\", MODE=\"0666\"",
                "--action=change",
            ),
        ] {
            assert_eq!(udev_trigger(rules).join(" "), options);
        }
    }
}
