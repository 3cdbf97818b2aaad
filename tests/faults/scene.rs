//! A node with an original of each kind, and Units that replace them all.

use crate::root::*;
use serde_json::json;

pub fn host() -> Root {
    let root = Root::new();
    root.put("/etc/file", "their file\n", 0o640);
    root.link("/etc/link", "file");
    root.write("/etc/hosts", "their line\n");
    root.put("/etc/daemon.json", "{ \"theirs\": 1 }", 0o600);
    root.mkdir("/srv", 0o711);
    root
}

pub fn edit(root: &Root, edit: u32) {
    let text = format!("edit {edit}\n");
    root.files(
        "whole",
        &[
            json!({"path": "/etc/file", "content": text, "mode": "0644"}),
            json!({"path": "/etc/link", "symlink": format!("target-{edit}")}),
            json!({"path": "/srv", "directory": true, "mode": "0750"}),
            file(&format!("/opt/{edit}/new"), &text),
        ],
    );
    root.files(
        "parts",
        &[
            append("/etc/hosts", &text),
            merge("/etc/daemon.json", json!({"edit": edit})),
        ],
    );
}

pub fn applied() -> Root {
    let root = host();
    edit(&root, 1);
    root.apply();
    root
}

pub fn delete(root: &Root) {
    root.remove(UNITS);
}

/// Deletes the Units, and checks that the node is as it was and that no copy is left.
#[track_caller]
pub fn assert_restores(root: &Root, want: &Listing, case: &str) {
    delete(root);
    let output = root.try_apply();
    assert!(output.success(), "{case}\n{output}");
    assert_eq!(root.listing(), *want, "{case}\n{output}");
    assert_eq!(copies(root), [""; 0], "{case}");
}

/// The copies in the store, but for those that are kept because another writer displaced them.
pub fn copies(root: &Root) -> Vec<String> {
    let mut copies = root.walk(&format!("{STATE}/originals"));
    copies.retain(|copy| !copy.ends_with(".superseded"));
    copies
}
