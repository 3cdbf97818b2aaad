//! Finds the line of the field that a message is about.

use saphyr_parser::{Event, Parser};

/// A mapping or a list that is being read.
enum Open {
    /// With the length of its path, and whether a key comes next.
    Mapping(usize, bool),
    /// With the length of its path, and the index of its next item.
    List(usize, usize),
}

/// The line, counted from 0, of the deepest field of the first document in `text` with which
/// `message` begins, as in `spec.files[2]: mode: ...`.
pub fn of_field(text: &str, message: &str) -> Option<usize> {
    let message = format!(".{}", message.replace(": ", "."));
    let mut path = String::new();
    let mut open = Vec::new();
    let mut best = None;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let line = span.start.line().saturating_sub(1);
        match &event {
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                continue;
            }
            Event::DocumentEnd => break,
            Event::Scalar(..)
            | Event::Alias(_)
            | Event::MappingStart(..)
            | Event::SequenceStart(..) => {}
            _ => continue,
        }
        match (open.last_mut(), &event) {
            (Some(Open::Mapping(length, is_key @ true)), Event::Scalar(key, ..)) => {
                *is_key = false;
                path.truncate(*length);
                path += &format!(".{key}");
            }
            (Some(Open::Mapping(_, is_key)), _) => *is_key = true,
            (Some(Open::List(length, index)), _) => {
                path.truncate(*length);
                path += &format!("[{index}]");
                *index += 1;
            }
            (None, _) => {}
        }
        let rest = message
            .strip_prefix(&path)
            .filter(|it| it.starts_with(['.', '[']));
        if rest.is_some() && best.is_none_or(|(length, _)| path.len() > length) {
            best = Some((path.len(), line));
        }
        match event {
            Event::MappingStart(..) => open.push(Open::Mapping(path.len(), true)),
            Event::SequenceStart(..) => open.push(Open::List(path.len(), 0)),
            _ => {}
        }
    }
    best.map(|(_, line)| line)
}
