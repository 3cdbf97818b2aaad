//! Each spec is stored once, and for no longer than it is needed.

use crate::{root::*, scene, strace};
use serde_json::json;

fn put(root: &Root, number: usize, word: &str) {
    let content = format!("<{word}>{}", "x".repeat(1000));
    root.files(
        &format!("u{number}"),
        &[file(&format!("/etc/{number}"), &content)],
    );
}

fn node_with(units: usize) -> Root {
    let root = Root::new();
    for number in 0..units {
        put(&root, number, &format!("first {number}"));
    }
    root
}

/// How often `text` is in the state, wherever that is.
fn copies_of(root: &Root, text: &str) -> usize {
    let paths = [root.walk(STATE), root.walk("/run/bootunit")].concat();
    let count = |path: &String| match root.item(path) {
        Some(Item::File(content, _)) => content.matches(text).count(),
        _ => 0,
    };
    paths.iter().map(count).sum()
}

fn packs(root: &Root) -> Vec<String> {
    root.walk(&format!("{STATE}/specs"))
}

#[test]
fn a_first_pass_syncs_no_more_for_many_units_than_for_a_few() {
    let syncs = |units| {
        let steps = strace::steps(&node_with(units), &["apply"]);
        steps
            .iter()
            .filter(|((call, _), _)| call.contains("sync"))
            .count()
    };
    assert!(syncs(1000) <= syncs(40));
}

#[test]
fn an_edit_writes_few_of_the_other_specs_again() {
    let root = node_with(400);
    root.apply();
    assert_eq!(copies_of(&root, "<first 7>"), 2, "one, and its fallback");
    put(&root, 7, "second");
    let steps = strace::steps(&root, &["apply"]);
    let writes = steps
        .iter()
        .filter(|((call, _), line)| call == "write" && line.contains("/specs/"));
    let bytes = writes.map(|(_, line)| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
    assert!((2000..80_000).contains(&bytes.sum::<usize>()));
    assert_eq!(copies_of(&root, "<second>"), 2);
    assert_eq!(copies_of(&root, "<first 7>"), 0);
    root.assert_settled();
}

#[test]
fn units_that_come_one_by_one_are_packed_together() {
    let root = Root::new();
    for number in 0..30 {
        put(&root, number, "first");
        root.apply();
    }
    assert!(packs(&root).len() < 30, "{:?}", packs(&root));
    root.run(&["reset"]).ok();
    assert_eq!(packs(&root), [""; 0]);
}

#[test]
fn an_expanded_spec_is_erased_wherever_the_pass_that_drops_it_is_killed() {
    let start = node_with(2);
    let files = [file("/run/name", "<$(NODE_NAME)>")];
    start.unit("named", json!({"files": files, "vars": {}}));
    start.apply();
    assert_eq!(copies_of(&start, "<node-1>"), 2);
    start.write("/etc/hostname", "node-2\n");
    for (step, line) in strace::steps(&start.copy(), &["apply"]) {
        let root = start.copy();
        assert!(strace::kill_at(&root, &["apply"], &step), "{line}");
        let output = root.apply();
        assert!(!output.stderr.contains("/specs/"), "{line}\n{output}");
        assert_eq!(copies_of(&root, "<node-1>"), 0, "{line}");
        assert_eq!(copies_of(&root, "<node-2>"), 2, "{line}");
    }
}

#[test]
fn the_cache_is_replayed_with_any_one_of_its_files_lost() {
    let start = Root::new();
    start.fill_from(&fixtures().join("state-1"));
    start.run(&["apply", "--offline"]).ok();
    start.remove("/opt");
    start.reboot();
    let records = ["cache", "cache.prev"].map(|name| format!("{STATE}/{name}"));
    for path in packs(&start).iter().chain(&records) {
        let root = start.copy();
        root.remove(path);
        let output = root.run(&["apply", "--offline"]);
        assert_has(&output.stderr, &[path]);
        assert_eq!(root.read("/opt/new/file"), "from a Secret\n", "{path}");
    }
}

#[test]
fn the_specs_follow_the_cache_to_the_fallback_and_back() {
    let root = scene::host();
    root.write(STATE, "in the way");
    put(&root, 1, "first");
    root.apply();
    assert_eq!(copies_of(&root, "<first>"), 2);
    root.remove(STATE);
    root.apply();
    assert_eq!(root.walk("/run/bootunit/spare/specs"), [""; 0]);
    assert_eq!(copies_of(&root, "<first>"), 2);
}
