//! Finds what a Unit's files may say, but which won't do what their author expects.

use super::early::{self, Kind};
use super::unit_file::{section_settings, section_words, systemd_unit};
use super::{File, Source, Strategy, UnitName, fstab};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The targets that a boot reaches by itself. Being wanted by one only means "start at boot".
const BOOT_TARGETS: &str = "basic default graphical local-fs multi-user network network-online \
                            network-pre paths remote-fs slices sockets swap sysinit timers";

/// `required` is the Unit's `spec.required`.
pub fn of(files: &[File], required: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    let unrunnable = files.iter().filter(|file| is_unrunnable(file));
    let unrunnable = BTreeSet::<&Path>::from_iter(unrunnable.map(|file| &*file.path));
    for file in files {
        let Source::Content(bytes) = &file.source else {
            continue;
        };
        let mut warn = |text: &str| warnings.push(format!("{}: {text}", file.path.display()));
        let first = bytes.split(|byte| *byte == b'\n').next();
        if first.is_some_and(|line| line.starts_with(b"#!") && line.ends_with(b"\r")) {
            warn("its #! line ends in CRLF, so the script won't run; save it with LF");
        }
        let mistake = Kind::of(&file.path).and_then(|kind| mistake_in(kind, bytes));
        mistake.iter().for_each(|it| warn(&format!("{it:#}")));
        let Some((dir, name)) = systemd_unit(&file.path) else {
            continue;
        };
        let text = String::from_utf8_lossy(bytes);
        if let Some(mismatch) = misnamed_mount(name, &text) {
            warn(&mismatch);
        }
        for program in programs(&text).filter(|it| unrunnable.contains(Path::new(it))) {
            warn(&format!("it runs {program}, which needs `mode: \"0755\"`"));
        }
        for (key, other) in section_words(&text, "[Install]") {
            let link = match key.as_str() {
                "WantedBy" => format!("{other}.wants/{name}"),
                "RequiredBy" => format!("{other}.requires/{name}"),
                "UpheldBy" => format!("{other}.upholds/{name}"),
                "Alias" | "Also" => other.clone(),
                _ => continue,
            };
            let symlink = format!("put a symlink at {}/{link} in `files`", dir.display());
            let way = match key.as_str() {
                "Also" => format!("give {other} a Unit of its own, if it has none"),
                _ if files.iter().any(|file| is_link(file, &link)) => continue,
                "Alias" => symlink,
                _ if is_boot_target(&other) || (required && other == "kubelet.service") => continue,
                _ => format!(
                    "{symlink}. To start first, use Before={other}; to hold kubelet until this \
                     Unit is applied, `required: true`"
                ),
            };
            warn(&format!(
                "{key}={other} has no effect, because [Install] is not used; {way}"
            ));
        }
    }
    warnings
}

/// What a node would refuse an early-boot file for. Only the node has a variable's value.
fn mistake_in(kind: Kind, bytes: &[u8]) -> Option<anyhow::Error> {
    let text = String::from_utf8_lossy(bytes);
    match kind {
        _ if text.contains("$(") => None,
        Kind::Modules => early::modules(&text).err(),
        Kind::Sysctl => early::sysctls(&text).err(),
        Kind::Fstab => {
            let mut names = BTreeSet::new();
            fstab::parse(&text).find_map(|line| match line {
                Ok(line) if names.insert(line.name.clone()) => None,
                Ok(line) => Some(anyhow::anyhow!(
                    "it has two lines for {}",
                    line.point.display()
                )),
                Err(error) => Some(error),
            })
        }
        Kind::Program(_) => None,
    }
}

/// `own` and `restart` are the Unit's. Any other of its files that names a unit may start that.
pub fn unstarted(files: &[File], own: Option<&UnitName>, restart: &[UnitName]) -> Vec<String> {
    let own = own.map(|name| name.template().unwrap_or(name.clone()));
    let is_named = |name: &str| {
        let stem = |name: &str| name.rsplit_once('.').map(|(stem, _)| stem.to_owned());
        own.iter().any(|own| {
            own.as_str() == name || (own.is_trigger() && stem(own.as_str()) == stem(name))
        }) || restart.iter().any(|it| it.as_str() == name)
    };
    let mut candidates = BTreeMap::new();
    for file in files.iter().filter(|it| it.as_unit_file().is_some()) {
        let (Source::Content(bytes), Some((dir, name))) = (&file.source, systemd_unit(&file.path))
        else {
            continue;
        };
        if file.path.parent() != Some(dir) || name.contains('@') || is_named(name) {
            continue;
        }
        let wishes = section_words(&String::from_utf8_lossy(bytes), "[Install]");
        if wishes.iter().any(|(_, target)| is_boot_target(target)) {
            candidates.insert(name.as_bytes(), &file.path);
        }
    }
    for file in files {
        let text: &[u8] = match &file.source {
            _ if candidates.is_empty() => break,
            Source::Content(bytes) => bytes,
            Source::Symlink(target) => target.as_bytes(),
            _ => continue,
        };
        for word in text.split(|byte| b" \t\r\n=/\"';".contains(byte)) {
            if candidates.get(word).is_some_and(|it| **it != file.path) {
                candidates.remove(word);
            }
        }
    }
    let paths = candidates.values().map(|path| path.display());
    let why = "is not started, because [Install] is not used; make it a Unit's `unit.path`";
    paths.map(|path| format!("{path} {why}")).collect()
}

/// With no `mode` it can be run only if it replaces a file that could.
fn is_unrunnable(file: &File) -> bool {
    let is_file = matches!(
        file.source,
        Source::Content(_) | Source::Value(_) | Source::Url(_)
    );
    is_file && file.strategy == Strategy::Replace && file.mode.is_none_or(|mode| mode & 0o111 == 0)
}

/// The program of each `Exec` setting of a service.
fn programs(text: &str) -> impl Iterator<Item = String> {
    let settings = section_settings(text, "[Service]").into_iter();
    settings.filter_map(|(key, command)| {
        let program = command.split_whitespace().next()?;
        let program = program.trim_start_matches(['-', '@', ':', '+', '!']);
        key.starts_with("Exec")
            .then(|| program.trim_matches(['"', '\'']).to_owned())
    })
}

fn misnamed_mount(name: &str, text: &str) -> Option<String> {
    let named = UnitName::try_from(name.to_owned()).ok()?.mount_point()?;
    let settings = section_settings(text, "[Mount]");
    let (_, place) = settings.iter().rfind(|(key, _)| key == "Where")?;
    (Path::new(place) != named && !place.contains(['%', '$'])).then(|| {
        format!("systemd refuses a mount whose name isn't its Where={place}; `systemd-escape --path --suffix=mount` gives the name")
    })
}

fn is_boot_target(unit: &str) -> bool {
    let mut targets = BOOT_TARGETS.split(' ');
    targets.any(|target| unit.strip_suffix(".target") == Some(target))
}

/// Whether `file` is a symlink at `link` in some unit directory. For a template, any instance counts.
fn is_link(file: &File, link: &str) -> bool {
    let stem = link.rfind("@.").and_then(|at| link.get(..=at));
    matches!(file.source, Source::Symlink(_))
        && (file.path.ends_with(link)
            || stem.is_some_and(|stem| file.path.to_string_lossy().contains(stem)))
}

impl File {
    /// If this is a systemd unit's file or drop-in, the type of that unit and the text.
    pub fn as_unit_file(&self) -> Option<(&str, &[u8])> {
        let (_, name) = systemd_unit(&self.path)?;
        let is_unit = UnitName::try_from(name.to_owned()).is_ok();
        match &self.source {
            Source::Content(text) if is_unit && self.strategy == Strategy::Replace => {
                Some((name.rsplit('.').next()?, text))
            }
            _ => None,
        }
    }
}
