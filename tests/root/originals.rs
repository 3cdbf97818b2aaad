//! What a user is told, and what is kept, when a Unit or another writer would lose something.

use crate::root::*;
use serde_json::json;

#[test]
fn an_original_that_another_writers_edit_displaces_is_kept_and_status_says_where() {
    for is_repaired_first in [true, false] {
        let root = Root::new();
        root.write("/etc/motd", "the host's\n");
        root.files("a", &[file("/etc/motd", "ours\n")]);
        root.apply();
        for line in ["one", "two"] {
            root.write("/etc/motd", format!("ours\n{line}\n"));
            if is_repaired_first {
                root.apply();
            }
        }
        root.delete("a");
        root.apply();
        assert_eq!(root.read("/etc/motd"), "ours\ntwo\n");

        let [copy] = &root.walk(&format!("{STATE}/originals"))[..] else {
            panic!("only the host's own is kept");
        };
        assert_eq!(
            root.read(copy).lines().skip(2).collect::<Vec<_>>(),
            ["the host's"]
        );
        assert_has(
            &root.run(&["status"]).stderr,
            &["/etc/motd", "tail -n +3", copy],
        );
        root.remove(copy);
        assert_eq!(root.run(&["status"]).stderr, "");
    }
}

#[test]
fn replacing_a_private_file_with_no_mode_is_warned_of() {
    let root = Root::new();
    root.put("/etc/key", "theirs", 0o600);
    root.files("a", &[file("/etc/key", "ours")]);
    for output in [root.run(&["apply", "--dry-run"]), root.apply()] {
        assert_has(
            &output.stderr,
            &["warning", "/etc/key had mode 0600 and has 0644"],
        );
    }
    assert_eq!(root.item("/etc/key"), plain("ours", 0o644));
    root.files(
        "a",
        &[json!({"path": "/etc/key", "content": "ours", "mode": "0644"})],
    );
    assert!(!root.apply().stderr.contains("warning"));
}

#[test]
fn a_unit_whose_file_is_renamed_and_broken_at_once_keeps_its_files() {
    let root = Root::new();
    root.files("keep", &[file("/etc/keep", "")]);
    root.files("drop", &[file("/etc/drop", "")]);
    root.apply();
    let text = root.read(&format!("{UNITS}/keep.json"));
    ["keep", "drop"]
        .into_iter()
        .for_each(|name| root.delete(name));
    root.write(&format!("{UNITS}/renamed.json"), &text[..text.len() - 1]);
    for _ in 0..2 {
        assert_has(&root.apply_failing("keep"), &["renamed.json"]);
        assert_eq!(
            (root.exists("/etc/keep"), root.exists("/etc/drop")),
            (true, false)
        );
    }
    root.remove(&format!("{UNITS}/renamed.json"));
    root.apply();
    assert!(!root.exists("/etc/keep"));
}

#[test]
fn a_hostname_stays_text_in_node_env() {
    let root = Root::new();
    root.write("/etc/hostname", "it's \"$(touch x)\" `y`\\\n");
    root.apply();
    let mut shell = std::process::Command::new("sh");
    shell.args([
        "-c",
        ". ./run/bootunit/node.env; printf %s \"$BOOTUNIT_NODE_NAME\"",
    ]);
    let output = lab::Run::run(shell.current_dir(root.dir()));
    assert_eq!(
        (&*output.stdout, &*output.stderr),
        ("it's \"$(touch x)\" `y`\\", "")
    );
}
