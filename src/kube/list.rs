//! Lists, page by page and object by object, so that memory holds only what the caller keeps.

use std::io::{self, BufReader, Read};
use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::de::{IoRead, Read as JsonRead, SliceRead};
use serde_json::value::RawValue;

use super::client::{OBJECT_LIMIT, too_large};
use super::{Call, Client, Error, Kind, Result, paths};
use crate::deadline::Deadline;

const PAGE: &str = "500";

/// A page of fewer bytes is parsed from memory, which is several times as fast as from a stream.
const SMALL: u64 = 512 << 10;

/// A whole collection, and the resource version to watch it from.
pub struct List<C> {
    pub items: C,
    pub version: String,
}

impl Client {
    /// Every object at `path`, which may carry selectors.
    pub fn list<T: DeserializeOwned>(&self, path: &str, by: Deadline) -> Result<List<Vec<T>>> {
        self.list_into(path, by, |items: &mut Vec<T>, json| {
            let item = serde_json::from_str(json);
            items.push(item.map_err(|why| Error::bad_reply(self.server(), why))?);
            Ok(())
        })
    }

    /// Passes each object's JSON to `add`. The result is the whole collection or an error, never a part.
    pub fn list_into<C: Default>(
        &self,
        path: &str,
        deadline: Deadline,
        mut add: impl FnMut(&mut C, &str) -> Result<()>,
    ) -> Result<List<C>> {
        let mut restarts = 0..3;
        loop {
            let mut items = C::default();
            match self.pages(path, deadline, &mut |json| add(&mut items, json)) {
                // The pages so far are of a moment that the server has forgotten.
                Err(error) if error.kind == Kind::Gone && restarts.next().is_some() => {}
                other => return other.map(|version| List { items, version }),
            }
        }
    }

    fn pages(&self, path: &str, deadline: Deadline, add: Add) -> Result<String> {
        let mut next = String::new();
        loop {
            let path = paths::with_query(path, &[("limit", PAGE), ("continue", &next)]);
            let mut body = self.open(&Call::get(&path), deadline)?;
            let meta = read_page(self.server(), &mut body, add)?;
            if meta.r#continue.is_empty() {
                return Ok(meta.resource_version);
            }
            next = meta.r#continue;
        }
    }
}

type Add<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

fn read_page(server: &str, body: &mut dyn Read, add: Add) -> Result<ListMeta> {
    let allowance = Cell::new(OBJECT_LIMIT);
    let mut page = Page {
        add,
        allowance: &allowance,
        refusal: None,
    };
    let mut head = Vec::new();
    let read = body.take(SMALL).read_to_end(&mut head);
    read.map_err(|why| Error::transport(server, why.into()))?;
    let read = if (head.len() as u64) < SMALL {
        page.parse(SliceRead::new(&head))
    } else {
        page.parse(IoRead::new(BufReader::new(Limited {
            body: &mut head.as_slice().chain(body),
            allowance: &allowance,
        })))
    };
    read.map_err(|why| match page.refusal {
        Some(refusal) => refusal,
        None if allowance.get() == 0 => too_large(server),
        None if why.is_io() => Error::transport(server, io::Error::from(why).into()),
        None => Error::bad_reply(server, why),
    })
}

/// Ends the input once the allowance, which each object renews, is spent.
struct Limited<'a> {
    body: &'a mut dyn Read,
    allowance: &'a Cell<u64>,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.allowance.get();
        let amount = self.body.take(left).read(buffer)?;
        self.allowance.set(left.saturating_sub(amount as u64));
        Ok(amount)
    }
}

struct Page<'a> {
    add: Add<'a>,
    allowance: &'a Cell<u64>,
    refusal: Option<Error>,
}

impl Page<'_> {
    fn parse<'de>(&mut self, input: impl JsonRead<'de>) -> serde_json::Result<ListMeta> {
        let mut json = serde_json::Deserializer::new(input);
        let meta = json.deserialize_map(self)?;
        // Reading on to the end lets the connection be used again.
        json.end().map(|()| meta)
    }
}

impl<'de> Visitor<'de> for &mut Page<'_> {
    type Value = ListMeta;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ListMeta, A::Error> {
        let mut meta = None;
        let mut items = None;
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "metadata" => meta = Some(map.next_value()?),
                "items" => items = Some(map.next_value_seed(Items(self))?),
                _ => drop(map.next_value::<de::IgnoredAny>()?),
            }
        }
        // Some other JSON, taken for an empty list, would remove every Unit from the node.
        items.ok_or_else(|| de::Error::missing_field("items"))?;
        meta.ok_or_else(|| de::Error::missing_field("metadata"))
    }
}

struct Items<'a, 'b>(&'a mut Page<'b>);

impl<'de> DeserializeSeed<'de> for Items<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Items<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.0.allowance.set(OBJECT_LIMIT);
            if let Err(refusal) = (self.0.add)(item.get()) {
                self.0.refusal = Some(refusal);
                return Err(de::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str =
        r#"{"items":[{"a":1},{"b":[2]}],"metadata":{"continue":"","resourceVersion":"7"}}"#;

    fn read(mut body: impl Read) -> Result<Vec<String>> {
        let mut items = Vec::new();
        read_page("s", &mut body, &mut |json| {
            items.push(json.to_owned());
            Ok(())
        })?;
        Ok(items)
    }

    #[test]
    fn a_page_cut_off_anywhere_is_an_error() {
        assert_eq!(
            read(WHOLE.as_bytes()).unwrap(),
            [r#"{"a":1}"#, r#"{"b":[2]}"#]
        );
        for end in 0..WHOLE.len() {
            assert_eq!(
                read(&WHOLE.as_bytes()[..end]).unwrap_err().kind,
                Kind::BadReply
            );
        }
    }

    #[test]
    fn a_page_on_either_side_of_the_small_size_reads_the_same() {
        for length in [SMALL - 1, SMALL, SMALL + 1, SMALL + 60] {
            let page = " ".repeat(length as usize - WHOLE.len()) + WHOLE;
            assert_eq!(read(page.as_bytes()).unwrap().len(), 2, "{length}");
            let cut = read(&page.as_bytes()[..page.len() - 1]);
            assert_eq!(cut.unwrap_err().kind, Kind::BadReply, "{length}");
        }
    }

    #[test]
    fn other_json_is_not_an_empty_list() {
        for body in [
            "{}",
            "[]",
            "null",
            r#"{"items":[]}"#,
            r#"{"metadata":{"resourceVersion":"7"}}"#,
            "<html>",
        ] {
            assert_eq!(
                read(body.as_bytes()).unwrap_err().kind,
                Kind::BadReply,
                "{body}"
            );
        }
    }

    #[test]
    fn an_endless_object_is_refused() {
        assert_eq!(
            read(br#"{"items":[""#.chain(io::repeat(b'x')))
                .unwrap_err()
                .kind,
            Kind::Limit
        );
    }
}
