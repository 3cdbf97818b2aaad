//! What can go wrong with a call, sorted into the kinds that callers act on.

use std::io::{self, ErrorKind};
use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::UnixTime;
use serde::Deserialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Its message names the cause and, where there is one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    message: String,
    /// The message without its fix, if it has one that presumes a lasting refusal.
    bare: Option<String>,
    is_status: bool,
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
    /// A 401 or a 403 that may be from a server that has yet to read its roles and tokens.
    Starting,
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

impl Status {
    /// Reads an error reply, which is plain text if it comes from a proxy.
    pub fn of_reply(code: u16, body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let status = serde_json::from_slice(body).unwrap_or_else(|_| Self {
            message: text.trim().chars().take(200).collect(),
            ..Self::default()
        });
        Self { code, ..status }
    }
}

const VERIFIABLE: &str = "it takes RSA, Ed25519, and P-256 or P-384 with SHA-256 or SHA-384, but no P-521 and no ECDSA with SHA-512";

/// The longest `Retry-After` that is honoured, in seconds.
const LONGEST_PAUSE: u64 = 300;

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            kind,
            message,
            bare: None,
            is_status: false,
        }
    }

    /// Adds what mends a refusal, if it lasts.
    pub fn with_fix(mut self, fix: &str) -> Self {
        let message = format!("{}; {fix}", self.message);
        self.bare.get_or_insert(self.message);
        Self { message, ..self }
    }

    /// The refusals of several credentials, as one.
    pub(super) fn of_refusals(refusals: &[Self]) -> Self {
        let is_known = refusals.iter().any(|it| it.kind == Kind::Forbidden);
        let join = |part: fn(&Self) -> &str| Vec::from_iter(refusals.iter().map(part)).join("; ");
        Self {
            kind: if is_known {
                Kind::Forbidden
            } else {
                Kind::Unauthorized
            },
            message: join(|it| &it.message),
            bare: Some(join(Self::bare)),
            is_status: refusals.iter().any(Self::is_status),
        }
    }

    fn bare(&self) -> &str {
        self.bare.as_ref().unwrap_or(&self.message)
    }

    /// Whether it is an HTTP status that the server sent, and no failure before or after that.
    pub(super) fn is_status(&self) -> bool {
        self.is_status
    }

    /// Whether it is a 401 or a 403. See [`Refusals`](super::Refusals) for when to believe one.
    pub fn is_refusal(&self) -> bool {
        matches!(self.kind, Kind::Unauthorized | Kind::Forbidden)
    }

    /// Takes a refusal for that of a server that is starting: transient, and with no fix to advise.
    pub fn unconfirmed(self) -> Self {
        if !self.is_refusal() {
            return self;
        }
        let message = format!("the API server may still be starting: {}", self.bare());
        Self::new(Kind::Starting, message)
    }

    pub(super) fn config(message: impl Into<String>) -> Self {
        Self::new(Kind::Config, message)
    }

    pub(super) fn untrusted(message: impl Into<String>) -> Self {
        Self::new(Kind::Untrusted, message)
    }

    /// Whether the server is out of reach or not ready, which waiting may mend.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.kind,
            Kind::Unreachable
                | Kind::Silent
                | Kind::Starting
                | Kind::Busy(_)
                | Kind::Server
                | Kind::BadReply
        )
    }

    pub(super) fn bad_reply(server: &str, why: impl std::fmt::Display) -> Self {
        let message = format!("the reply from {server} was cut off or is not the API's: {why}");
        Self::new(Kind::BadReply, message)
    }

    pub(super) fn silent(server: &str) -> Self {
        let message =
            format!("timed out: the API server at {server} did not answer within the deadline");
        Self::new(Kind::Silent, message)
    }

    /// Explains a failure below HTTP.
    pub(super) fn transport(server: &str, error: ureq::Error) -> Self {
        let message = match error {
            ureq::Error::Timeout(ureq::Timeout::Resolve) | ureq::Error::HostNotFound => {
                format!("cannot resolve the name in {server}; check DNS and /etc/hosts")
            }
            ureq::Error::ConnectProxyFailed(why) => {
                format!("the proxy did not connect to {server}: {why}; check the `proxy` setting")
            }
            ureq::Error::Timeout(_) => return Self::silent(server),
            ureq::Error::Io(error) => return Self::io(server, &error),
            ureq::Error::Http(why) => {
                return Self::config(format!("cannot form a request to {server}: {why}"));
            }
            other => return Self::bad_reply(server, other),
        };
        Self::new(Kind::Unreachable, message)
    }

    fn io(server: &str, error: &io::Error) -> Self {
        if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            return Self::tls(server, tls);
        }
        let message = match error.kind() {
            ErrorKind::TimedOut => return Self::silent(server),
            ErrorKind::UnexpectedEof
            | ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe => {
                return Self::bad_reply(server, "the connection closed early");
            }
            ErrorKind::ConnectionRefused => format!(
                "connection refused by {server}: the API server is down, or the address is wrong"
            ),
            _ => format!("cannot reach {server}: {error}"),
        };
        Self::new(Kind::Unreachable, message)
    }

    fn tls(server: &str, error: &rustls::Error) -> Self {
        use rustls::CertificateError::*;
        if *error == rustls::Error::AlertReceived(rustls::AlertDescription::HandshakeFailure) {
            let why = "it has no cipher or kind of key in common with bootunit";
            return Self::untrusted(format!(
                "TLS with {server} failed, since {why}; {VERIFIABLE}"
            ));
        }
        let rustls::Error::InvalidCertificate(error) = error else {
            return Self::untrusted(format!("TLS with {server} failed: {error}"));
        };
        let clock = |now: &UnixTime, validity: &str, limit: &UnixTime, or: &str| {
            let now = date(now);
            let limit = date(limit);
            let message = format!(
                "this machine's clock says {now}, and the certificate of {server} is valid {validity} \
                 {limit}; set the clock{or}"
            );
            Self::new(Kind::Clock, message)
        };
        let renew = ", or renew the certificate if the clock is right";
        match error {
            NotValidYetContext { time, not_before } => clock(time, "from", not_before, ""),
            ExpiredContext { time, not_after } => clock(time, "until", not_after, renew),
            NotValidForName | NotValidForNameContext { .. } => Self::untrusted(format!(
                "{server} is not an address in the server's certificate: {error}"
            )),
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => Self::untrusted(format!(
                "the certificate of {server} is signed in a way that bootunit can't verify; {VERIFIABLE}"
            )),
            Other(why) if why.to_string() == "CaUsedAsEndEntity" => Self::untrusted(format!(
                "{server} shows a CA's own certificate, as a self-signed server does; give it one that a CA has issued"
            )),
            _ => Self::untrusted(format!(
                "the certificate of {server} is not signed by the configured CA ({error}); \
                 check that caFile, caCertHash or the kubeconfig is this cluster's"
            )),
        }
    }

    /// Explains an error reply. `who` names the credential that was sent.
    pub(super) fn status(status: Status, retry_after: Option<u64>, path: &str, who: &str) -> Self {
        let code = status.code;
        let message = status.message;
        let path = path.split('?').next().unwrap_or(path);
        let asked = retry_after.or(status.details.retry_after_seconds);
        let pause = Duration::from_secs(asked.unwrap_or(1).clamp(1, LONGEST_PAUSE));
        let kind = match code {
            401 => Kind::Unauthorized,
            403 => Kind::Forbidden,
            404 if status.details.name.is_empty() => Kind::NoResource,
            404 => Kind::NotFound,
            409 => Kind::Conflict,
            410 => Kind::Gone,
            400 | 413 | 422 => Kind::Invalid,
            429 | 500.. if code == 429 || asked.is_some() => Kind::Busy(pause),
            500.. => Kind::Server,
            _ => Kind::BadReply,
        };
        let message = match kind {
            Kind::Unauthorized => format!("401 Unauthorized: the API server rejected {who}"),
            Kind::Forbidden => format!("403 Forbidden: {message}"),
            Kind::NoResource => format!(
                "404: the cluster does not serve {path}: its CRD is missing; run `bootunit install`"
            ),
            Kind::Gone => format!("410 Gone: {message}"),
            Kind::Busy(_) => format!("{code}: the API server is busy: {message}"),
            Kind::Server => format!("{code}: the API server failed: {message}"),
            Kind::BadReply => format!("unexpected status {code} for {path}: {message}"),
            _ => message,
        };
        Self {
            is_status: true,
            ..Self::new(kind, message)
        }
    }
}

fn date(time: &UnixTime) -> String {
    // humantime refuses to print a year past 9999.
    let time = UNIX_EPOCH + Duration::from_secs(time.as_secs().min(253_402_300_799));
    humantime::format_rfc3339_seconds(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unconfirmed_refusal_is_transient_and_advises_nothing() {
        let refusal = |code| Error::status(Status::of_reply(code, b"no role"), None, "/x", "me");
        let both = Error::of_refusals(&[refusal(401).with_fix("renew"), refusal(403)]);
        let lasting = both.with_fix("install");
        assert_eq!(lasting.kind, Kind::Forbidden);
        assert!(!lasting.is_transient());
        assert_eq!(
            lasting.to_string(),
            "401 Unauthorized: the API server rejected me; renew; 403 Forbidden: no role; install"
        );
        let early = lasting.unconfirmed();
        assert!(early.is_transient());
        assert_eq!(
            early.to_string(),
            "the API server may still be starting: \
             401 Unauthorized: the API server rejected me; 403 Forbidden: no role"
        );
    }

    #[test]
    fn any_status_is_an_answer_and_a_closed_connection_is_none() {
        let status = |code| Error::status(Status::of_reply(code, b""), None, "/x", "me");
        assert!(
            [302, 404, 429, 503]
                .map(status)
                .iter()
                .all(Error::is_status)
        );
        assert!(Error::of_refusals(&[status(401).with_fix("renew")]).is_status());
        assert!(!Error::io("s", &ErrorKind::UnexpectedEof.into()).is_status());
    }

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
            let status = Status::of_reply(code, body.as_bytes());
            assert_eq!(
                Error::status(status, retry_after, "/x", "me").kind,
                kind,
                "{code} {body}"
            );
        }
    }
}
