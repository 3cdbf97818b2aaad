//! Finds the uses of variables in a spec that are allowed, but look like mistakes.

use super::placeholders::{expand, mentions};
use super::vars::NODE_NAME;
use super::{Source, Spec};
use std::collections::HashSet;

pub fn of(spec: &Spec) -> Vec<String> {
    let mut replaced = Vec::new();
    let mut literal = Vec::new();
    let mut lints = Vec::new();
    let declared = spec.vars.as_ref().map(|vars| vars.stand_ins());
    let declared = declared.unwrap_or_default();
    for file in &spec.files {
        literal.extend(file.path.to_str());
        match &file.source {
            Source::Content(bytes) => {
                let text = str::from_utf8(bytes).unwrap_or_default();
                if let Err(error) = file.strategy.check(expand(text, &declared).as_bytes()) {
                    let path = file.path.display();
                    lints.push(format!("{path}: with 1 for each variable, {error:#}"));
                }
                replaced.push(text);
            }
            Source::Value(value) => replaced.push(&value.key),
            Source::Url(download) => literal.push(&download.url),
            Source::Symlink(target) => literal.push(target),
            Source::Directory | Source::Absent => {}
        }
    }
    literal.extend(spec.sysctl.keys().map(|key| key.path()));
    replaced.extend(spec.sysctl.values().map(|it| it.value.as_str()));
    let keys = spec.vars.iter().flat_map(|vars| vars.config_maps());
    replaced.extend(keys.map(|(_, value)| value.key.as_str()));
    for (_, secret) in spec.vars.iter().flat_map(|vars| vars.secrets()) {
        replaced.extend([&secret.name, &secret.key].map(String::as_str));
    }
    for (name, lack) in spec
        .vars
        .iter()
        .filter(|_| spec.required)
        .flat_map(|it| it.after_kubelet())
    {
        lints.push(format!(
            "no new node can join: `required` holds kubelet for $({name}), and until kubelet has run there is no {lack}"
        ));
    }

    let used = HashSet::<_>::from_iter(replaced.into_iter().flat_map(mentions));
    for name in used.iter().filter(|name| !declared.contains_key(**name)) {
        // A shell's `$(date)` is in lower case.
        let is_capitals = !name.contains(|c: char| c.is_ascii_lowercase());
        let meant = declared.keys().find(|it| it.eq_ignore_ascii_case(name));
        lints.extend(match meant {
            Some(meant) => Some(format!(
                "$({name}) is not declared; did you mean $({meant})?"
            )),
            None if *name == NODE_NAME => Some(format!(
                "$({name}) is replaced only in a Unit that has `vars`; add `vars: {{}}`"
            )),
            None => {
                is_capitals.then(|| format!("$({name}) is not in `vars`, so it stays as it is"))
            }
        });
    }
    for text in literal {
        if let Some(name) = mentions(text).find(|name| declared.contains_key(*name)) {
            lints.push(format!("$({name}) is not replaced in {text}"));
        }
    }
    let names = spec.vars.iter().flat_map(|vars| vars.names());
    for name in names.filter(|name| !used.contains(name.as_str())) {
        lints.push(format!(
            "the variable {name} is never used; it is written $({name})"
        ));
    }
    lints
}
