//! A Unit's `sysctl` and `sysfs`, which differ only in where their files are.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeMap;

/// A path below `/proc/sys`, or an absolute one below `/sys`. It may be a glob.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SysctlKey(String);

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub value: String,
    /// Its key has a leading `-`, so it is no failure if the kernel lacks it or refuses the value.
    pub optional: bool,
}

pub type Settings = BTreeMap<SysctlKey, Setting>;

impl Setting {
    /// `sysctl.d`'s `-key` with no value only keeps the globs off that key.
    pub fn is_exclusion(&self) -> bool {
        self.optional && self.value.is_empty()
    }
}

impl SysctlKey {
    /// Reads a key as `sysctl.d` does: where the first separator is a dot, dots and slashes
    /// trade places.
    pub fn parse(key: &str) -> Result<Self> {
        let dotted = key.chars().find(|c| "./".contains(*c)) == Some('.');
        let swap = |c| match c {
            '.' if dotted => '/',
            '/' if dotted => '.',
            c => c,
        };
        let path: String = key.chars().map(swap).collect();
        if !path.contains('/') || !is_sound(&path) {
            bail!("{key:?} is no sysctl's name, such as net.ipv4.ip_forward");
        }
        Ok(Self(path))
    }

    pub fn of_sysfs(path: &str) -> Result<Self> {
        let is_valid = path.strip_prefix("/sys/").is_some_and(is_sound);
        ensure!(is_valid, "{path:?} is no path of a file below /sys");
        Ok(Self(path.to_owned()))
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    pub fn is_glob(&self) -> bool {
        self.0.contains(['*', '?', '['])
    }

    /// How a message names the setting at `path`.
    pub fn describe(path: &str) -> String {
        if path.starts_with('/') {
            path.to_owned()
        } else {
            format!("the sysctl {path}")
        }
    }
}

/// `**` would follow the links in `/sys`, which go in circles.
fn is_sound(path: &str) -> bool {
    let allowed = |c: char| c.is_ascii_graphic() && c != '=';
    let sound = |part: &str| !matches!(part, "" | "." | "..") && part.chars().all(allowed);
    path.split('/').all(sound) && !path.contains("**") && glob::Pattern::new(path).is_ok()
}

/// Takes the two fields as they are written.
pub fn parse(sysctl: BTreeMap<String, Value>, sysfs: BTreeMap<String, Value>) -> Result<Settings> {
    let mut settings = Settings::new();
    add(&mut settings, sysctl, SysctlKey::parse).context("spec.sysctl")?;
    add(&mut settings, sysfs, SysctlKey::of_sysfs).context("spec.sysfs")?;
    Ok(settings)
}

fn add(
    settings: &mut Settings,
    written: BTreeMap<String, Value>,
    parse_key: fn(&str) -> Result<SysctlKey>,
) -> Result<()> {
    for (key, value) in written {
        let value = match value {
            Value::String(text) => text,
            Value::Number(number) => number.to_string(),
            other => bail!("{key}: {other} is neither a string nor a number"),
        };
        let optional = key.starts_with('-');
        let name = key.strip_prefix('-').unwrap_or(&key);
        let earlier = settings.insert(parse_key(name)?, Setting { value, optional });
        ensure!(earlier.is_none(), "{key} is given twice");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sysctl_spellings_name_one_file() {
        for key in [
            "net.ipv4.conf.eth0/103.rp_filter",
            "net/ipv4/conf/eth0.103/rp_filter",
        ] {
            assert_eq!(
                SysctlKey::parse(key).unwrap().path(),
                "net/ipv4/conf/eth0.103/rp_filter"
            );
        }
        for key in [
            "net",
            "net/../../etc/x",
            "net.//.x",
            "/net/x",
            "net..x",
            "net.**.x",
            "net.[.x",
        ] {
            assert!(SysctlKey::parse(key).is_err(), "{key}");
        }
    }

    #[test]
    fn a_sysfs_path_stays_below_sys() {
        assert!(SysctlKey::of_sysfs("/sys/bus/pci/devices/0000:00:1f.*/x").is_ok());
        for path in ["/sys", "/sys/", "sys/x", "/sysroot/x", "/sys/../etc/passwd"] {
            assert!(SysctlKey::of_sysfs(path).is_err(), "{path}");
        }
    }
}
