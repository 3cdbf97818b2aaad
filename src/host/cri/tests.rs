//! The replies that a real runtime won't give on demand. `tests/systemd/runtime.rs` has containerd's.

use super::http2::*;
use super::{Error, ask};
use crate::deadline::Deadline;
use nix::sys::socket::{Backlog, listen};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

const SHORT: Duration = Duration::from_millis(200);

fn asked(deadline: Deadline, serve: impl FnOnce(UnixStream) + Send) -> Result<(), Error> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| serve(listener.accept().unwrap().0));
        let verdict = ask(&path, deadline);
        // Ends the server, if the deadline came before the connection.
        drop(UnixStream::connect(&path));
        verdict
    })
}

/// The verdict on a server that sends `bytes` and no more.
fn answered(bytes: &[u8]) -> Result<(), Error> {
    asked(Deadline::never(), |mut stream| {
        let _ = stream.write_all(bytes);
        let _ = stream.shutdown(Shutdown::Write);
        let _ = stream.read_to_end(&mut Vec::new());
    })
}

fn block(headers: &[(&str, &str)]) -> Vec<u8> {
    let headers = headers
        .iter()
        .map(|(name, value)| (name.as_bytes(), value.as_bytes()));
    loona_hpack::Encoder::new().encode(headers)
}

fn reply(frames: &[Vec<u8>]) -> Vec<u8> {
    [frame(SETTINGS, 0, CONTROL, &[]), frames.concat()].concat()
}

fn trailers(headers: &[(&str, &str)]) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, REQUEST, &block(headers))
}

/// A good reply that uses each liberty of the protocol.
fn ornate() -> Vec<u8> {
    let status = block(&[("grpc-status", "0")]);
    let (start, rest) = status.split_at(4);
    let padded = [&[2, 0, 0, 0, 0, 16], start, &[0, 0]].concat();
    reply(&[
        frame(PING, 0, CONTROL, &[7; 8]),
        frame(0xee, END_STREAM, REQUEST, b"of an unknown kind"),
        frame(HEADERS, END_HEADERS, REQUEST, &block(&[(":status", "200")])),
        frame(DATA, PADDED, REQUEST, &[1, 0, 0, 0, 0, 0, 0]),
        frame(HEADERS, END_STREAM | PADDED | PRIORITY, REQUEST, &padded),
        frame(CONTINUATION, END_HEADERS, REQUEST, rest),
    ])
}

#[track_caller]
fn assert_silent(verdict: Result<(), Error>, why: &str) {
    let is_so = matches!(&verdict, Err(Error::Silent(message)) if message.contains(why));
    assert!(is_so, "{verdict:?}");
}

#[test]
fn only_a_whole_reply_is_an_answer() {
    let whole = ornate();
    assert_eq!(answered(&whole), Ok(()));
    for length in 0..whole.len() {
        assert_silent(answered(&whole[..length]), "closed early");
    }
}

#[test]
fn only_status_12_says_that_there_is_no_cri() {
    let with = |status| {
        let headers = [("grpc-status", status), ("grpc-message", "at 5%25")];
        answered(&reply(&[trailers(&headers)]))
    };
    assert_eq!(with("12"), Err(Error::Unimplemented));
    assert_silent(with("2"), "gRPC status 2: at 5%");
    assert_silent(with("0"), "not a runtime's");
}

#[test]
fn nonsense_is_no_answer() {
    let page = [frame(DATA, 0, REQUEST, b"<p>"), trailers(&[("a", "b")])];
    for (bytes, why) in [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), "not HTTP/2"),
        (reply(&page), "not a runtime's"),
        (
            reply(&[frame(RST_STREAM, 0, REQUEST, &[0; 4])]),
            "cancelled",
        ),
        (reply(&[frame(DATA, PADDED, REQUEST, &[9])]), "not HTTP/2"),
        (
            reply(&[frame(HEADERS, END_HEADERS, REQUEST, &[0xff])]),
            "not HTTP/2",
        ),
        (reply(&[vec![0xff; 9]]), "too long"),
    ] {
        assert_silent(answered(&bytes), why);
    }
}

#[test]
fn no_damaged_reply_causes_a_panic() {
    let whole = ornate();
    for place in 0..whole.len() {
        for byte in [0, 0x0f, 0x3f, 0x7f, 0x80, 0x8b, 0xff] {
            let mut damaged = whole.clone();
            damaged[place] = byte;
            assert_ne!(answered(&damaged), Err(Error::Unimplemented));
        }
    }
}

#[test]
fn a_reply_without_end_is_cut_off() {
    let verdict = asked(Deadline::never(), |mut stream| {
        let mut bytes = reply(&[frame(HEADERS, 0, REQUEST, &[])]);
        while stream.write_all(&bytes).is_ok() {
            bytes = frame(CONTINUATION, 0, REQUEST, &[]);
        }
    });
    assert_silent(verdict, "too long");
}

#[test]
fn a_server_that_hangs_is_given_up() {
    let verdict = asked(Deadline::after(SHORT), |mut stream| {
        let _ = stream.read_to_end(&mut Vec::new());
    });
    assert_silent(verdict, "timed out");
}

#[test]
fn a_server_whose_queue_is_full_is_given_up() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("socket");
    assert_silent(ask(&path, Deadline::never()), "No such file");
    let listener = UnixListener::bind(&path).unwrap();
    listen(&listener, Backlog::new(0).unwrap()).unwrap();
    let _queued = UnixStream::connect(&path).unwrap();
    assert_silent(ask(&path, Deadline::after(SHORT)), "timed out");
}
