//! Finds the Units in a file, as people save them.

use super::{API_VERSION, MAX_FILE_BYTES, Manifest, NAMESPACE, check_limits, lines, yaml};
use anyhow::{Context, Result, bail};
use serde_json::Value;

/// Messages are kept for this many documents of a file.
const MAX_MESSAGES: usize = 20;

#[derive(Debug, Default)]
pub struct Parsed {
    /// Each with the line at which its document begins, or that of the mistake in its spec.
    pub units: Vec<(usize, Manifest)>,
    /// Mistakes that may hide a Unit, each starting with its line.
    pub errors: Vec<String>,
    /// Objects of other kinds, which were skipped.
    pub notes: Vec<String>,
    /// Those of them that a Unit can refer to: Secrets and ConfigMaps in `bootunit-system`.
    pub values: Vec<Value>,
}

/// Whether a directory's entry is a Unit file, as opposed to an editor's backup or a README.
pub fn is_unit_file_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let (_, extension) = name.rsplit_once('.').unwrap_or_default();
    !name.starts_with(['.', '#']) && matches!(extension, "yaml" | "yml" | "json")
}

/// Fails only where the whole file is refused: for its encoding, or for a limit.
pub fn parse_file(bytes: &[u8]) -> Result<Parsed> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        bail!("over the limit of 64 MiB for one Unit file");
    }
    let text = yaml::decode(bytes)?;
    let mut parsed = Parsed::default();
    for (line, document) in yaml::documents(&text, yaml::Scalars::Typed) {
        match document {
            Ok(document) => parsed.take(document, &text, line, "")?,
            Err(error) => parsed.errors.push(format!("{error:#}")),
        }
        if parsed.errors.len() >= MAX_MESSAGES {
            let message = format!("line {line}: too many mistakes; the rest was not read");
            parsed.errors.push(message);
            break;
        }
    }
    parsed.point_at_mistakes(&text);
    Ok(parsed)
}

impl Parsed {
    fn point_at_mistakes(&mut self, text: &str) {
        let units = self.units.iter_mut();
        let mistaken = units.filter_map(|(line, unit)| Some((line, unit.spec.parse().err()?)));
        for (line, error) in mistaken.take(MAX_MESSAGES) {
            *line = line_of(&format!("{error:#}"), text, *line);
        }
    }

    fn take(&mut self, mut document: Value, text: &str, line: usize, field: &str) -> Result<()> {
        if matches!(document["kind"].as_str(), Some("List" | "UnitList"))
            && let Some(items) = document.get_mut("items").filter(|items| items.is_array())
        {
            document = items.take();
        }
        if let Value::Array(items) = document {
            for (index, item) in items.into_iter().enumerate() {
                self.take(item, text, line, &format!("{field}items[{index}]: "))?;
            }
            return Ok(());
        }
        match other_kind(&document) {
            Ok(Some(kind)) => {
                let is_ours = document["metadata"]["namespace"] == NAMESPACE;
                if is_ours && ["Secret", "ConfigMap"].contains(&kind.as_str()) {
                    self.values.push(document);
                }
                if self.notes.len() < MAX_MESSAGES {
                    self.notes
                        .push(format!("line {line}: {field}skipped a {kind}"));
                }
            }
            found => match found.and_then(|_| Manifest::from_object(document)) {
                Ok(manifest) => self.units.push((line, manifest)),
                Err(error) if self.errors.len() < MAX_MESSAGES => {
                    let message = format!("{field}{error:#}");
                    let line = line_of(&message, text, line);
                    self.errors.push(format!("line {line}: {message}"));
                }
                Err(_) => {}
            },
        }
        check_limits(self.units.len(), 0)
    }
}

/// The line of the field that `message` names, in the document that begins at line `first`.
fn line_of(message: &str, text: &str, first: usize) -> usize {
    let before = text.split_inclusive('\n').take(first.saturating_sub(1));
    let document = text.get(before.map(str::len).sum()..).unwrap_or_default();
    first + lines::of_field(document, message).unwrap_or_default()
}

/// The kind of an object that is plainly no Unit. What may be a mistyped Unit is an error:
/// skipping it would remove what it had laid.
fn other_kind(document: &Value) -> Result<Option<String>> {
    let Some(object) = document.as_object() else {
        bail!("expected an object with apiVersion and kind");
    };
    let text = |key: &str| document[key].as_str().context(format!("{key}: is missing"));
    match (text("apiVersion")?, text("kind")?) {
        (API_VERSION, "Unit") => {}
        (API_VERSION, kind) => bail!("kind: expected Unit, found {kind:?}"),
        (version, "Unit") => bail!("apiVersion: expected {API_VERSION}, found {version:?}"),
        (_, "List") => bail!("items: is missing, or is no list"),
        (_, kind) => return Ok(Some(kind.to_owned())),
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    match object.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => bail!("{key}: unknown field; should it be indented under spec?"),
        None => Ok(None),
    }
}
