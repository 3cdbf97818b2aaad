//! Names of systemd units and Kubernetes objects.

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::{Path, PathBuf};

const UNIT_TYPES: &str = "service socket timer mount automount path target slice swap";

/// The whole name of one systemd unit: no glob, and nothing that `systemctl` would complete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UnitName(String);

impl TryFrom<String> for UnitName {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        if name.len() > 255 {
            bail!("a systemd unit's name is at most 255 bytes long");
        }
        let (stem, suffix) = name.rsplit_once('.').unwrap_or_default();
        if !UNIT_TYPES.split(' ').any(|known| known == suffix) {
            let types = UNIT_TYPES.replace(' ', ", .");
            bail!("{name:?} is no systemd unit's name: it must end in .{types}");
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c);
        if stem.is_empty() || stem.starts_with('@') || !stem.chars().all(allowed) {
            bail!("{name:?} is no systemd unit's name: use letters, digits and :-_.\\@");
        }
        Ok(Self(name))
    }
}

impl UnitName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `mnt-a\x2db.mount` for `/mnt/a-b` and `mount`.
    pub fn of_path(path: &Path, suffix: &str) -> Result<Self> {
        ensure!(path.is_absolute(), "it is no absolute path");
        let path: PathBuf = path.components().skip(1).collect();
        let mut stem = String::new();
        for byte in path.as_os_str().as_encoded_bytes() {
            match byte {
                b'/' => stem.push('-'),
                b'.' if !stem.is_empty() => stem.push('.'),
                b':' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => stem.push((*byte).into()),
                _ => stem += &format!("\\x{byte:02x}"),
            }
        }
        let stem = if stem.is_empty() { "-" } else { &stem };
        format!("{stem}.{suffix}").try_into()
    }

    /// `service`, `mount` and so on.
    pub fn kind(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    /// Whether its work is to start another unit.
    pub fn is_trigger(&self) -> bool {
        matches!(self.kind(), "timer" | "socket" | "path")
    }

    pub fn is_template(&self) -> bool {
        let rest = self.0.split_once('@').map(|(_, rest)| rest);
        rest.and_then(|rest| rest.rfind('.')) == Some(0)
    }

    /// `x@.service` for `x@a.service`.
    pub fn template(&self) -> Option<Self> {
        let (prefix, _) = self.0.split_once('@')?;
        let (_, suffix) = self.0.rsplit_once('.')?;
        (!self.is_template()).then(|| Self(format!("{prefix}@.{suffix}")))
    }

    /// `x@a.service`, if this is `x@.service` and `other` is `y@a.service`.
    pub fn with_instance_of(&self, other: &Self) -> Option<Self> {
        let (prefix, _) = self.0.split_once('@').filter(|_| self.is_template())?;
        let (_, rest) = other.0.split_once('@')?;
        Self::try_from(format!("{prefix}@{rest}")).ok()
    }

    pub fn is_slice(&self) -> bool {
        self.0.ends_with(".slice")
    }

    /// `/mnt/a-b` for `mnt-a\x2db.mount`.
    pub fn mount_point(&self) -> Option<PathBuf> {
        let stem = self.0.strip_suffix(".mount")?;
        let encoded = stem.replace('-', "/").replace("\\x", "%");
        Some(Path::new("/").join(&*percent_decode_str(&encoded).decode_utf8().ok()?))
    }

    /// What systemd lists this unit by: for a template, a glob of its instances.
    pub fn pattern(&self) -> String {
        if self.is_template() {
            self.0.replacen('@', "@*", 1)
        } else {
            self.0.clone()
        }
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn is_module_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    name.starts_with(char::is_alphanumeric) && name.chars().all(allowed)
}

/// Checks a name as Kubernetes does: a DNS subdomain.
pub fn check_object_name(name: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let allowed = |c: char| plain(c) || c == '-';
    let label =
        |part: &str| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(allowed);
    ensure!(name.len() <= 253, "a name is at most 253 characters long");
    if !name.split('.').all(label) {
        bail!("{name:?} is no valid name: use lower-case letters, digits, `-` and `.`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> Result<UnitName> {
        UnitName::try_from(text.to_owned())
    }

    #[test]
    fn globs_and_partial_names_are_refused() {
        for text in [
            "docker",
            "*.service",
            "a b.service",
            ".service",
            "@a.service",
            "a.conf",
        ] {
            assert!(name(text).is_err(), "{text}");
        }
    }

    #[test]
    fn instances_know_their_template() {
        let template = name("a@.service").unwrap();
        assert!(template.is_template());
        assert_eq!(template.pattern(), "a@*.service");
        assert_eq!(template.template(), None);
        for instance in ["a@b.service", "a@.b.service", "a@b@.service"] {
            assert_eq!(name(instance).unwrap().template().as_ref(), Some(&template));
        }
    }
}
