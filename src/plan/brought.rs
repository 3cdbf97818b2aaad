//! Knows the text that the Units brought to a file, when it turns up in another writer's version.
//!
//! A line is known whole. Of a Secret, each line's likeliest password is known by itself too, since
//! an edit or a new layout of the line leaves that in place.

use super::claim::{Claim, Wanted};
use super::observed::Observed;
use crate::state::ledger::{Brought, Content, LARGE};
use crate::unit::{Bytes, Strategy, digest};
use std::collections::HashSet;

/// A part of a hash.
type Mark = [u8; 8];

/// So many marks of earlier revisions are kept.
const MOST_EARLIER: usize = 4096;

/// A shorter word turns up in other texts by chance.
const SHORTEST_WORD: usize = 6;

/// A word this long doesn't, even if it is all letters.
const LONG_WORD: usize = 12;

/// What has been brought once `claims` are laid.
pub fn record(claims: &[Claim], earlier: Option<&Brought>, observed: &Observed) -> Brought {
    let mut plain = Vec::new();
    let mut secret = Vec::new();
    for claim in claims {
        let text = match &claim.wanted {
            Wanted::Content(Content::Stored(extent)) if extent.length > LARGE => continue,
            Wanted::Content(content) => observed.bytes(content).unwrap_or_default(),
            Wanted::Symlink(_) | Wanted::Directory => continue,
        };
        // What a shared file got from us is in its trace.
        let lines = lines(&text).filter(|_| claim.strategy == Strategy::Replace);
        if claim.secret {
            secret.extend(lines.map(line_mark));
            secret.extend(self::lines(&text).filter_map(password).map(word_mark));
        } else if text.len() as u64 <= LARGE && !text.contains(&0) {
            plain.extend(lines.map(line_mark));
        }
    }
    let earlier = earlier.cloned().unwrap_or_default();
    Brought {
        plain: joined(plain, &earlier.plain),
        secret: joined(secret, &earlier.secret),
    }
}

fn joined(mut marks: Vec<Mark>, earlier: &[u8]) -> Bytes {
    let mut seen = HashSet::new();
    marks.retain(|mark| seen.insert(*mark));
    let earlier = earlier
        .as_chunks()
        .0
        .iter()
        .filter(|it| !seen.contains(*it));
    marks.extend(earlier.take(MOST_EARLIER));
    marks.concat().into()
}

/// One of the two kinds of text that was brought, without what the original had too.
pub struct Ours(HashSet<Mark>);

impl Ours {
    pub fn new(marks: &[u8], original: &[u8]) -> Self {
        let mut marks = HashSet::from_iter(marks.as_chunks().0.iter().copied());
        if !marks.is_empty() {
            let lines = lines(original).map(line_mark);
            for mark in lines.chain(words(original).map(word_mark)) {
                marks.remove(&mark);
            }
        }
        Self(marks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_line_in(&self, text: &[u8]) -> bool {
        !self.is_empty() && lines(text).any(|line| self.0.contains(&line_mark(line)))
    }

    pub fn has_word_in(&self, text: &[u8]) -> bool {
        !self.is_empty() && words(text).any(|word| self.0.contains(&word_mark(word)))
    }

    /// Leaves out words such as a user's name, which a writer may well have by itself.
    pub fn has_rare_word_in(&self, text: &[u8]) -> bool {
        let mut rare = words(text).filter(|word| word.len() >= LONG_WORD || is_mixed(word));
        rare.any(|word| self.0.contains(&word_mark(word)))
    }
}

/// The lines that are more than punctuation, without the space around them.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let says_something = |byte: &u8| !byte.is_ascii_punctuation() && !byte.is_ascii_whitespace();
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(move |line| line.iter().any(says_something))
}

fn ends_word(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b"\"'`=:,;{}[]()<>@#\\".contains(byte)
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.split(ends_word);
    words.filter(|word| word.len() >= SHORTEST_WORD)
}

/// The word of a line that is most like a password, and that is not the name of a setting.
fn password(line: &[u8]) -> Option<&[u8]> {
    // Every certificate, and every section of a kind, has the same frame.
    let is_header = line.starts_with(b"[") && line.ends_with(b"]") && !line.contains(&b'"');
    if is_header || line.starts_with(b"-----") {
        return None;
    }
    let mut values = Vec::new();
    let mut start = 0;
    for word in line.split(ends_word) {
        let after = line.get(start + word.len()..).unwrap_or_default();
        let is_name = match after.trim_ascii_start() {
            [b'"' | b'\'', b':', ..] => true,
            // Base64 may end in `=`.
            [b'='] | [b'=', b'='] => false,
            [b'=' | b':', ..] => start == 0,
            [] => false,
            _ => start == 0 && after.starts_with(b" ") && word.iter().all(u8::is_ascii_alphabetic),
        };
        if !is_name && word.len() >= SHORTEST_WORD {
            values.push(word);
        }
        start += word.len() + 1;
    }
    let values = values.into_iter();
    values.max_by_key(|word| (is_mixed(word), word.len()))
}

fn is_mixed(word: &[u8]) -> bool {
    word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic)
}

fn line_mark(line: &[u8]) -> Mark {
    mark(b"line", line)
}

fn word_mark(word: &[u8]) -> Mark {
    mark(b"word", word)
}

fn mark(kind: &[u8], text: &[u8]) -> Mark {
    let hash = digest(&[kind, text]);
    let start = hash
        .get(..16)
        .and_then(|it| u64::from_str_radix(it, 16).ok());
    start.unwrap_or_default().to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::password;

    #[test]
    fn a_lines_password_is_never_the_name_of_its_setting() {
        for (line, want) in [
            ("password=hunter2", Some("hunter2")),
            ("password = 'swordfish'", Some("swordfish")),
            ("password: abc", None),
            ("ServerAliveInterval 60", None),
            ("-----BEGIN CERTIFICATE-----", None),
            ("login someone password hunter2", Some("hunter2")),
            (
                r#"{"registry1.example":{"auth":"dTpw0A=="}}"#,
                Some("dTpw0A"),
            ),
            ("dXNlcjpwdw==", Some("dXNlcjpwdw")),
            (
                "ssh-ed25519 AAAAC3NzaC1lZDI1 me@host",
                Some("AAAAC3NzaC1lZDI1"),
            ),
            ("root:$6$salt$hash:19000:0", Some("$6$salt$hash")),
        ] {
            assert_eq!(password(line.as_bytes()), want.map(str::as_bytes));
        }
    }
}
