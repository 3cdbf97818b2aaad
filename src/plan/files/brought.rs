//! Knows the text that the Units brought to a file, when it turns up in another writer's version.
//!
//! A line is known whole. A Secret's likeliest passwords are known by themselves too, since an edit
//! or a new layout of their lines leaves those in place.

use super::claim::{Claim, Wanted};
use crate::plan::observed::Observed;
use crate::state::ledger::{Brought, Content, LARGE};
use crate::unit::{Bytes, Strategy};
use ring::digest::{SHA256, digest};
use std::collections::HashSet;

/// A CRC, which rules nearly all of a large file out quickly, and then a part of a SHA-256.
type Mark = [[u8; 4]; 2];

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
    let mut length = 0;
    for claim in claims {
        let text = match &claim.wanted {
            Wanted::Content(Content::Stored(extent)) if extent.length > LARGE => continue,
            Wanted::Content(content) => observed.bytes(content).unwrap_or_default(),
            Wanted::Symlink(_) | Wanted::Directory | Wanted::Absent => continue,
        };
        if claim.secret {
            secret.extend(passwords(&text).into_iter().map(|it| mark(Kind::Word, it)));
        }
        // What a shared file got from us is in its trace.
        if claim.strategy != Strategy::Replace {
            continue;
        }
        length = text.len();
        let lines = lines(&text).map(|line| mark(Kind::Line, line));
        if claim.secret {
            secret.extend(lines);
        } else if text.len() as u64 <= LARGE && !text.contains(&0) {
            plain.extend(lines);
        }
    }
    let earlier = earlier.cloned().unwrap_or_default();
    Brought {
        plain: joined(plain, &earlier.plain),
        secret: joined(secret, &earlier.secret),
        length,
    }
}

fn joined(mut marks: Vec<Mark>, earlier: &[u8]) -> Bytes {
    let mut seen = HashSet::new();
    marks.retain(|mark| seen.insert(*mark));
    let earlier = parse(earlier).iter().filter(|it| !seen.contains(*it));
    marks.extend(earlier.take(MOST_EARLIER));
    marks.as_flattened().concat().into()
}

fn parse(marks: &[u8]) -> &[Mark] {
    marks.as_chunks().0.as_chunks().0
}

/// One of the two kinds of text that was brought, without what the original had too.
pub struct Ours {
    marks: HashSet<Mark>,
    crcs: HashSet<[u8; 4]>,
}

impl Ours {
    pub fn new(marks: &[u8], original: &[u8]) -> Self {
        let marks = parse(marks);
        let mut ours = Self {
            marks: marks.iter().copied().collect(),
            crcs: marks.iter().map(|[crc, _]| *crc).collect(),
        };
        if !ours.is_empty() {
            let lines = lines(original).map(|line| (Kind::Line, line));
            for (kind, text) in lines.chain(words(original).map(|word| (Kind::Word, word))) {
                if ours.has(kind, text) {
                    ours.marks.remove(&mark(kind, text));
                }
            }
        }
        ours
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn has_line_in(&self, text: &[u8]) -> bool {
        !self.is_empty() && lines(text).any(|line| self.has(Kind::Line, line))
    }

    /// Whether at least half of the lines of `text` are ours.
    pub fn makes_up_half_of(&self, text: &[u8]) -> bool {
        let ours = lines(text)
            .filter(|line| self.has(Kind::Line, line))
            .count();
        ours > 0 && ours * 2 >= lines(text).count()
    }

    pub fn has_word_in(&self, text: &[u8]) -> bool {
        !self.is_empty() && words(text).any(|word| self.has(Kind::Word, word))
    }

    /// Leaves out words such as a user's name, which a writer may well have by itself.
    pub fn has_rare_word_in(&self, text: &[u8]) -> bool {
        words(text).any(|word| self.has(Kind::Word, word) && is_rare(word))
    }

    fn has(&self, kind: Kind, text: &[u8]) -> bool {
        self.crcs.contains(&crc(kind, text)) && self.marks.contains(&mark(kind, text))
    }
}

/// The lines that say something of their own, without the space around them.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let says_something = |byte: &u8| !byte.is_ascii_punctuation() && !byte.is_ascii_whitespace();
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(move |line| line.iter().any(says_something) && !is_frame(line))
}

/// Whether every script, certificate or section of a kind has this line.
fn is_frame(line: &[u8]) -> bool {
    let is_header = line.starts_with(b"[") && line.ends_with(b"]") && !line.contains(&b'"');
    let is_armour = line.starts_with(b"-----") && line.ends_with(b"-----");
    is_header || is_armour || line.starts_with(b"#!/")
}

fn ends_word(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b"\"'`=:,;{}[]()<>@#\\".contains(byte)
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.split(ends_word);
    words.filter(|word| word.len() >= SHORTEST_WORD)
}

/// Each line's likeliest password. If some are rare words, the others are taken for names.
fn passwords(secret: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    // Certificates are public, and those of one issuer have lines in common.
    let mut in_certificate = false;
    for line in secret.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
        if is_frame(line) {
            in_certificate = line == b"-----BEGIN CERTIFICATE-----";
        } else if !in_certificate {
            found.extend(password(line));
        }
    }
    if found.iter().any(|word| is_rare(word)) {
        found.retain(|word| is_rare(word));
    }
    found
}

/// The word of a line that is most like a password, and that is no name of a setting, a host or a path.
fn password(line: &[u8]) -> Option<&[u8]> {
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
        let is_address = word.iter().any(divides_address) && !is_rare(word);
        if !is_name && !is_address && word.len() >= SHORTEST_WORD {
            values.push(word);
        }
        start += word.len() + 1;
    }
    let values = values.into_iter();
    values.max_by_key(|word| (is_rare(word), is_mixed(word), word.len()))
}

fn divides_address(byte: &u8) -> bool {
    matches!(byte, b'.' | b'/')
}

/// Whether a writer is unlikely to have this word by itself. A host's name or a path is as common
/// as its parts.
fn is_rare(word: &[u8]) -> bool {
    word.split(divides_address)
        .any(|part| part.len() >= LONG_WORD || (part.len() >= SHORTEST_WORD && is_mixed(part)))
}

fn is_mixed(word: &[u8]) -> bool {
    word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic)
}

#[derive(Clone, Copy)]
enum Kind {
    Line,
    Word,
}

fn crc(kind: Kind, text: &[u8]) -> [u8; 4] {
    (crc32fast::hash(text) ^ kind as u32).to_be_bytes()
}

fn mark(kind: Kind, text: &[u8]) -> Mark {
    let hash = digest(&SHA256, text);
    let start = hash.as_ref().first_chunk().copied().unwrap_or_default();
    [crc(kind, text), start]
}

#[cfg(test)]
mod tests {
    use super::passwords;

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
            ("10.0.0.1 registry.internal", None),
            ("type = 'io.containerd.runc.v2'", None),
            ("abcdef.0123456789abcdef", Some("abcdef.0123456789abcdef")),
            ("login deploy\npassword hunter2", Some("hunter2")),
            ("root:$6$salt$hash:19000:0", Some("$6$salt$hash")),
        ] {
            let want = Vec::from_iter(want.map(str::as_bytes));
            assert_eq!(passwords(line.as_bytes()), want, "{line}");
        }
    }
}
