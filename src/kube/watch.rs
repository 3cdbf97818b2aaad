//! One watch request, as a stream of events.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use ureq::BodyReader;

use super::client::{OBJECT_LIMIT, too_large};
use super::{Call, Client, Error, Result, paths};
use crate::deadline::Deadline;

/// A change to a collection, with the object's JSON.
pub enum Event<'a> {
    /// Added or modified.
    Put(&'a str),
    Deleted(&'a str),
    /// Holds only a newer `metadata.resourceVersion`.
    Bookmark(&'a str),
}

pub struct Watch {
    server: String,
    path: String,
    body: BufReader<BodyReader<'static>>,
    line: Vec<u8>,
}

impl Client {
    /// Watches `path` from the version `since`. The server is asked to end the watch after `span`.
    /// It sends no heartbeat, so a watch still open `grace` after that is the sign of a dead connection.
    pub fn watch(&self, path: &str, since: &str, span: Duration, grace: Duration) -> Result<Watch> {
        let seconds = span.as_secs().max(1);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", since),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let deadline = Deadline::after(Duration::from_secs(seconds) + grace);
        let body = self.open_once(&Call::get(&paths::with_query(path, &query)), deadline)?;
        Ok(Watch {
            server: self.server().into(),
            path: path.into(),
            body: BufReader::new(body),
            line: Vec::new(),
        })
    }
}

impl Watch {
    /// Waits for the next event. `None` is the watch's orderly end.
    pub fn next(&mut self) -> Result<Option<Event<'_>>> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        self.line.clear();
        // The memory that one large object took is given back.
        self.line.shrink_to(16 << 10);
        let server = &self.server;
        let mut body = self.body.by_ref().take(OBJECT_LIMIT);
        let read = body.read_until(b'\n', &mut self.line);
        match read.map_err(|error| Error::transport(server, error.into()))? as u64 {
            0 => return Ok(None),
            OBJECT_LIMIT => return Err(too_large(server)),
            _ => {}
        }
        let line: Line =
            serde_json::from_slice(&self.line).map_err(|why| Error::bad_reply(server, why))?;
        let object = line.object.get();
        match line.r#type {
            "ADDED" | "MODIFIED" => Ok(Some(Event::Put(object))),
            "DELETED" => Ok(Some(Event::Deleted(object))),
            "BOOKMARK" => Ok(Some(Event::Bookmark(object))),
            "ERROR" => {
                let status = serde_json::from_str(object).unwrap_or_default();
                Err(Error::status(status, None, &self.path, "the watch"))
            }
            other => Err(Error::bad_reply(server, format!("unknown event {other:?}"))),
        }
    }
}
