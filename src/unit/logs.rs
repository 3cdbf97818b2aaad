//! Makes a failed revision's output fit to show.

use super::{Revision, ValueKind};

const MAX_LINES: usize = 10;
const LONGEST_LINE: usize = 300;

/// A shorter word is too likely to stand in the output for another reason.
const SHORTEST_SECRET_WORD: usize = 4;

impl Revision {
    /// The last lines of `output`, without this revision's Secret values.
    ///
    /// A program mostly quotes one line or one word of its config, so each of those is blanked too.
    pub fn excerpt(&self, output: &str) -> String {
        let lines = Vec::from_iter(output.trim_end().lines().rev().take(MAX_LINES));
        let mut text = Vec::from_iter(lines.into_iter().rev()).join("\n");
        for secret in self.secret_parts() {
            text = text.replace(&secret, "***");
        }
        let cut = |line: &str| String::from_iter(line.chars().take(LONGEST_LINE)) + "\n";
        text.lines().map(cut).collect()
    }

    /// The longest come first, so that no part of one is left.
    fn secret_parts(&self) -> Vec<String> {
        let spec = self.spec.parse();
        let mut parts = Vec::new();
        let refs = spec.iter().flat_map(|spec| spec.value_refs());
        let secrets = refs.filter(|value| value.kind == ValueKind::Secret);
        for value in secrets.filter_map(|secret| self.values.get(&secret.id())) {
            let value = String::from_utf8_lossy(value);
            let words = value.split(|c: char| c.is_whitespace() || "\"'=:,;".contains(c));
            let pieces = value.lines().map(str::trim).chain(words);
            let pieces = pieces.filter(|piece| piece.len() >= SHORTEST_SECRET_WORD);
            parts.extend(pieces.chain([value.trim()]).map(str::to_owned));
        }
        parts.retain(|part| !part.is_empty());
        parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
        parts
    }
}

#[cfg(test)]
mod tests {
    use crate::unit::Manifest;
    use serde_json::json;

    #[test]
    fn a_secret_is_blanked_whole_by_line_and_by_word() {
        let file = json!({"path": "/a", "secretKeyRef": {"name": "s", "key": "k"}});
        let unit = json!({"metadata": {"name": "a"}, "spec": {"files": [file]}});
        let unit = Manifest::from_object(unit).unwrap();
        let long = "x".repeat(295);
        for (secret, output, shown) in [
            ("abc\n", "bad: abc", "bad: ***\n".to_owned()),
            (
                "a=1\npin = 77\n",
                "line 2: pin = 77",
                "line 2: ***\n".to_owned(),
            ),
            (
                "{\"key\": \"hunter2\"}",
                "near `hunter2'",
                "near `***'\n".to_owned(),
            ),
            ("hunter2", &format!("{long}hunter2"), format!("{long}***\n")),
            ("", &"a\n".repeat(50), "a\n".repeat(10)),
        ] {
            let node = crate::unit::NodeFacts {
                name: "",
                labels: &Default::default(),
                addresses: &Default::default(),
            };
            let values = [("Secret/s/k".to_owned(), secret.into())].into();
            assert_eq!(unit.resolve(&values, node).unwrap().excerpt(output), shown);
        }
    }
}
