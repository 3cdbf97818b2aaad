//! Compares a file with its edit line by line, to keep the text that a format's editor drops.

use similar::{Algorithm, DiffTag, capture_diff_slices};
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Finds the comments of a text.
pub type Comments = fn(&str) -> Vec<Range<usize>>;

pub fn split(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

/// For each line of `after`, its number in `before` if the edit has left it alone.
pub fn align(before: &[&str], after: &[&str]) -> Vec<Option<usize>> {
    // The diff takes time for each line that differs, so it gets only those that both have.
    let in_both = |lines: &[&str], others: &[&str]| {
        let others = HashSet::<&&str>::from_iter(others);
        Vec::from_iter(
            (0..lines.len()).filter(|at| lines.get(*at).is_some_and(|it| others.contains(it))),
        )
    };
    let old = in_both(before, after);
    let new = in_both(after, before);
    let old_lines = Vec::from_iter(old.iter().map(|at| before.get(*at)));
    let new_lines = Vec::from_iter(new.iter().map(|at| after.get(*at)));
    let mut origins = HashMap::<usize, usize>::new();
    for step in capture_diff_slices(Algorithm::Myers, &old_lines, &new_lines) {
        if let (DiffTag::Equal, from, to) = step.as_tag_tuple() {
            let pairs = new.get(to).into_iter().flatten();
            origins.extend(pairs.zip(old.get(from).into_iter().flatten()));
        }
    }
    (0..after.len())
        .map(|at| origins.get(&at).copied())
        .collect()
}

/// `edited`, which is `file` without our keys, with the comments and blank lines that went with
/// those and were not ours. Ours are the ones that `trace` has more of than `base`.
pub fn keep_comments([file, edited, base, trace]: [&str; 4], comments: Comments) -> String {
    let mut lost = HashMap::<&str, isize>::new();
    for (text, sign) in [(file, 1), (edited, -1), (trace, -1), (base, 1)] {
        for remark in remarks(text, comments).into_iter().flatten() {
            *lost.entry(remark).or_default() += sign;
        }
    }
    let before = split(file);
    let after = split(edited);
    let remarks = remarks(file, comments);
    let mut origins = align(&before, &after).into_iter().zip(after).peekable();
    let line_end = if file.contains('\r') { "\r\n" } else { "\n" };
    let mut text = String::new();
    for (at, (line, remark)) in before.iter().zip(remarks).enumerate() {
        // New lines come after the comments that stood above the lines that they replace.
        while remark.is_none_or(|remark| remark != line.trim() || lost.get(remark) < Some(&1))
            && let Some((_, new)) = origins.next_if(|(origin, _)| origin.is_none())
        {
            text += new;
        }
        if origins.next_if(|(origin, _)| *origin == Some(at)).is_some() {
            text += line;
        } else if let Some(remark) = remark
            && let Some(count @ 1..) = lost.get_mut(remark)
        {
            *count -= 1;
            let indent = line.strip_suffix(line.trim_start_matches([' ', '\t']));
            let is_unended = !text.is_empty() && !text.ends_with('\n');
            let gap = if is_unended { line_end } else { "" };
            text.extend([gap, indent.unwrap_or_default(), remark, line_end]);
        }
    }
    text.extend(origins.map(|(_, new)| new));
    text
}

/// For each line its comment, which is empty for a blank line.
fn remarks(text: &str, comments: Comments) -> Vec<Option<&str>> {
    let mut comments = comments(text).into_iter().peekable();
    let mut end = 0;
    let remark = |line: &str| {
        end += line.len();
        match comments.next_if(|comment| comment.start < end) {
            Some(comment) => text.get(comment).map(str::trim_end),
            None => line.trim().is_empty().then_some(""),
        }
    };
    text.split_inclusive('\n').map(remark).collect()
}
