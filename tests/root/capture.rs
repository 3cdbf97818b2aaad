//! `capture`.

use crate::root::*;
use lab::Run;
use std::fs;

#[test]
fn what_is_captured_passes_check_and_is_laid_byte_for_byte_on_another_node() {
    let node = Root::new();
    let other = Root::new();
    let contents: [&[u8]; 14] = [
        b"[a]\n\n\tb = 'c' # d\n---\n",
        b"",
        b"\n",
        b"no end",
        b"  indented\nfirst\n",
        b"two ends\n\n",
        b"trailing \n",
        b"dos\r\n",
        b"\x1b[31m\n",
        b"\xff\x00",
        "\u{feff}é\u{2028}😀\n".as_bytes(),
        b"$(NODE_NAME) {{ x }}\n",
        b"a\n \nb\n",
        b"yes",
    ];
    for (index, content) in contents.iter().enumerate() {
        node.put(&format!("/etc/app/in ner/{index}: #"), content, 0o754);
    }
    node.mkdir("/etc/app/empty", 0o1777);
    node.link("/etc/app/link", "../nowhere");
    node.link("/lib", "usr/lib");
    other.link("/lib", "usr/lib");
    node.write("/usr/lib/x", "x\n");
    let captured = node
        .command(&["capture", "123", "/etc/app/", "lib/x", "/etc/app/link"])
        .run();
    assert_eq!(captured.stderr, "");
    assert_has(
        &captured.stdout,
        &["content: |\n        [a]\n\n        \tb"],
    );

    let checked = other
        .command(&["check", "-"])
        .run_with(captured.stdout.as_bytes());
    assert_eq!(checked.ok(), "123: ok");
    other.write(&format!("{UNITS}/captured.yaml"), &captured.stdout);
    other.apply();
    assert_eq!(other.listing(), node.listing());
    for (index, content) in contents.iter().enumerate() {
        let path = other.path(&format!("/etc/app/in ner/{index}: #"));
        assert_eq!(fs::read(path).unwrap(), *content);
    }
    assert!(!node.exists("/run") && !node.exists(STATE));
}

#[test]
fn a_private_file_is_warned_of_before_it_is_printed() {
    let node = Root::new();
    node.put("/etc/key", "hunter2\n", 0o640);
    node.write("/root/.ssh/config", "Host a\n");
    node.chmod("/root", 0o700);
    let mut both = std::process::Command::new("sh");
    both.args([
        "-c",
        r#""$0" capture --root "$1" a /etc/key /root/.ssh/config 2>&1"#,
    ]);
    let text = both.arg(lab::binary()).arg(node.dir()).run().ok();
    let (before, _) = text.split_once("apiVersion").unwrap();
    assert_has(
        before,
        &[
            "warning: /etc/key is private",
            "/root/.ssh/config is private",
            "secretKeyRef",
        ],
    );
}

#[test]
fn what_no_unit_could_lay_is_named_and_nothing_is_printed() {
    let node = Root::new();
    node.write("/etc/bootunit/token", "hunter2");
    node.write("/opt/large", vec![b'a'; (1 << 20) + 1]);
    node.mkdir("/srv", 0o755);
    nix::unistd::mkfifo(&node.path("/srv/fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (path, words) in [
        ("/missing", ["/missing", "does not exist"]),
        ("/etc", ["/etc/bootunit", "own files"]),
        ("/opt", ["/opt/large", "url"]),
        ("/srv", ["/srv/fifo", "pipe"]),
        ("/etc/../etc/hostname", ["hostname", "`..`"]),
    ] {
        let output = node.run(&["capture", "a", "/etc/hostname", path]);
        assert_eq!((output.status, output.stdout.as_str()), (1, ""));
        assert_has(&output.stderr, &words);
    }
}
