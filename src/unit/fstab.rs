//! Reads `/etc/fstab`, and names the systemd unit that each line becomes.

use super::{UnitName, early};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// systemd mounts these itself, and makes no unit from their lines.
const SYSTEMDS_OWN: [&str; 14] = [
    "/",
    "/dev",
    "/dev/pts",
    "/dev/shm",
    "/proc",
    "/proc/sys",
    "/run",
    "/run/lock",
    "/sys",
    "/sys/firmware/efi/efivars",
    "/sys/fs/bpf",
    "/sys/fs/cgroup",
    "/sys/fs/pstore",
    "/sys/kernel/security",
];

/// The filesystems that systemd mounts only once the network is up.
const REMOTE: &str = "afs ceph cifs davfs gfs gfs2 glusterfs lustre ncp ncpfs nfs nfs4 ocfs2 \
                      orangefs pvfs2 smb3 smbfs sshfs";

const TAGS: [(&str, &str); 4] = [
    ("LABEL=", "label"),
    ("UUID=", "uuid"),
    ("PARTLABEL=", "partlabel"),
    ("PARTUUID=", "partuuid"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// A mount, an automount or a swap.
    pub name: UnitName,
    /// With a tag such as `UUID=` turned into its path.
    pub source: String,
    pub point: PathBuf,
    pub filesystem: String,
    pub options: String,
}

/// What each line says, or what is wrong with it. No error quotes the line.
pub fn parse(text: &str) -> impl Iterator<Item = Result<Mount>> {
    let lines = early::lines(text, &['#']);
    lines.map(|(number, line)| Mount::parse(line).with_context(|| format!("line {number}")))
}

impl Mount {
    fn parse(line: &str) -> Result<Self> {
        let fields = line.split_whitespace();
        let mut fields = fields
            .take_while(|it| !it.starts_with('#'))
            .map(|it| it.replace("\\040", " "));
        let mut next = |what| fields.next().with_context(|| format!("it has no {what}"));
        let source = device_path(&next("source")?);
        let point = PathBuf::from(next("mount point")?);
        let filesystem = next("type")?;
        let options = fields.next().unwrap_or_default();
        ensure!(
            fields.all(|it| it.parse::<u32>().is_ok()),
            "only two numbers may follow the options, which have no spaces"
        );
        let name = if filesystem == "swap" {
            UnitName::of_path(Path::new(&source), "swap").context("its source")?
        } else if has_option(&options, "x-systemd.automount") {
            UnitName::of_path(&point, "automount").context("its mount point")?
        } else {
            UnitName::of_path(&point, "mount").context("its mount point")?
        };
        Ok(Self {
            name,
            source,
            point,
            filesystem,
            options,
        })
    }

    pub fn is_systemds_own(&self) -> bool {
        SYSTEMDS_OWN.iter().any(|own| self.point == Path::new(own))
    }

    /// Whether a boot starts its systemd unit.
    pub fn is_started(&self) -> bool {
        let is_wanted = self.is_on_demand() || !has_option(&self.options, "noauto");
        is_wanted && !self.is_systemds_own()
    }

    fn is_on_demand(&self) -> bool {
        has_option(&self.options, "x-systemd.automount")
    }

    /// The same line, where links lead its mount point to `point`.
    pub fn moved_to(self, point: PathBuf) -> Result<Self> {
        let name = UnitName::of_path(&point, self.name.kind())?;
        Ok(Self {
            name,
            point,
            ..self
        })
    }

    pub fn is_of_the_same(&self, other: &Self) -> bool {
        self.source == other.source && self.filesystem == other.filesystem
    }

    /// Whether `local-fs.target` requires it, so that a boot in which it fails ends in emergency mode.
    pub fn is_required_by_boot(&self) -> bool {
        let filesystem = self.filesystem.trim_start_matches("fuse.");
        let is_remote = REMOTE.split_whitespace().any(|it| it == filesystem);
        let excuses = [
            "nofail",
            "_netdev",
            "x-systemd.wanted-by",
            "x-systemd.required-by",
        ];
        let is_excused = excuses.iter().any(|it| has_option(&self.options, it));
        self.is_started() && self.name.kind() != "swap" && !is_remote && !is_excused
    }

    /// The device that systemd would wait 90 s for, and that the line takes to be there.
    pub fn awaited_device(&self) -> Option<&Path> {
        let mut excuses = ["nofail", "_netdev"].into_iter();
        let is_excused = excuses.any(|it| has_option(&self.options, it)) || self.is_on_demand();
        (self.is_started() && !is_excused && self.source.starts_with("/dev/"))
            .then(|| Path::new(&self.source))
    }
}

fn has_option(options: &str, wanted: &str) -> bool {
    options
        .split(',')
        .any(|option| option.split('=').next() == Some(wanted))
}

/// Where udev links a device with this tag. Any other source stays as it is.
fn device_path(source: &str) -> String {
    let by_tag = |(tag, dir): &(&str, &str)| {
        let mut path = format!("/dev/disk/by-{dir}/");
        for c in source.strip_prefix(tag)?.trim_matches(['"', '\'']).chars() {
            if !c.is_ascii() || c.is_ascii_alphanumeric() || "#+-.:=@_".contains(c) {
                path.push(c);
            } else {
                path += &format!("\\x{:02x}", c as u32);
            }
        }
        Some(path)
    };
    TAGS.iter().find_map(by_tag).unwrap_or(source.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_names_its_systemd_unit_or_its_mistake() {
        for (line, meaning) in [
            (
                "tmpfs /mnt/a-b/ tmpfs size=1m 0 0 # ours",
                "mnt-a\\x2db.mount",
            ),
            ("a:/b\t/mnt/a\\040b\tnfs", "mnt-a\\x20b.mount"),
            (
                "a:/b /.n nfs noauto,x-systemd.automount",
                "\\x2en.automount",
            ),
            ("/swap.img none swap sw 0 0\r", "swap.img.swap"),
            (
                "LABEL=\"a\\040b\" none swap sw",
                "dev-disk-by\\x2dlabel-a\\x5cx20b.swap",
            ),
            ("/dev/vdb /mnt", "line 1: it has no type"),
            (
                "/dev/vdb mnt ext4",
                "line 1: its mount point: it is no absolute path",
            ),
            (
                "/dev/vdb /mnt ext4 ro, noatime 0 0",
                "line 1: only two numbers",
            ),
        ] {
            let said = match parse(line).next().unwrap() {
                Ok(mount) => mount.name.to_string(),
                Err(error) => format!("{error:#}"),
            };
            assert!(said.starts_with(meaning), "{line}: {said}");
        }
    }
}
