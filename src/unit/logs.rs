//! Makes a failed revision's output fit to show.

use super::Revision;

const MAX_LINES: usize = 10;
const LONGEST_LINE: usize = 300;

/// A shorter word is too likely to stand in the output for another reason.
const SHORTEST_SECRET_WORD: usize = 4;

/// The last lines of `output`, without the Secret values of `revisions`.
///
/// A program mostly quotes one line or one word of its config, so each of those is blanked too.
pub fn excerpt<'a>(output: &str, revisions: impl Iterator<Item = &'a Revision>) -> String {
    let lines = Vec::from_iter(output.trim_end().lines().rev().take(MAX_LINES));
    let mut text = Vec::from_iter(lines.into_iter().rev()).join("\n");
    for secret in secret_parts(revisions) {
        text = text.replace(&secret, "***");
    }
    let cut = |line: &str| String::from_iter(line.chars().take(LONGEST_LINE)) + "\n";
    text.lines().map(cut).collect()
}

/// The longest come first, so that no part of one is left.
fn secret_parts<'a>(revisions: impl Iterator<Item = &'a Revision>) -> Vec<String> {
    let mut parts = Vec::new();
    let values = revisions.flat_map(|revision| &revision.values);
    for (_, value) in values.filter(|(id, _)| !id.starts_with("ConfigMap/")) {
        let value = String::from_utf8_lossy(value);
        let words = value.split(|c: char| c.is_whitespace() || "\"'=:,;".contains(c));
        let pieces = value.lines().map(str::trim).chain(words);
        let pieces = pieces.filter(|piece| piece.len() >= SHORTEST_SECRET_WORD);
        parts.extend(pieces.chain([value.trim()]).map(str::to_owned));
    }
    parts.retain(|part| !part.is_empty());
    parts.sort_unstable_by_key(|part| std::cmp::Reverse(part.len()));
    parts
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
            let revision = unit.resolve(&values, node).unwrap();
            assert_eq!(super::excerpt(output, [&revision].into_iter()), shown);
        }
    }

    #[test]
    fn a_nodes_secret_names_no_module_and_no_mount() {
        let vars = json!({"K": {"secretKeyRef": {"name": "s", "key": "k"}}});
        for (path, content, is_valid) in [
            ("/etc/modules-load.d/a.conf", "$(K)\n", false),
            ("/etc/fstab", "$(K)\n", false),
            ("/etc/fstab", "//nas/a /mnt/$(K) cifs ro\n", false),
            ("/etc/fstab", "//nas/a /mnt/a cifs password=$(K)\n", true),
        ] {
            let files = json!([{"path": path, "content": content}]);
            let unit = json!({"metadata": {"name": "a"}, "spec": {"vars": vars, "files": files}});
            let spec = Manifest::from_object(unit).unwrap().spec.parse();
            assert_eq!(spec.is_ok(), is_valid, "{content}");
        }
    }

    #[test]
    fn a_nodes_secret_is_blanked_wherever_it_stands_in_its_file() {
        let vars = json!({"K": {"secretKeyRef": {"name": "s", "key": "k"}}});
        let files = json!([{"path": "/a", "content": "https://u:$(K)@host/"}]);
        let unit = json!({"metadata": {"name": "a"}, "spec": {"vars": vars, "files": files}});
        let node = crate::unit::NodeFacts {
            name: "",
            labels: &Default::default(),
            addresses: &Default::default(),
        };
        let values = [(
            "NodeSecret/bootunit-system/s/k".to_owned(),
            "hunter2".into(),
        )]
        .into();
        let revision = Manifest::from_object(unit)
            .unwrap()
            .resolve(&values, node)
            .unwrap();
        assert_eq!(
            super::excerpt("no hunter2", [&revision].into_iter()),
            "no ***\n"
        );
    }
}
