//! Finds whether containerd's config, with its imports, turns `SystemdCgroup` on. It is off by default.

use crate::config::Layout;
use crate::deadline::Deadline;
use crate::host::command_line::CommandLine;
use crate::host::runtime::CONTAINERD_CONFIG;
use crate::host::{command, configs};
use anyhow::Result;
use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::process::Command;
use toml_edit::{DocumentMut, Item};

/// The CRI plugin's table in versions 1, 2 and 3 of the config.
const CRI_V1: &str = "cri";
const CRI_V2: &str = "io.containerd.grpc.v1.cri";
const CRI_V3: &str = "io.containerd.cri.v1.runtime";

/// Links can give one file any number of names, so a circle of imports may never repeat a path.
const MOST_FILES: usize = 256;

pub fn uses_systemd(layout: &Layout, deadline: Deadline) -> bool {
    let service = CommandLine::of(layout, "containerd.service");
    let path = service.value(&["config", "c"]).unwrap_or(CONTAINERD_CONFIG);
    let configs = with_imports(layout, Path::new(path));
    let by_2 = as_containerd_2(&configs);
    let by_1 = as_containerd_1(&configs).unwrap_or(by_2);
    // The releases of containerd 2 differ among themselves over a config with no version.
    let has_version = configs.first().and_then(version).is_some();
    if by_1 == by_2 && (has_version || !by_2) {
        return by_2;
    }
    // The files don't say which release will read them, so only the program can tell.
    let Some(program) = service.program().filter(|_| layout.root.is_none()) else {
        return by_1;
    };
    match dump(program, path, deadline) {
        Ok(merged) => as_containerd_2(&[merged]),
        Err(error) => {
            log::warn!("taking containerd for 1.x, to find its cgroup driver: {error:#}");
            by_1
        }
    }
}

/// The config as containerd understands it. This starts no daemon.
fn dump(program: &str, config: &str, deadline: Deadline) -> Result<DocumentMut> {
    let what = "containerd config dump";
    // A service may run it through another program, which must not get these arguments.
    let is_containerd = Path::new(program).ends_with("containerd");
    let mut dump = Command::new(if is_containerd { program } else { "containerd" });
    dump.args(["--config", config, "config", "dump"]);
    // The rest of the pass needs its time too.
    let deadline = deadline.within(deadline.remaining() / 3);
    let output = command::run(&mut dump, what, deadline)?;
    Ok(output.checked(what)?.parse()?)
}

/// In containerd's order, in which a later one wins: a file, all that it imports, and then theirs.
fn with_imports(layout: &Layout, config: &Path) -> Vec<DocumentMut> {
    let mut configs = Vec::new();
    let mut seen = BTreeSet::new();
    let mut pending = VecDeque::from([PathBuf::from(config)]);
    while let Some(path) = pending.pop_front().filter(|_| seen.len() < MOST_FILES) {
        if seen.insert(path.clone())
            && let Some(config) = configs::toml(layout, &path)
        {
            let imports = config.get("imports").and_then(Item::as_array);
            for import in imports.into_iter().flatten().filter_map(|it| it.as_str()) {
                pending.extend(configs::matches(layout, &path.with_file_name(import)));
            }
            configs.push(config);
        }
    }
    configs
}

/// It reads only the table of the config's version, and an import's replaces the earlier one whole.
/// `None` for version 3, which it refuses.
fn as_containerd_1(configs: &[DocumentMut]) -> Option<bool> {
    let name = match configs.iter().rev().find_map(version) {
        None | Some(..=1) => CRI_V1,
        Some(2) => CRI_V2,
        Some(_) => return None,
    };
    let last = configs.iter().rev().find_map(|it| plugin(it, name));
    Some(is_systemd(last.as_slice()))
}

/// It brings each file up to its own version, and merges them key by key.
fn as_containerd_2(configs: &[DocumentMut]) -> bool {
    let mut tables = Vec::new();
    for config in configs {
        let names: &[&str] = match version(config) {
            None | Some(..=1) => &[CRI_V1, CRI_V2, CRI_V3],
            Some(2) => &[CRI_V2, CRI_V3],
            Some(_) => &[CRI_V3],
        };
        tables.extend(names.iter().filter_map(|name| plugin(config, name)));
    }
    is_systemd(&tables)
}

fn version(config: &DocumentMut) -> Option<i64> {
    config.get("version")?.as_integer()
}

fn plugin<'a>(config: &'a DocumentMut, name: &str) -> Option<&'a Item> {
    config.get("plugins")?.get(name)
}

/// What the default runtime is set to, where the last of the CRI's `tables` that has a key wins.
fn is_systemd(tables: &[&Item]) -> bool {
    let setting = |keys: &[&str]| {
        let find = |&table| keys.iter().try_fold(table, |item, key| field(item, key));
        tables.iter().rev().find_map(find)
    };
    let default = setting(&["containerd", "default_runtime_name"]).and_then(Item::as_str);
    // Other shims, such as Kata's, have no such option, and containerd then goes by a runtime that has.
    let has_the_option = |name: &&str| {
        let shim = setting(&["containerd", "runtimes", name, "runtime_type"]);
        shim.and_then(Item::as_str)
            .is_none_or(|it| it.starts_with("io.containerd.runc."))
    };
    let name = default.filter(has_the_option).unwrap_or("runc");
    let option = setting(&["containerd", "runtimes", name, "options", "SystemdCgroup"]);
    option.and_then(Item::as_bool).unwrap_or(false)
}

/// containerd takes `systemdCgroup` for `SystemdCgroup`.
fn field<'a>(table: &'a Item, name: &str) -> Option<&'a Item> {
    let mut fields = table.as_table_like()?.iter();
    let (_, item) = fields.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(item)
}
