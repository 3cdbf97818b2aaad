//! Finds each `$(NAME)` in a text, and replaces it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::convert::Infallible;

/// By the name of the variable.
pub type Values = BTreeMap<String, String>;

pub fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(allowed)
}

/// The name in `NAME)...`, and what follows its bracket.
fn reference(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
    let (name, rest) = text.split_at(end);
    Some((name, rest.strip_prefix(')')?)).filter(|_| is_name(name))
}

/// The name in each `$(NAME)` that isn't escaped, whether or not it is declared.
pub fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let pieces = || text.split("$(");
    let pairs = pieces().zip(pieces().skip(1));
    let unescaped = pairs.filter(|(before, _)| !before.ends_with('$'));
    unescaped.filter_map(|(_, after)| Some(reference(after)?.0))
}

/// Replaces each `$(NAME)` that has a value. A value is never expanded in turn.
pub fn expand(text: &str, values: &Values) -> String {
    let as_it_is = |_: &str, value, _: &str| Ok::<_, Infallible>(Cow::Borrowed(value));
    let Ok(expanded) = expand_with(text, values, as_it_is);
    expanded
}

/// The same, where `spell` gets each variable's name, its value and the text after it.
pub fn expand_with<'a, E>(
    text: &str,
    values: &'a Values,
    mut spell: impl FnMut(&str, &'a str, &str) -> Result<Cow<'a, str>, E>,
) -> Result<String, E> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, piece)) = rest.split_once("$(") {
        expanded += before;
        rest = piece;
        match reference(piece).and_then(|(name, after)| Some((name, values.get(name)?, after))) {
            Some(_) if before.ends_with('$') => expanded += "(",
            Some((name, value, after)) => {
                expanded += &spell(name, value, after)?;
                rest = after;
            }
            None => expanded += "$(",
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_declared_name_is_replaced_and_a_value_stays_text() {
        let values = [("A", "1$"), ("B", "$(A)")].map(|(name, it)| (name.into(), it.into()));
        for (text, want) in [
            ("$(A)$(A) é$(B)", "1$1$ é$(A)"),
            ("$$(A) $$$(A)", "$(A) $$(A)"),
            (
                "$A ${A} $$ $(a) $$(C) $(A B) $(A $(",
                "$A ${A} $$ $(a) $$(C) $(A B) $(A $(",
            ),
            ("$(echo $(A))", "$(echo 1$)"),
        ] {
            assert_eq!(expand(text, &values.clone().into()), want);
        }
    }
}
