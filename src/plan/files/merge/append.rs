//! `Append`: adds lines to a file, and takes them out again.

use super::shared::{BOM, Part, Shared};
use crate::unit::Bytes;
use anyhow::Result;
use std::collections::HashSet;

/// Lines, each with its line end.
type Lines<'a> = Vec<&'a [u8]>;

/// The words that open or close a construct in a shell, or a section in OpenSSH's or X's files.
const KEYWORDS: &str = "if then elif else fi for while until select do done case esac function \
                        end endif host match section endsection";

pub fn put_in(base: &[u8], parts: &[Part], present: &[u8]) -> Result<Shared> {
    let (_, theirs) = split(base);
    let is_script = theirs.first().is_some_and(|line| line.starts_with(b"#!"));
    let mut text = theirs.clone();
    let mut known: HashSet<_> = text.iter().map(|line| bare(line)).collect();
    let mut added: Vec<Bytes> = Vec::new();
    let their_end = theirs.first().and_then(|line| line_end(line));
    for (_, lines) in parts.iter().map(|part| split(part.text)) {
        let is_list = !is_script && lines.iter().all(|line| stands_alone(unended(line)));
        for piece in lines.chunks(if is_list { 1 } else { lines.len().max(1) }) {
            let all_known = piece.iter().all(|line| known.contains(bare(line)));
            if all_known && (piece.len() == 1 || rfind(&text, piece, bare).is_some()) {
                continue;
            }
            text.extend(piece);
            known.extend(piece.iter().map(|line| bare(line)));
            let ended = |line| [unended(line), their_end.or(line_end(line)).unwrap_or(b"\n")];
            let ended: Vec<_> = piece.iter().copied().flat_map(ended).collect();
            added.push(ended.concat().into());
        }
    }
    let mut content = base.to_vec();
    if !added.is_empty() && is_unended(base) {
        content.extend(their_end.unwrap_or(b"\n"));
    }
    content.extend(added.iter().flat_map(|piece| piece.iter()));

    let (_, mut rest) = split(present);
    let is_present = remove_pieces(&mut rest, &added, bare, Which::Last) == added.len()
        && (rest.iter().map(|line| bare(line))).eq(theirs.iter().map(|line| bare(line)));
    Ok(Shared {
        content: content.into(),
        is_present,
        shortened: Vec::new(),
        trace: serde_json::to_vec(&added)?.into(),
    })
}

pub fn remove(base: &[u8], trace: &[u8], content: &[u8]) -> Option<(Vec<u8>, bool)> {
    let added: Vec<Bytes> = serde_json::from_slice(trace).ok()?;
    // An earlier release added `a\n` to a file that had `a \r\n`. Only their ends tell those apart.
    let repeats_base = remove_pieces(&mut split(base).1, &added, bare, Which::Last) > 0;
    let key: Key = if repeats_base { without_lf } else { bare };
    // The file lacked our line, so a second one is from a later writer, who is likely to append.
    let which = if repeats_base {
        Which::Last
    } else {
        Which::First
    };
    let (bom, mut lines) = split(content);
    let all_found = remove_pieces(&mut lines, &added, key, which) == added.len();
    let copied = remove_pieces(&mut lines.clone(), &added, key, which) > 0;
    let rest = [bom, &lines.concat()].concat();
    let rest = match rest.strip_prefix(base) {
        // We ended their last line, or began the file with a BOM.
        Some(b"\n" | b"\r\n") if !added.is_empty() && is_unended(base) => base.to_vec(),
        Some(_) if !added.is_empty() && lines.is_empty() => base.to_vec(),
        _ => rest,
    };
    Some((rest, all_found && !copied))
}

/// Whether a line means the same wherever it is, as in `/etc/hosts`. If any line of a part doesn't,
/// the part is added whole. A doubt counts as no: a repeated line does less harm than a lost one.
fn stands_alone(line: &[u8]) -> bool {
    let count = |byte| line.iter().filter(|other| **other == byte).count();
    let mut words = line.split(|byte| b" \t;(".contains(byte));
    let first = words.next().unwrap_or_default();
    let mut keywords = KEYWORDS.split(' ').map(str::as_bytes);
    let is_balanced = |[open, close]: &[u8; 2]| count(*open) == count(*close);
    match line.trim_ascii_end() {
        [b'#', ..] => true,
        [] | [b' ' | b'\t' | b'[' | b'{' | b'}' | b'<' | b'-', ..] => false,
        [.., b'\\' | b',' | b'|' | b'&' | b':' | b';'] => false,
        _ => {
            !keywords.any(|keyword| first.eq_ignore_ascii_case(keyword))
                && !words.any(|word| matches!(word, b"then" | b"do" | b"esac"))
                && !line.windows(2).any(|pair| pair == b"<<")
                && b"\"'`".iter().all(|quote| count(*quote) % 2 == 0)
                && [b"()", b"[]", b"{}"].into_iter().all(is_balanced)
        }
    }
}

/// The part of a line by which it is compared.
type Key = fn(&[u8]) -> &[u8];

/// The one to remove, of a single line that occurs more than once.
#[derive(Clone, Copy, PartialEq)]
enum Which {
    First,
    Last,
}

/// Removes one occurrence of each piece, of a block the last, and returns how many it found.
fn remove_pieces(text: &mut Lines, pieces: &[Bytes], key: Key, which: Which) -> usize {
    let pieces: Vec<_> = pieces.iter().map(|piece| lines(piece)).collect();
    let mut found = 0;
    // Single lines go together in one scan, since a part may have many thousands of them.
    for run in pieces.chunk_by(|a, b| a.len() == 1 && b.len() == 1).rev() {
        if let [piece] = run
            && piece.len() != 1
        {
            if let Some(at) = rfind(text, piece, key) {
                text.drain(at..at + piece.len());
                found += 1;
            }
        } else {
            let mut wanted: HashSet<_> = run.iter().flatten().map(|line| key(line)).collect();
            let before = text.len();
            if which == Which::Last {
                text.reverse();
            }
            text.retain(|line| !wanted.remove(key(line)));
            if which == Which::Last {
                text.reverse();
            }
            found += before - text.len();
        }
    }
    found
}

/// Where `piece` last occurs in `text`. This is Knuth-Morris-Pratt from the end, because comparing
/// every window is quadratic when lines repeat.
fn rfind(text: &[&[u8]], piece: &[&[u8]], key: Key) -> Option<usize> {
    let piece: Vec<_> = piece.iter().rev().map(|line| key(line)).collect();
    let advance = |fallback: &[usize], mut matched: usize, line: &[u8]| {
        while matched > 0 && piece.get(matched) != Some(&line) {
            matched = fallback.get(matched - 1).copied().unwrap_or(0);
        }
        matched + usize::from(piece.get(matched) == Some(&line))
    };
    let mut fallback = vec![0];
    let mut matched = 0;
    for line in piece.iter().skip(1) {
        matched = advance(&fallback, matched, line);
        fallback.push(matched);
    }
    matched = 0;
    text.iter().rposition(|line| {
        matched = advance(&fallback, matched, key(line));
        matched == piece.len()
    })
}

/// A text's BOM, which belongs to no line, and its lines.
fn split(text: &[u8]) -> (&[u8], Lines<'_>) {
    let body = without_bom(text);
    (text.strip_suffix(body).unwrap_or_default(), lines(body))
}

fn lines(text: &[u8]) -> Lines<'_> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn line_end(line: &[u8]) -> Option<&'static [u8]> {
    let ends: [&[u8]; 2] = [b"\r\n", b"\n"];
    ends.into_iter().find(|end| line.ends_with(end))
}

fn is_unended(text: &[u8]) -> bool {
    without_bom(text).last().is_some_and(|byte| *byte != b'\n')
}

/// A line as it is compared.
fn bare(line: &[u8]) -> &[u8] {
    unended(line).trim_ascii_end()
}

/// A line without its line end, and without the BOM that joining two files leaves in the middle.
fn unended(mut line: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = line {
        line = rest;
    }
    without_bom(line)
}

fn without_lf(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

fn without_bom(mut text: &[u8]) -> &[u8] {
    while let Some(rest) = text.strip_prefix(BOM.as_bytes()) {
        text = rest;
    }
    text
}
