//! `Append`: adds lines to a file, and takes them out again.

use super::shared::{BOM, Shared};
use crate::unit::Bytes;
use anyhow::Result;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// Comparing two long files that have little in common would take minutes.
const LONGEST_DIFF: Duration = Duration::from_secs(1);

/// Lines, each with its line end.
type Lines<'a> = Vec<&'a [u8]>;

/// The words that open or close a construct in a shell, or a section in OpenSSH's or X's files.
const KEYWORDS: &str = "if then elif else fi for while until select do done case esac function \
                        end endif host match section endsection";

pub fn put_in(base: &[u8], parts: &[&[u8]], present: &Bytes) -> Result<Shared> {
    let (_, theirs) = split(base);
    let is_script = theirs.first().is_some_and(|line| line.starts_with(b"#!"));
    let mut text = theirs.clone();
    let mut known: HashSet<_> = text.iter().map(|line| bare(line)).collect();
    let mut added: Vec<Bytes> = Vec::new();
    let their_end = theirs.first().and_then(|line| line_end(line));
    for (_, lines) in parts.iter().map(|part| split(part)) {
        let is_list = !is_script && lines.iter().all(|line| stands_alone(bare(line)));
        for piece in lines.chunks(if is_list { 1 } else { lines.len().max(1) }) {
            let all_known = piece.iter().all(|line| known.contains(bare(line)));
            if all_known && (piece.len() == 1 || rfind(&text, piece, bare).is_some()) {
                continue;
            }
            text.extend(piece);
            known.extend(piece.iter().map(|line| bare(line)));
            let ended = |line| [bare(line), their_end.or(line_end(line)).unwrap_or(b"\n")];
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
    let satisfied = remove_pieces(&mut rest, &added, bare) == added.len()
        && (rest.iter().map(|line| bare(line))).eq(theirs.iter().map(|line| bare(line)))
        // An edit that only corrects the line ends of a part has to reach the file too.
        && present.contains(&b'\r') == content.contains(&b'\r');
    let trace = serde_json::to_vec(&added)?.into();
    let content = match satisfied {
        true => present.clone(),
        false => content.into(),
    };
    Ok(Shared { content, trace })
}

pub fn remove(base: &[u8], trace: &[u8], content: &[u8]) -> Option<(Vec<u8>, bool)> {
    let added: Vec<Bytes> = serde_json::from_slice(trace).ok()?;
    // Version 0.1.0 added `a\n` to a file that had `a\r\n`. Only the line end tells those apart.
    let repeats_base = remove_pieces(&mut split(base).1, &added, bare) > 0;
    let key: Key = if repeats_base { without_lf } else { bare };
    let (bom, mut lines) = split(content);
    let present = lines.clone();
    let all_found = remove_pieces(&mut lines, &added, key) == added.len();
    let copied = remove_pieces(&mut lines.clone(), &added, key) > 0;
    if !repeats_base {
        let (_, theirs) = split(base);
        for block in added.iter().map(|piece| self::lines(piece)) {
            if !all_found && block.len() > 1 && rfind(&present, &block, bare).is_none() {
                remove_edited(&mut lines, &theirs, &block);
            }
        }
        remove_copies(&mut lines, &added);
    }
    let rest = [bom, &lines.concat()].concat();
    let rest = match rest.strip_prefix(base) {
        // We ended their last line, or began the file with a BOM.
        Some(b"\n" | b"\r\n") if !added.is_empty() && is_unended(base) => base.to_vec(),
        Some(_) if !added.is_empty() && lines.is_empty() => base.to_vec(),
        _ => rest,
    };
    Some((rest, all_found && !copied))
}

/// Removes each further occurrence of the pieces, none of which the file had before.
fn remove_copies(text: &mut Lines, pieces: &[Bytes]) {
    let mut single = HashSet::new();
    for piece in pieces.iter().map(|piece| lines(piece)) {
        match piece.as_slice() {
            piece if !piece.iter().any(|line| is_telling(line)) => {}
            [line] => drop(single.insert(bare(line))),
            block => {
                while let Some(at) = rfind(text, block, bare) {
                    text.drain(at..at + block.len());
                }
            }
        }
    }
    text.retain(|line| !single.contains(bare(line)));
}

/// Removes what is left of a block that someone has edited. Less than half of it, or only its
/// frame, is taken for another block of the same kind, such as the writer's own certificate.
fn remove_edited(text: &mut Lines, base: &[&[u8]], block: &[&[u8]]) {
    let laid = Vec::from_iter(base.iter().chain(block).map(|line| bare(line)));
    let present = Vec::from_iter(text.iter().map(|line| bare(line)));
    let deadline = Some(Instant::now() + LONGEST_DIFF);
    let mut ours = HashSet::new();
    for step in capture_diff_slices_deadline(Algorithm::Myers, &laid, &present, deadline) {
        if let (DiffTag::Equal, old, new) = step.as_tag_tuple() {
            let of_block = old.zip(new).filter(|(old, _)| *old >= base.len());
            ours.extend(of_block.map(|(_, new)| new));
        }
    }
    let known: HashSet<_> = base.iter().map(|line| bare(line)).collect();
    let mut left = ours.iter().filter_map(|at| present.get(*at));
    if ours.len() * 2 >= block.len() && left.any(|it| is_telling(it) && !known.contains(it)) {
        let numbered = text.iter().copied().enumerate();
        let kept = numbered.filter(|(at, _)| !ours.contains(at));
        *text = kept.map(|(_, line)| line).collect();
    }
}

/// Whether a line is more than punctuation, or than the frame that every block of a kind has.
fn is_telling(line: &[u8]) -> bool {
    let line = bare(line).trim_ascii();
    let is_frame = [&b"-----"[..], b"[", b"</"]
        .iter()
        .any(|it| line.starts_with(it))
        || KEYWORDS
            .split(' ')
            .any(|it| line.eq_ignore_ascii_case(it.as_bytes()));
    !is_frame
        && !line
            .iter()
            .all(|it| it.is_ascii_punctuation() || it.is_ascii_whitespace())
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

/// Removes the last occurrence of each piece, and returns how many it found.
fn remove_pieces(text: &mut Lines, pieces: &[Bytes], key: Key) -> usize {
    let pieces: Vec<_> = pieces.iter().map(|piece| lines(piece)).collect();
    let mut found = 0;
    // Single lines go together in one scan, since a part may have many thousands of them.
    for run in pieces.chunk_by(|a, b| a.len() == 1 && b.len() == 1).rev() {
        if let [piece] = run {
            if let Some(at) = rfind(text, piece, key) {
                text.drain(at..at + piece.len());
                found += 1;
            }
        } else {
            let mut wanted: HashSet<_> = run.iter().flatten().map(|line| key(line)).collect();
            let before = text.len();
            text.reverse();
            text.retain(|line| !wanted.remove(key(line)));
            text.reverse();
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
    let (mut fallback, mut matched) = (vec![0], 0);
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

/// A line without its line end, and without the BOM that joining two files leaves in the middle.
fn bare(mut line: &[u8]) -> &[u8] {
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
