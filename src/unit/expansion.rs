//! Puts a node's values into a spec, so that each stays text wherever it lands.

use super::placeholders::{Values, expand_with, mentions};
use super::scalars::{self, Scalar};
use super::unit_file::is_unit_file;
use super::vars::{TOO_BIG, Vars};
use super::yaml::quoted;
use super::{MAX_FILE_BYTES, Strategy};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::borrow::Cow;
use std::path::Path;

/// Makes a spec that has `vars` into the one that a node with these values applies. Returns
/// the paths of the files that have a Secret's value in them.
pub fn expand_spec(spec: &mut Value, values: &Values, vars: &Vars) -> Result<Vec<String>> {
    let mut expansion = Expansion { values, length: 0 };
    let mut secret = Vec::new();
    let mut note = |path: &str, text: &Value| {
        secret.extend(
            text.as_str()
                .and_then(|it| vars.secret_in(it))
                .map(|_| path.to_owned()),
        );
    };
    if let Some(Value::String(text)) = spec.pointer_mut("/unit/definition") {
        *text = expansion.unit_file(text).context("spec.unit.definition")?;
    }
    for (path, text) in members(spec, "/unit/config") {
        note(path, text);
        expansion.content(path, Strategy::Replace, text)?;
    }
    let files = spec.get_mut("files").and_then(Value::as_array_mut);
    for file in files.into_iter().flatten() {
        let path = file["path"].as_str().unwrap_or_default().to_owned();
        let strategy = Strategy::deserialize(&file["strategy"]).unwrap_or_default();
        if let Some(text) = file.get_mut("content") {
            note(&path, text);
            expansion.content(&path, strategy, text)?;
        }
        for place in ["/secretKeyRef/key", "/configMapKeyRef/key"] {
            if let Some(Value::String(key)) = file.pointer_mut(place) {
                *key = expansion.plain(key)?;
            }
        }
    }
    for place in ["/sysctl", "/sysfs"] {
        for (_, value) in members(spec, place) {
            if let Value::String(text) = value {
                *text = expansion.plain(text)?;
            }
        }
    }
    spec.as_object_mut().map(|spec| spec.shift_remove("vars"));
    Ok(secret)
}

fn members<'a>(
    spec: &'a mut Value,
    place: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Value)> + use<'a> {
    let object = spec.pointer_mut(place).and_then(Value::as_object_mut);
    object.into_iter().flatten()
}

struct Expansion<'a> {
    values: &'a Values,
    /// Of the values that have been put in.
    length: u64,
}

impl<'a> Expansion<'a> {
    /// `spell` gets a variable's name, its value and the text after it.
    fn replace(
        &mut self,
        text: &str,
        spell: impl Fn(&str, &'a str, &str) -> Result<Cow<'a, str>>,
    ) -> Result<String> {
        expand_with(text, self.values, |name, value, after| {
            self.length += value.len() as u64;
            ensure!(self.length <= MAX_FILE_BYTES, TOO_BIG);
            spell(name, value, after)
        })
    }

    fn plain(&mut self, text: &str) -> Result<String> {
        self.replace(text, |_, value, _| Ok(value.into()))
    }

    fn content(&mut self, path: &str, strategy: Strategy, content: &mut Value) -> Result<()> {
        let Value::String(text) = content else {
            return Ok(());
        };
        let expanded = match strategy {
            _ if self.variables(text).next().is_none() => self.plain(text),
            _ if strategy.is_merge() => self.merge(strategy, text),
            _ if is_unit_file(Path::new(path)) => self.unit_file(text),
            _ => self.plain(text),
        };
        *text = expanded.with_context(|| path.to_owned())?;
        Ok(())
    }

    fn variables(&self, text: &str) -> impl Iterator<Item = (&'a String, &'a String)> {
        let values = self.values;
        mentions(text).filter_map(|name| values.get_key_value(name))
    }

    fn unit_file(&mut self, text: &str) -> Result<String> {
        self.replace(text, |name, value, after| {
            let after = after.trim_start_matches([' ', '\t']);
            let ends_line = after.is_empty() || after.starts_with(['\r', '\n']);
            ensure!(
                is_one_line(value) && !(ends_line && value.ends_with('\\')),
                "the value of $({name}) would run on into another line of a systemd unit file"
            );
            // A last `%` is no specifier, and `CPUQuota=50%` takes no `%%`.
            Ok(match value.strip_suffix('%').filter(|_| ends_line) {
                Some(start) => start.replace('%', "%%") + "%",
                None => value.replace('%', "%%"),
            }
            .into())
        })
    }

    fn merge(&mut self, strategy: Strategy, text: &str) -> Result<String> {
        let mut expanded = String::new();
        let mut done = 0;
        // Where each scalar has gone, with its first variable.
        let mut placed = Vec::new();
        for Scalar { range, string } in scalars::find(strategy, text)? {
            expanded += &self.comments(text.get(done..range.start).unwrap_or_default())?;
            done = range.end;
            let spelled = text.get(range).unwrap_or_default();
            let variable = self.variables(spelled).next().map(|(name, _)| name);
            let is_inert = self.variables(spelled).all(|(_, value)| is_inert(value));
            let scalar = match &string {
                Some(string) if !is_inert => quoted(&self.plain(string)?),
                _ => self.plain(spelled)?,
            };
            if let Some(name) = variable.filter(|_| string.is_none()) {
                ensure!(scalars::is_one(strategy, &scalar), no_scalar(name));
            }
            placed.push((expanded.len()..expanded.len() + scalar.len(), variable));
            expanded += &scalar;
        }
        expanded += &self.comments(text.get(done..).unwrap_or_default())?;
        if strategy == Strategy::MergeYaml {
            let mut found = scalars::find(strategy, &expanded).unwrap_or_default();
            found.reverse();
            let mut suspect = None;
            for (range, variable) in &placed {
                suspect = variable.or(suspect);
                if found.pop().is_none_or(|found| found.range != *range) {
                    let first = || placed.iter().find_map(|(_, variable)| *variable);
                    bail!(no_scalar(suspect.or_else(first).map_or("", String::as_str)));
                }
            }
        }
        Ok(expanded)
    }

    fn comments(&mut self, text: &str) -> Result<String> {
        self.replace(text, |name, value, _| {
            ensure!(
                is_one_line(value),
                "the value of $({name}) has several lines, and stands in a comment"
            );
            Ok(value.into())
        })
    }
}

fn no_scalar(name: &str) -> String {
    format!("with no quotes around it, $({name}) has to give one scalar that isn't null")
}

fn is_one_line(value: &str) -> bool {
    !value.contains(['\n', '\r', '\0', '\u{85}', '\u{2028}', '\u{2029}'])
}

/// Whether it stands for itself in every kind of string.
fn is_inert(value: &str) -> bool {
    let is_plain = |c: char| c == ' ' || (c.is_ascii_graphic() && !"\"'\\".contains(c));
    !value.is_empty() && value.trim() == value && value.chars().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unit::{parse_toml, yaml};
    use Strategy::*;
    use serde_json::json;

    fn expanded(path: &str, strategy: Strategy, content: &str, value: &str) -> Result<String> {
        let mut spec = json!({"files": [{"path": path, "strategy": strategy, "content": content}]});
        expand_spec(
            &mut spec,
            &[("V".to_owned(), value.to_owned())].into(),
            &Vars::default(),
        )?;
        Ok(spec["files"][0]["content"].as_str().unwrap().to_owned())
    }

    #[test]
    fn a_value_in_a_string_of_a_merge_is_part_of_that_string_whatever_it_holds() {
        let values = [
            "x",
            "",
            " x ",
            "\", \"z\": \"1",
            "'\nz = '1",
            "\"\nz: \"1",
            "'''\"\"\"",
            "c:\\new\\",
            "é\t#\u{1b}\u{2028}😀",
            "a\n\n  b",
            "$(V)",
        ];
        for (strategy, content) in [
            (MergeJson, r#"{"é":1,"a":"<$(V)>","z":"\"$$(V)"}"#),
            (MergeToml, "'é' = 1\na = \"<$(V)>\" # c\nz = '\"$$(V)'"),
            (MergeToml, "'é' = 1\na = '<$(V)>'\nz = '\"$$(V)'"),
            (MergeToml, "'é' = 1\na = '''\n<$(V)>'''\nz = '\"$$(V)'"),
            (MergeYaml, "é: 1\na: \"<$(V)>\" # c\nz: '\"$$(V)'"),
            (MergeYaml, "{é: 1, a: '<$(V)>', z: '\"$$(V)'}"),
            (MergeYaml, "é: 1\na: |-\n  <$(V)>\n\nz: '\"$$(V)'"),
            (MergeYaml, "é: 1\r\na: >-\r\n  <$(V)>\r\nz: '\"$$(V)'"),
        ] {
            for value in values {
                let text = expanded("/x", strategy, content, value).unwrap();
                let a = format!("<{value}>");
                let z = "\"$(V)";
                if strategy == MergeToml {
                    let table = parse_toml(text.as_bytes()).unwrap();
                    let found = (table.len(), table["a"].as_str(), table["z"].as_str());
                    assert_eq!(found, (3, Some(&*a), Some(z)), "{text}");
                } else {
                    let want = json!({"é": 1, "a": a, "z": z});
                    assert_eq!(yaml::parse(text.as_bytes()).unwrap(), want, "{text}");
                }
            }
        }
    }

    #[test]
    fn a_bare_value_in_a_merge_is_one_scalar_or_is_refused() {
        for (strategy, content, good, bad) in [
            (
                MergeJson,
                r#"{"a": $(V)}"#,
                &["1", "1.5", "true", "\"s\""][..],
                &["", "null", "[1]", "{}", "1, \"b\": 2", "s", "\"s"][..],
            ),
            (
                MergeToml,
                "a = $(V)\nb = 1",
                &["1", "1.5", "'s'"],
                &["", "[1]", "{}", "1\nc = 2", "1 # c"],
            ),
            (MergeToml, "[t.$(V)]", &["n-1", "'a.b'"], &["a.b", "a]\n[b"]),
            (
                MergeYaml,
                "e:\na: $(V)\nb: 1",
                &["1", "0,1", "a b", "'s'", "http://h:1/#x"],
                &[
                    "", "null", "~", "[1]", "b: 1", "1\nc: 2", "1 # c", "&x 1", "|", "\"s",
                ],
            ),
            (MergeYaml, "a: [$(V)]", &["1"], &["0,1", ""]),
            (MergeYaml, "a: x$(V)y", &["", "\""], &[" #", ": "]),
            (MergeYaml, "a: 1 # $(V)", &["", "\""], &["\nb: 1"]),
        ] {
            for value in good {
                let text = expanded("/x", strategy, content, value).unwrap();
                assert_eq!(text, content.replace("$(V)", value));
            }
            for value in bad {
                let error = expanded("/x", strategy, content, value).expect_err(value);
                assert!(format!("{error:#}").contains("$(V)"), "{error:#}");
            }
        }
    }

    #[test]
    fn systemd_reads_a_value_as_it_is() {
        let unit = "/etc/systemd/system/a.service";
        let drop_in = "/run/systemd/system/a.d";
        for (path, content, value, want) in [
            (unit, "A=%n $(V)", "p%C3%A9", Some("A=%n p%%C3%%A9")),
            (unit, "A=$(V) \nB=$(V)n", "5%", Some("A=5% \nB=5%%n")),
            (unit, "A=$(V)", "1\nB=2", None),
            (unit, "A=$(V)\nB=2", "1\\", None),
            (&format!("{drop_in}/b.conf"), "$(V)", "%n", Some("%%n")),
            (&format!("{drop_in}/b.env"), "$(V)", "%n\n1", Some("%n\n1")),
            ("/etc/systemd/system/a.sh", "$(V)", "%n", Some("%n")),
        ] {
            let text = expanded(path, Replace, content, value).ok();
            assert_eq!(text.as_deref(), want, "{path} {content}");
        }
    }

    #[test]
    fn an_expansion_ends_at_the_limit() {
        let error = expanded("/x", Replace, &"$(V)".repeat(30_000), &"x".repeat(70_000));
        assert_eq!(
            format!("{:#}", error.unwrap_err()),
            format!("/x: {TOO_BIG}")
        );
    }
}
