//! JSON text to values, within the budget of a YAML document and as strict about keys.

use super::tree::{BUDGET, COLLECTION_COST, SCALAR_COST, text_cost};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Whether the values in `text` would stay within the budget.
pub fn is_affordable(text: &str) -> bool {
    let (mut cost, mut quoted, mut escaped) = (text_cost(text), false, false);
    text.bytes().all(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => {
                quoted = !quoted;
                cost += SCALAR_COST / 4;
            }
            _ if quoted => {}
            b'{' | b'[' => cost += COLLECTION_COST,
            b',' => cost += SCALAR_COST,
            _ => {}
        }
        cost <= BUDGET
    })
}

/// The values that follow each other in `text`, if it is sound JSON.
pub fn values(text: &str) -> Option<Vec<Value>> {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values
        .map(|value| value.ok().map(|Strict(value)| value))
        .collect()
}

/// serde_json would keep the last of two equal keys, and so drop a list of files without a word.
struct Strict(Value);

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder).map(Self)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Strict(item)) = access.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, Strict(value))) = access.next_entry()? {
            if map.insert(key, value).is_some() {
                return Err(Error::custom("a key is given twice"));
            }
        }
        Ok(map.into())
    }
}
