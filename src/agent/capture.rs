//! `capture`: writes files, as they are now, as a Unit.

use crate::config::Layout;
use crate::host::accounts::{self, GROUPS, USERS};
use crate::host::files::reconcile::resolve;
use crate::host::files::tree::Tree;
use crate::state::ledger::{Body, Shape, Version};
use crate::unit::yaml::quoted;
use crate::unit::{API_VERSION, HostPath, MAX_FILES, escape, is_unit_directory};
use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Captured {
    pub yaml: String,
    /// The files that not everyone may read.
    pub private: Vec<PathBuf>,
    /// The files of systemd units, which the Unit lays and doesn't start.
    pub unit_files: Vec<PathBuf>,
}

/// A directory comes with all that is in it. A link is taken as a link.
pub fn capture(layout: &Layout, name: &str, paths: &[PathBuf]) -> Result<Captured> {
    let tree = Tree::new(layout);
    let mut entries = BTreeMap::new();
    let mut private = Vec::new();
    let mut open = Vec::new();
    for path in paths {
        open.push(match layout.root {
            Some(_) => Path::new("/").join(path),
            None => std::path::absolute(path)?,
        });
    }
    while let Some(path) = open.pop() {
        let mut take = || {
            let text = path.to_str().context("its name is not UTF-8")?;
            let path = HostPath::try_from(text.to_owned())?;
            let place =
                resolve(&path, &tree).context("a link above it is broken, or another user's")?;
            let found = tree.observe(&place, None)?;
            ensure!(
                found.content.is_none() || tree.is_quiet(&place, &found),
                "another program is writing to it"
            );
            if found.shape.body == Body::Directory {
                let before = open.len();
                for inner in tree.outer(&place).read_dir()? {
                    open.push(path.join(inner?.file_name()));
                }
                // Its files bring it, and a checkout's mode says nothing of the node's.
                let is_private =
                    found.shape.meta.mode & 0o007 == 0 && path.components().count() > 2;
                if layout.root.is_some() && open.len() > before && !is_private {
                    return Ok(());
                }
            }
            if found.content.is_some() && is_private(&place, &found, &tree) {
                private.push(path.to_path_buf());
            }
            entries.insert(path.to_path_buf(), entry(text, &found, layout)?);
            ensure!(
                entries.len() <= MAX_FILES,
                "a Unit has at most {MAX_FILES} files"
            );
            Ok(())
        };
        take().with_context(|| format!("cannot capture {}", path.display()))?;
    }
    private.sort();
    private.dedup();
    let is_unit_file = |path: &&PathBuf| path.parent().is_some_and(is_unit_directory);
    let is_startable = |path: &&PathBuf| path.extension().is_some_and(|it| it == "service");
    Ok(Captured {
        unit_files: entries
            .keys()
            .filter(is_unit_file)
            .filter(is_startable)
            .cloned()
            .collect(),
        yaml: format!(
            "apiVersion: {API_VERSION}\nkind: Unit\nmetadata:\n  name: {}\nspec:\n  files:\n{}",
            quoted(name),
            String::from_iter(entries.into_values())
        ),
        private,
    })
}

fn is_private(path: &Path, found: &Version, tree: &Tree) -> bool {
    let is_closed = |dir| {
        tree.outer(dir)
            .metadata()
            .is_ok_and(|it| it.mode() & 0o001 == 0)
    };
    let mut dirs = path
        .ancestors()
        .skip(1)
        .filter(|dir| dir.parent().is_some());
    found.shape.meta.mode & 0o004 == 0 || dirs.any(is_closed)
}

fn entry(path: &str, found: &Version, layout: &Layout) -> Result<String> {
    let Shape { body, meta } = &found.shape;
    let mut fields = vec![format!("path: {}", quoted(path))];
    let is_live = layout.root.is_none();
    if !matches!(body, Body::Symlink(_)) {
        fields.push(format!("mode: \"{:04o}\"", meta.mode));
    }
    for (field, table, id) in [("owner", USERS, meta.uid), ("group", GROUPS, meta.gid)] {
        let mut names = accounts::entries(layout, table).filter(|(_, its)| *its == id);
        let name = names
            .next()
            .map_or(id.to_string(), |(name, _)| quoted(&name));
        fields.extend((is_live && id != 0).then(|| format!("{field}: {name}")));
    }
    fields.push(match (body, found.bytes()) {
        (Body::Absent, _) => bail!("it does not exist"),
        (Body::Directory, _) => "directory: true".to_owned(),
        (Body::Symlink(target), _) => {
            let target = str::from_utf8(target).context("its target is not UTF-8")?;
            format!("symlink: {}", quoted(target))
        }
        (Body::File(_), Some(bytes)) => content(bytes),
        (Body::File(_), None) => {
            bail!("it is over 1 MiB; serve it, and give its `url` and `sha256`")
        }
    });
    Ok(format!("    - {}\n", fields.join("\n      ")))
}

/// Plain lines become a block, which can be edited. Anything that a reader of YAML, an editor or a
/// terminal might change is escaped.
fn content(bytes: &[u8]) -> String {
    let Some(text) = str::from_utf8(bytes).ok().filter(|it| !it.contains('\0')) else {
        return format!("contentBase64: {}", quoted(&STANDARD.encode(bytes)));
    };
    let is_plain = text.starts_with(|c: char| !c.is_whitespace())
        && text
            .strip_suffix('\n')
            .is_some_and(|rest| !rest.ends_with('\n'))
        && text.lines().all(|line| line == line.trim_end())
        && escape::text(text, &['\n', '\t']) == text;
    if !is_plain {
        return format!("content: {}", quoted(text));
    }
    let indented = text.lines().map(|line| format!("\n        {line}"));
    let lines = indented.map(|line| {
        if line.trim().is_empty() {
            "\n".to_owned()
        } else {
            line
        }
    });
    format!("content: |{}", String::from_iter(lines))
}
