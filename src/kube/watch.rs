//! One watch request, as a stream of events.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::client::{OBJECT_LIMIT, too_large};
use super::{Call, Client, Error, Result, meta, paths};
use crate::deadline::Deadline;

/// A change to a collection.
pub struct Event {
    /// The object's JSON.
    pub object: String,
    pub deleted: bool,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Client {
    /// Watches `path` from the version `since`, and keeps that up to date. The server is asked to end
    /// the watch after `span`. It sends no heartbeat, so a watch still open `grace` after that is the
    /// sign of a dead connection. A busy server may be late to begin, so both count from its answer.
    pub fn watch(
        &self,
        path: &str,
        since: &mut String,
        span: Duration,
        grace: Duration,
        tell: impl Fn(Event),
    ) -> Result<()> {
        let seconds = span.as_secs().max(1);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", since),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let (url, longest) = (paths::with_query(path, &query), span + grace);
        let call = Call {
            lasting: Some(longest),
            ..Call::get(&url)
        };
        let body = self.open(&call, Deadline::after(longest))?;
        let (server, mut body) = (self.server(), BufReader::new(body));
        loop {
            let mut line = Vec::new();
            let read = body
                .by_ref()
                .take(OBJECT_LIMIT)
                .read_until(b'\n', &mut line);
            match read.map_err(|error| Error::transport(server, error.into()))? as u64 {
                0 => return Ok(()),
                OBJECT_LIMIT => return Err(too_large(server)),
                _ => {}
            }
            let Line { r#type, object } =
                serde_json::from_slice(&line).map_err(|why| Error::bad_reply(server, why))?;
            match r#type {
                "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK" => {}
                "ERROR" => {
                    let status = serde_json::from_str(object.get()).unwrap_or_default();
                    return Err(Error::status(status, None, path, "the watch"));
                }
                other => return Err(Error::bad_reply(server, format!("unknown event {other:?}"))),
            }
            *since = meta::metadata(object.get())?.resource_version;
            // A bookmark holds only a newer version.
            if r#type != "BOOKMARK" {
                let (object, deleted) = (object.get().to_owned(), r#type == "DELETED");
                tell(Event { object, deleted });
            }
        }
    }
}
