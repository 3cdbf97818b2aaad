//! For each shared format: Units come and go in any order, while another program edits, truncates
//! and copies the file. What is left is that program's text, and nothing of ours.

use crate::plan::testing::*;
use crate::unit::Strategy as Format;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use std::collections::BTreeMap;

const PATH: &str = "/etc/shared";

#[derive(Clone, Debug)]
enum Event {
    /// A Unit, and a value for it.
    Put(u8, u8),
    Delete(u8),
    Pass,
    /// The other program adds a key, or a line, at the top.
    Add,
    Comment,
    Truncate,
    /// It writes a file of its own, as with `>`.
    Rewrite,
    /// It renames a copy into the file's place, with another mode.
    Copy,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        4 => (0..3_u8, 0..3_u8).prop_map(|(unit, value)| Event::Put(unit, value)),
        2 => (0..3_u8).prop_map(Event::Delete),
        5 => Just(Event::Pass),
        2 => Just(Event::Add),
        2 => Just(Event::Comment),
        1 => Just(Event::Truncate),
        1 => Just(Event::Rewrite),
        1 => Just(Event::Copy),
    ];
    prop::collection::vec(event, 1..20)
}

fn hosts(format: Format, stamp: usize) -> String {
    match format {
        Format::MergeJson => {
            format!("{{\n\t\"a\": 1e3,\n\t\"t\": {{\"b\": {stamp}}},\n\t\"l\": [\"x\"]\n}}\n")
        }
        Format::MergeToml => {
            format!("# host\na = 'one' # kept\nl = [\"x\"]\n\n[t]\n  b = {stamp}\n")
        }
        Format::MergeYaml => format!("# host\na: 'one' # kept\nl:\n- x\n\nt:\n    b: {stamp}\n"),
        _ => format!("# host\nb {stamp}\n"),
    }
}

/// It has a key at the top, one in the host's table, a table of its own, and an item.
fn part(format: Format, unit: u8, value: u8) -> String {
    let key = format!("ours{unit}");
    let value = format!("ours{unit}v{value}");
    match format {
        Format::MergeToml => {
            format!("{key} = '{value}'\nl = ['{value}']\nt.{key} = 1\n[{key}t]\nk = '{value}'\n")
        }
        Format::Append => format!("{value}\n{key}\n"),
        _ => json!({&key: value, "l": [value], "t": {&key: 1}, format!("{key}t"): {"k": value}})
            .to_string(),
    }
}

/// `text` with a line of the other program's at its top, if the format has room for one.
fn with_line(format: Format, text: &str, event: &Event, stamp: usize) -> Option<String> {
    Some(match (format, event) {
        (Format::MergeJson, Event::Add) => {
            let rest = text.strip_prefix("{\n\t")?;
            format!("{{\n\t\"k{stamp}\": 1,\n\t{rest}")
        }
        (Format::MergeJson, _) => return None,
        (Format::MergeToml, Event::Add) => format!("k{stamp} = 1\n{text}"),
        (_, Event::Add) => format!("k{stamp}: 1\n{text}"),
        _ => format!("# note {stamp}\n{text}"),
    })
}

fn play(format: Format, events: &[Event], last: [u8; 3]) {
    let mut world = World::default();
    let mut theirs = hosts(format, 0);
    let mut units = BTreeMap::new();
    world.write(PATH, &theirs, 0o644);
    let ending = last
        .into_iter()
        .flat_map(|it| [Event::Delete(it), Event::Pass]);
    for (stamp, event) in events.iter().cloned().chain(ending).enumerate() {
        let present = world.read(PATH).unwrap().to_owned();
        match event {
            Event::Put(unit, value) => {
                let lists = if format.is_merge() {
                    ", lists: Add"
                } else {
                    ""
                };
                let content = json!(part(format, unit, value));
                let fields = format!("strategy: {format:?}, content: {content}{lists}");
                world.put(&format!("u{unit}"), &file(PATH, &fields));
                units.insert(unit, value);
            }
            Event::Delete(unit) => {
                world.delete(&format!("u{unit}"));
                units.remove(&unit);
            }
            Event::Pass => {
                // Far enough apart that no repair is taken for a fight.
                world.now += crate::state::boot::REPAIR_WINDOW;
                world.pass(crate::plan::revisions::desired::Trigger::Command);
                let text = world.read(PATH).unwrap();
                for (unit, value) in (0..3).flat_map(|unit| (0..3).map(move |value| (unit, value)))
                {
                    let count = text.matches(&format!("ours{unit}v{value}")).count();
                    let whole = if format.is_merge() { 3 } else { 1 };
                    let is_wanted = units.get(&unit) == Some(&value);
                    assert_eq!(count, if is_wanted { whole } else { 0 }, "{text}");
                }
            }
            Event::Add | Event::Comment => {
                let edit = |text| with_line(format, text, &event, stamp);
                if let Some((present, edited)) = edit(&present).zip(edit(&theirs)) {
                    world.write(PATH, &present, 0o644);
                    theirs = edited;
                }
            }
            Event::Truncate | Event::Rewrite => {
                let is_empty = matches!(event, Event::Truncate);
                theirs = if is_empty {
                    String::new()
                } else {
                    hosts(format, stamp)
                };
                world.write(PATH, &theirs, 0o644);
            }
            Event::Copy => drop(world.write(PATH, &present, world.mode(PATH) ^ 0o004)),
        }
    }
    assert_eq!(world.read(PATH), Some(&*theirs));
    assert!(world.state.ledger.files.is_empty());
}

fn order() -> impl Strategy<Value = [u8; 3]> {
    Just([0, 1, 2]).prop_shuffle()
}

proptest! {
    #![proptest_config(Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(21),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn appended_lines_leave_only_the_other_writers_text(events in events(), last in order()) {
        play(Format::Append, &events, last);
    }

    #[test]
    fn merged_json_leaves_only_the_other_writers_text(events in events(), last in order()) {
        play(Format::MergeJson, &events, last);
    }

    #[test]
    fn merged_toml_leaves_only_the_other_writers_text(events in events(), last in order()) {
        play(Format::MergeToml, &events, last);
    }

    #[test]
    fn merged_yaml_leaves_only_the_other_writers_text(events in events(), last in order()) {
        play(Format::MergeYaml, &events, last);
    }
}
