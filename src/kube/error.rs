//! What can go wrong with a call, sorted into the kinds that callers act on.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustls::CertificateError;
use rustls::pki_types::UnixTime;
use serde::Deserialize;

pub type Result<T> = std::result::Result<T, Error>;

/// A failed call. Its message names the cause and, where there is one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A setting, or a file that it names, is missing or malformed.
    Config,
    /// No connection: refused, no route, or the name doesn't resolve.
    Unreachable,
    /// No answer by the deadline.
    Silent,
    /// The server's certificate doesn't match the CA, the pin or the address.
    Untrusted,
    /// The server's certificate isn't valid at this machine's time.
    Clock,
    /// 401.
    Unauthorized,
    /// 403.
    Forbidden,
    /// 404 for a whole resource: its CRD is missing.
    NoResource,
    /// 404 for one object.
    NotFound,
    /// 409: it exists already, or has changed since it was read.
    Conflict,
    /// 410: the resource version or the `continue` token has expired.
    Gone,
    /// The server or an admission policy refused the request's content.
    Invalid,
    /// 429, or a 5xx that says when to come back.
    Busy(Duration),
    /// Any other 5xx.
    Server,
    /// The reply was cut off, or isn't what an API server sends.
    BadReply,
    /// The reply is past one of bootunit's limits.
    Limit,
}

/// The body of the API's error replies.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: u16,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    name: String,
    retry_after_seconds: Option<u64>,
}

/// A server can't park its clients for longer than this.
const LONGEST_PAUSE: u64 = 300;

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    pub(super) fn config(message: impl Into<String>) -> Self {
        Self::new(Kind::Config, message)
    }

    /// Whether the server is out of reach or not ready, which waiting may mend.
    pub fn is_passing(&self) -> bool {
        matches!(
            self.kind,
            Kind::Unreachable | Kind::Silent | Kind::Busy(_) | Kind::Server | Kind::BadReply
        )
    }

    /// Says what was being done, ahead of the cause.
    pub fn while_doing(self, what: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{what}: {}", self.message))
    }

    pub(super) fn bad_reply(server: &str, why: impl std::fmt::Display) -> Self {
        Self::new(
            Kind::BadReply,
            format!("the reply from {server} was cut off or is not the API's: {why}"),
        )
    }

    pub(super) fn silent(server: &str) -> Self {
        Self::new(
            Kind::Silent,
            format!("timed out: the API server at {server} did not answer within the deadline"),
        )
    }

    /// Explains a failure below HTTP.
    pub(super) fn transport(server: &str, error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(ureq::Timeout::Resolve) | ureq::Error::HostNotFound => Self::new(
                Kind::Unreachable,
                format!("cannot resolve the name in {server}; check DNS and /etc/hosts"),
            ),
            ureq::Error::Timeout(_) => Self::silent(server),
            ureq::Error::Io(error) => Self::io(server, &error),
            ureq::Error::ConnectProxyFailed(why) => Self::new(
                Kind::Unreachable,
                format!("the proxy did not connect to {server}: {why}; check the `proxy` setting"),
            ),
            ureq::Error::Http(why) => {
                Self::config(format!("cannot form a request to {server}: {why}"))
            }
            other => Self::bad_reply(server, other),
        }
    }

    fn io(server: &str, error: &io::Error) -> Self {
        if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            return Self::tls(server, tls);
        }
        match error.kind() {
            ErrorKind::TimedOut => Self::silent(server),
            ErrorKind::ConnectionRefused => Self::new(
                Kind::Unreachable,
                format!(
                    "connection refused by {server}: the API server is down, or the address is wrong"
                ),
            ),
            ErrorKind::UnexpectedEof
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe => Self::bad_reply(server, "the connection closed early"),
            _ => Self::new(Kind::Unreachable, format!("cannot reach {server}: {error}")),
        }
    }

    fn tls(server: &str, error: &rustls::Error) -> Self {
        let rustls::Error::InvalidCertificate(error) = error else {
            return Self::new(
                Kind::Untrusted,
                format!("TLS with {server} failed: {error}"),
            );
        };
        let clock = |now: &UnixTime, validity: &str, limit: &UnixTime, or: &str| {
            let (now, limit) = (date(now), date(limit));
            Self::new(
                Kind::Clock,
                format!(
                    "this machine's clock says {now}, and the certificate of {server} is valid {validity} \
                     {limit}; set the clock{or}"
                ),
            )
        };
        match error {
            CertificateError::NotValidYetContext { time, not_before } => {
                clock(time, "from", not_before, "")
            }
            CertificateError::ExpiredContext { time, not_after } => clock(
                time,
                "until",
                not_after,
                ", or renew the certificate if the clock is right",
            ),
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                Self::new(
                    Kind::Untrusted,
                    format!("{server} is not an address in the server's certificate: {error}"),
                )
            }
            _ => Self::new(
                Kind::Untrusted,
                format!(
                    "the certificate of {server} is not signed by the configured CA ({error}); \
                     check that caFile, caCertHash or the kubeconfig is this cluster's"
                ),
            ),
        }
    }

    /// Explains an error reply. `who` names the credential that was sent.
    pub(super) fn refusal(
        code: u16,
        retry_after: Option<u64>,
        body: &[u8],
        path: &str,
        who: &str,
    ) -> Self {
        let status = serde_json::from_slice(body).unwrap_or_else(|_| Status {
            message: String::from_utf8_lossy(body)
                .trim()
                .chars()
                .take(200)
                .collect(),
            ..Status::default()
        });
        Self::status(Status { code, ..status }, retry_after, path, who)
    }

    pub(super) fn status(status: Status, retry_after: Option<u64>, path: &str, who: &str) -> Self {
        let Status {
            code,
            message,
            details,
        } = status;
        let path = path.split('?').next().unwrap_or(path);
        let pause = retry_after.or(details.retry_after_seconds);
        match code {
            401 => Self::new(
                Kind::Unauthorized,
                format!("401 Unauthorized: the API server rejected {who}"),
            ),
            403 => Self::new(Kind::Forbidden, format!("403 Forbidden: {message}")),
            404 if details.name.is_empty() => Self::new(
                Kind::NoResource,
                format!(
                    "404: the cluster does not serve {path}: its CRD is missing; run `bootunit install`"
                ),
            ),
            404 => Self::new(Kind::NotFound, message),
            409 => Self::new(Kind::Conflict, message),
            410 => Self::new(Kind::Gone, format!("410 Gone: {message}")),
            400 | 413 | 422 => Self::new(Kind::Invalid, message),
            429 | 500.. if code == 429 || pause.is_some() => Self::new(
                Kind::Busy(Duration::from_secs(
                    pause.unwrap_or(1).clamp(1, LONGEST_PAUSE),
                )),
                format!("{code}: the API server is busy: {message}"),
            ),
            500.. => Self::new(
                Kind::Server,
                format!("{code}: the API server failed: {message}"),
            ),
            _ => Self::new(
                Kind::BadReply,
                format!("unexpected status {code} for {path}: {message}"),
            ),
        }
    }
}

fn date(time: &UnixTime) -> String {
    // humantime refuses to print a year past 9999.
    let time: SystemTime = UNIX_EPOCH + Duration::from_secs(time.as_secs().min(253_402_300_799));
    humantime::format_rfc3339_seconds(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_sorted_by_what_the_caller_can_do() {
        let busy = |seconds| Kind::Busy(Duration::from_secs(seconds));
        let cases = [
            (404, None, "404 page not found", Kind::NoResource),
            (
                404,
                None,
                r#"{"message":"no such resource","details":{}}"#,
                Kind::NoResource,
            ),
            (
                404,
                None,
                r#"{"message":"gone","details":{"name":"n1"}}"#,
                Kind::NotFound,
            ),
            (429, Some(3), "Too many requests", busy(3)),
            (429, None, r#"{"details":{"retryAfterSeconds":7}}"#, busy(7)),
            (429, Some(u64::MAX), "", busy(LONGEST_PAUSE)),
            (429, Some(0), "", busy(1)),
            (503, Some(5), "starting", busy(5)),
            (503, None, "starting", Kind::Server),
            (302, None, "", Kind::BadReply),
        ];
        for (code, retry_after, body, kind) in cases {
            assert_eq!(
                Error::refusal(code, retry_after, body.as_bytes(), "/x", "me").kind,
                kind,
                "{code} {body}"
            );
        }
    }
}
