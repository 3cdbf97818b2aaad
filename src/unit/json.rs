//! JSON text to values, within the budget of a YAML document and as strict about keys.

use super::tree::{BUDGET, COLLECTION_COST, SCALAR_COST, TOO_BIG, text_cost};
use anyhow::{Result, ensure};
use serde_json::{Deserializer, Value};

/// The values that follow each other in `text`. `None` if it is no JSON, or gives a key twice.
pub fn values(text: &str) -> Result<Option<Vec<Value>>> {
    let (cost, keys) = measure(text);
    ensure!(cost <= BUDGET, TOO_BIG);
    let values: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
    // serde_json keeps only the last of two equal keys, which would silently drop a list of files.
    let is_whole = |values: &Vec<_>| values.iter().map(count_keys).sum::<usize>() == keys;
    Ok(values.ok().filter(is_whole))
}

/// What the values in `text` would cost in memory, and how many keys it has.
fn measure(text: &str) -> (usize, usize) {
    let mut cost = text_cost(text);
    let mut keys = 0;
    let mut quoted = false;
    let mut escaped = false;
    for byte in text.bytes() {
        match byte {
            _ if cost > BUDGET => break,
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => {
                quoted = !quoted;
                cost += SCALAR_COST / 4;
            }
            _ if quoted => {}
            b'{' | b'[' => cost += COLLECTION_COST,
            b',' => cost += SCALAR_COST,
            b':' => keys += 1,
            _ => {}
        }
    }
    (cost, keys)
}

fn count_keys(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_keys).sum(),
        Value::Object(fields) => fields.len() + fields.values().map(count_keys).sum::<usize>(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::values;

    #[test]
    fn a_key_given_twice_is_found_at_any_depth() {
        for (text, is_sound) in [
            (
                r#"{"a":{"a":"\":\\"},"b:":[{"a":1},{"a":1}]} {"a":1}"#,
                true,
            ),
            (r#"{"a":1,"a":1}"#, false),
            (r#"{"a":1,"\u0061":{"b":1}}"#, false),
            (r#"{} [{"a":[{"b":{"c":1},"b":2}]}]"#, false),
        ] {
            assert_eq!(values(text).unwrap().is_some(), is_sound, "{text}");
        }
    }
}
