//! One watch request, as a stream of events.

use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::client::{OBJECT_LIMIT, too_large};
use super::session::SILENCE;
use super::{Call, Client, Error, Result, meta, paths};
use crate::deadline::Deadline;

/// The seconds after which the server is asked to end a watch. They vary, to spread a fleet's requests.
const SPAN: RangeInclusive<u64> = SILENCE.as_secs() - 5..=SILENCE.as_secs() - 2;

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
    /// Watches `path` from the version `since`, and keeps that up to date. Returns whether the watch
    /// ran its course. A busy server is asked again until `deadline`.
    ///
    /// The server sends no heartbeat, and TCP's tests only the way to the nearest balancer. So the
    /// watch is short, and its end is the heartbeat: one that stays silent is a [`Kind::Silent`].
    ///
    /// [`Kind::Silent`]: super::Kind::Silent
    pub fn watch(
        &self,
        path: &str,
        since: &mut String,
        deadline: Deadline,
        tell: impl Fn(Event),
    ) -> Result<bool> {
        let seconds = fastrand::u64(SPAN);
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", since),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let url = paths::with_query(path, &query);
        let call = Call {
            is_stream: true,
            ..Call::get(&url)
        };
        let nearly_over = Deadline::after(Duration::from_secs(seconds - 1));
        let body = self.open(&call, deadline)?;
        let server = self.server();
        let mut body = BufReader::new(body);
        loop {
            let mut line = Vec::new();
            let read = body
                .by_ref()
                .take(OBJECT_LIMIT)
                .read_until(b'\n', &mut line);
            match read.map_err(|error| Error::transport(server, error.into()))? as u64 {
                0 => return Ok(nearly_over.expired()),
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
                let object = object.get().to_owned();
                let deleted = r#type == "DELETED";
                tell(Event { object, deleted });
            }
        }
    }
}
