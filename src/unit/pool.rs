//! Lets a record name its specs and values by their hashes, wherever in it they are.
//!
//! serde hands no context down to a field, so the pool is the thread's for the length of one call
//! of [`to_json`] or [`from_json`]. At any other time, a text is written where it stands.

use super::{Spec, digest};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

/// Texts, by their hashes.
pub type Pool = BTreeMap<String, Text>;

thread_local! {
    static POOL: RefCell<Option<Pool>> = const { RefCell::new(None) };
}

/// Some JSON that many places may share.
#[derive(Clone, Debug)]
pub struct Text(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    json: Box<RawValue>,
    hash: OnceLock<String>,
    spec: OnceLock<Arc<Spec>>,
}

impl Text {
    pub(super) fn new(json: Box<RawValue>) -> Self {
        Self(Arc::new(Shared {
            json,
            hash: OnceLock::new(),
            spec: OnceLock::new(),
        }))
    }

    /// One that was kept under `hash`.
    pub fn stored(hash: &str, json: Box<RawValue>) -> Self {
        let text = Self::new(json);
        text.0.hash.get_or_init(|| hash.to_owned());
        text
    }

    pub fn json(&self) -> &RawValue {
        &self.0.json
    }

    /// The spec that it holds. That is kept, so that a pass parses only the Units that were edited.
    pub(super) fn spec(&self) -> &OnceLock<Arc<Spec>> {
        &self.0.spec
    }

    /// The start of its digest.
    pub(super) fn hash(&self) -> &String {
        let hash = || format!("{:.32}", digest(&[self.json().get().as_bytes()]));
        self.0.hash.get_or_init(hash)
    }
}

/// `record` with hashes in the place of its texts, and those texts.
pub fn to_json(record: &impl Serialize) -> serde_json::Result<(Vec<u8>, Pool)> {
    POOL.set(Some(Pool::new()));
    let json = serde_json::to_vec(record);
    let pool = POOL.take().unwrap_or_default();
    Ok((json?, pool))
}

/// The reverse of [`to_json`].
pub fn from_json<T: DeserializeOwned>(json: &[u8], pool: Pool) -> serde_json::Result<T> {
    POOL.set(Some(pool));
    let record = serde_json::from_slice(json);
    POOL.set(None);
    record
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        POOL.with_borrow_mut(|pool| match pool {
            Some(pool) => {
                pool.insert(self.hash().clone(), self.clone());
                self.hash().serialize(serializer)
            }
            None => self.json().serialize(serializer),
        })
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        POOL.with_borrow(|pool| match pool {
            Some(pool) => {
                let text = pool.get(&String::deserialize(deserializer)?).cloned();
                text.ok_or_else(|| D::Error::custom("a text is missing"))
            }
            None => Deserialize::deserialize(deserializer).map(Self::new),
        })
    }
}

/// For `#[serde(with)]` on the values of Secrets and ConfigMaps.
pub(super) mod values {
    use super::Text;
    use crate::unit::Bytes;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
    use std::collections::BTreeMap;

    type Values = BTreeMap<String, Bytes>;

    pub fn serialize<S: Serializer>(values: &Values, serializer: S) -> Result<S::Ok, S::Error> {
        let mut texts = BTreeMap::new();
        for (id, value) in values {
            let json = serde_json::value::to_raw_value(value).map_err(ser::Error::custom)?;
            texts.insert(id, Text::new(json));
        }
        texts.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Values, D::Error> {
        let mut values = Values::new();
        for (id, text) in BTreeMap::<String, Text>::deserialize(deserializer)? {
            let value = serde_json::from_str(text.json().get()).map_err(de::Error::custom)?;
            values.insert(id, value);
        }
        Ok(values)
    }
}
