//! Keeps the characters that act on a terminal, or on a parser, from doing so.

/// Whether `c` is a control character, a line break of Unicode's, a mark that reorders the text
/// around it, a byte-order mark or no character at all.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Spells such characters out, as `\r` or `\u{1b}`, except for those in `layout`.
pub fn text(text: &str, layout: &[char]) -> String {
    replace(text, layout, |c| c.escape_default().collect())
}

/// The same JSON value, with `\u` escapes for those that JSON lets stand in a string.
pub fn json(json: &str) -> String {
    let escape = |c| format!("\\u{:04x}", u32::from(c));
    replace(json, &['\n', '\r', '\t'], escape)
}

fn replace(text: &str, kept: &[char], escape: fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) && !kept.contains(&c) {
            escaped += &escape(c);
        } else {
            escaped.push(c);
        }
    }
    escaped
}
