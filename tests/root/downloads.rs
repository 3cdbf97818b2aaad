//! Files by `url`.

use crate::root::*;
use crate::watch::Watch;
use lab::{Run, Web, sha256, wait_for};
use serde_json::{Value, json};
use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread, time::Duration};

const TOOL: &str = "/opt/tool";
const DOWNLOADS: &str = "/var/lib/bootunit/downloads";

/// Large enough not to be held in memory.
fn large(word: &str) -> Vec<u8> {
    word.repeat(1 << 20).into_bytes()
}

fn by_url(url: String, body: &[u8]) -> Value {
    json!({"path": TOOL, "url": url, "sha256": sha256(body), "mode": "0755"})
}

/// `/WORD` is that word's large file. The other paths go wrong as they say.
fn web() -> Web {
    Web::start(Web::listener(), |target, stream| match target {
        "/missing?signature=hunter2" => Web::send(stream, "404 Not Found", b"<html>"),
        "/moved" => Web::send(stream, "302 Found\r\nLocation: v1", b""),
        "/circle" => Web::send(stream, "301 Moved\r\nLocation: /circle", b""),
        "/cut" => stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nv2"),
        "/huge" => stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1073741825\r\n\r\n"),
        "/silent" => std::io::copy(stream, &mut std::io::sink()).map(drop),
        "/drip" => {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            loop {
                stream.write_all(b"v2")?;
                thread::sleep(Duration::from_millis(100));
            }
        }
        word => Web::send(stream, "200 OK", &large(&word[1..])),
    })
}

fn version(root: &Root, web: &Web, word: &str) {
    root.files(
        "tool",
        &[by_url(web.url(&format!("/{word}")), &large(word))],
    );
}

#[track_caller]
fn assert_tool(root: &Root, word: &str) {
    assert!(
        fs::read(root.path(TOOL)).unwrap() == large(word),
        "not {word}"
    );
}

/// How many bytes a pass reads from the tool and from the downloads.
fn bytes_read(root: &Root) -> usize {
    // Each thread gets a file, since in one stream a call is split where another thread's comes in.
    let traces = tempfile::tempdir().unwrap();
    let mut strace = Command::new("strace");
    strace
        .args(["-ff", "-y", "-s0", "-e", "trace=read,pread64,mmap", "-o"])
        .arg(traces.path().join("thread"))
        .arg(lab::binary());
    let output = strace.args(["apply", "--root"]).arg(root.dir()).run();
    assert!(output.success(), "{output}");
    let files = fs::read_dir(traces.path()).unwrap();
    let trace = String::from_iter(files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap()));
    let lines = trace.lines();
    let reads = lines.filter(|line| line.contains(TOOL) || line.contains(DOWNLOADS));
    reads
        .map(|line| line.rsplit("= ").next().unwrap().parse::<usize>().unwrap())
        .sum()
}

#[test]
fn a_download_is_laid_replayed_with_no_network_and_deleted_with_its_unit() {
    let root = Root::new();
    let web = web();
    root.put(TOOL, large("own"), 0o700);
    let before = root.listing();
    root.files("tool", &[by_url(web.url("/moved"), &large("v1"))]);
    let plan = root.run(&["apply", "--dry-run"]).ok();
    assert_has(&plan, &[TOOL, "it is a download"]);
    assert_eq!(web.requests(), [""; 0]);

    root.apply();
    assert_tool(&root, "v1");
    root.assert_settled();
    root.put(TOOL, large("own"), 0o700);
    root.reboot();
    root.run(&["apply", "--offline", "--gate"]).ok();
    assert_tool(&root, "v1");
    assert_eq!(web.requests(), ["/moved", "/v1"]);

    version(&root, &web, "v2");
    root.apply();
    assert_tool(&root, "v2");
    root.delete("tool");
    root.apply();
    assert!(root.listing() == before);
    assert_eq!(root.walk(DOWNLOADS), [""; 0]);
}

#[test]
fn a_pass_with_no_change_reads_no_download_and_still_sees_any_change() {
    let root = Root::new();
    let web = web();
    version(&root, &web, "v1");
    root.apply();
    assert_eq!(bytes_read(&root), 0);
    root.reboot();
    assert_eq!(bytes_read(&root), 0);

    Command::new("touch").arg(root.path(TOOL)).run().ok();
    assert_eq!([bytes_read(&root), bytes_read(&root)], [2 << 20, 0]);

    // In place, with the same size and the same time.
    let mut tool = fs::File::options()
        .write(true)
        .open(root.path(TOOL))
        .unwrap();
    let time = tool.metadata().unwrap().modified().unwrap();
    tool.write_all(b"xx")
        .and_then(|()| tool.set_modified(time))
        .unwrap();
    drop(tool);
    assert_eq!(
        unit_in(&root.run(&["status", "-o", "json"]), "tool")["phase"],
        "Pending"
    );
    root.apply();
    assert_tool(&root, "v1");
}

#[test]
fn a_download_that_goes_wrong_fails_only_its_unit_and_keeps_what_was_laid() {
    let root = Root::new();
    let web = web();
    version(&root, &web, "v1");
    root.apply();
    let kept = root.walk(DOWNLOADS);
    let wrong = format!("have the SHA-256 {}", sha256(&large("v3")));
    for (path, cause) in [
        ("/v3", wrong.as_str()),
        (
            "/missing?signature=hunter2",
            "/missing: the server answered 404",
        ),
        ("/cut", "cut off"),
        ("/huge", "1 GiB"),
        ("/circle", "redirects more than"),
        ("/silent", "timeout"),
        ("/drip", "stalled"),
    ] {
        root.files(
            "tool",
            &[by_url(web.url(path), &large("v2")), file("/etc/new", "")],
        );
        root.files("other", &[file("/etc/other", path)]);
        let output = root
            .command(&["apply", "-o", "json", "--deadline=2s"])
            .run();
        assert_eq!(output.status, 1, "{output}");
        let unit = unit_in(&output, "tool");
        assert_eq!(unit["phase"], "Failed");
        assert_has(
            unit["message"].as_str().unwrap(),
            &["cannot download", cause],
        );
        assert!(!output.to_string().contains("hunter2"), "{output}");
        assert_tool(&root, "v1");
        assert!(!root.exists("/etc/new"));
        assert_eq!(
            (root.read("/etc/other"), root.walk(DOWNLOADS)),
            (path.into(), kept.clone())
        );
    }
}

#[test]
fn the_passes_at_boot_fetch_nothing_and_hold_kubelet_only_for_a_required_unit() {
    let root = Root::new();
    let web = web();
    for required in [false, true] {
        let files = [by_url(web.url("/silent"), b"")];
        root.unit("tool", json!({"files": files, "required": required}));
        for flags in [&["--gate", "--offline"][..], &["--gate"]] {
            let output = root.run(&[&["apply", "-o", "json"], flags].concat());
            assert_eq!(unit_in(&output, "tool")["phase"], "Pending", "{output}");
            assert_eq!(root.exists("/run/bootunit/required"), required);
        }
    }
    assert_eq!(web.requests(), [""; 0]);
}

#[test]
fn a_damaged_download_is_never_laid_and_is_fetched_again() {
    let root = Root::new();
    let web = web();
    version(&root, &web, "v1");
    root.apply();
    root.write(&root.walk(DOWNLOADS)[0], large("xx"));
    root.remove(TOOL);
    root.reboot();
    root.run(&["apply", "--offline", "--gate"]);
    assert!(!root.exists(TOOL));
    root.apply();
    assert_tool(&root, "v1");
    assert_eq!(web.requests(), ["/v1"; 2]);
}

#[test]
fn watch_retries_a_download_and_goes_on_with_other_units_while_one_hangs() {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    let flaky = Web::start(Web::listener(), move |_, stream| {
        if flag.load(Ordering::SeqCst) {
            Web::send(stream, "200 OK", &large("v1"))
        } else {
            Web::send(stream, "503 Busy", b"")
        }
    });
    let root = Root::new();
    let web = web();
    version(&root, &flaky, "v1");
    let hung = json!({"path": "/opt/hung", "url": web.url("/drip"), "sha256": sha256(b"")});
    root.files("hung", &[hung]);
    let watch = Watch::start(&root);
    let phase = |name| {
        let status = root.run(&["status", "-o", "json"]).json();
        let mut units = status["units"].as_array().unwrap().iter();
        units
            .find(|unit| unit["name"] == name)
            .map(|unit| unit["phase"].clone())
    };
    wait_for("a second try", || flaky.requests().len() >= 2);
    assert_eq!(
        [phase("tool"), phase("hung")],
        [Some(json!("Failed")), Some(json!("Pending"))]
    );
    is_up.store(true, Ordering::SeqCst);
    wait_for("the tool", || phase("tool") == Some(json!("Applied")));
    assert_tool(&root, "v1");

    assert_eq!(root.walk(DOWNLOADS).len(), 2);
    root.delete("hung");
    wait_for("the download to be given up", || {
        root.walk(DOWNLOADS).len() == 1
    });

    // What a kill leaves of a download goes with the next pass.
    root.files("tool", &[by_url(web.url("/drip"), b"")]);
    wait_for("the download to begin", || root.walk(DOWNLOADS).len() == 2);
    drop(watch);
    root.run(&["apply", "--gate"]).ok();
    assert_eq!(root.walk(DOWNLOADS).len(), 1);
    assert_tool(&root, "v1");
}

#[test]
fn a_large_file_is_still_appended_to_and_comes_back() {
    let root = Root::new();
    let text = "a line\n".repeat(200_000);
    root.write("/etc/list", &text);
    root.files("list", &[append("/etc/list", "ours\n")]);
    root.apply();
    root.assert_settled();
    root.write("/etc/list", root.read("/etc/list") + "theirs\n");
    root.apply();
    assert!(root.read("/etc/list") == text.clone() + "ours\ntheirs\n");
    root.delete("list");
    root.apply();
    assert!(root.read("/etc/list") == text + "theirs\n");
}
