//! Reduces an error about text that may be a Secret's to the number of its line.
//!
//! Any parser may quote its input, so none of an error's own words are kept.

use super::shared::BadPart;
use anyhow::{Error, anyhow};

const WITHHELD: &str = "the cause is not shown, since it may quote a Secret";

/// For an error of `put_in`. One that blames a part still does.
pub fn redact_merge(error: Error) -> Error {
    match error.downcast() {
        Ok(BadPart { index, cause }) => {
            let cause = redact(&cause, "the Unit's content");
            BadPart { index, cause }.into()
        }
        Err(error) => redact(&error, "the file"),
    }
}

/// `subject` names the text that `error` is about.
pub fn redact(error: &Error, subject: &str) -> Error {
    match error.chain().find_map(line_of) {
        Some(line) => anyhow!("line {line} of {subject} is refused; {WITHHELD}"),
        None => anyhow!("{subject} is refused; {WITHHELD}"),
    }
}

/// Our own messages begin with their line, so digits that one quotes are never taken for it.
fn line_of(cause: &(dyn std::error::Error + 'static)) -> Option<usize> {
    if let Some(json) = cause.downcast_ref::<serde_json::Error>() {
        return Some(json.line());
    }
    let message = cause.to_string();
    let number = message.strip_prefix("line ")?.split([':', ' ']).next()?;
    number.parse().ok()
}
