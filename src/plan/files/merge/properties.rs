//! For each format: two Units merge, another program edits, and the Units go one after the other.
//!
//! The model is a flat map of paths. It shares no code with the merge.

use super::tests::{put_in, take_out};
use crate::unit::{Bytes, Strategy as Merge, parse_json_object, parse_toml, yaml};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use toml_edit::Item;

type Model = BTreeMap<Vec<&'static str>, Value>;

/// Tables and values have different names, so no path lies below another.
fn model() -> impl Strategy<Value = Model> {
    let tables = prop::collection::vec(prop::sample::select(&["p", "io.x", "no"][..]), 0..3);
    let path = (tables, prop::sample::select(&["a", "b", "c d"][..]));
    let values = [
        json!(1),
        json!("1"),
        json!(true),
        json!("no"),
        json!("x\n#y"),
    ];
    let value = prop::sample::select([&values[..], &[json!([1, "z"]), json!([])]].concat());
    let path = path.prop_map(|(tables, key)| [tables, vec![key]].concat());
    prop::collection::btree_map(path, value, 0..6)
}

fn nested(model: &Model) -> Value {
    let mut root = json!({});
    for (path, value) in model {
        *path.iter().fold(&mut root, |table, key| &mut table[key]) = value.clone();
    }
    root
}

fn write(merge: Merge, model: &Model, style: bool) -> Bytes {
    let dotted = |path: &[&str]| Vec::from_iter(path.iter().map(|it| format!("{it:?}"))).join(".");
    let text = match (merge, style) {
        (Merge::MergeToml, true) => {
            let mut tables = BTreeMap::<_, String>::new();
            for (path, value) in model {
                let (key, table) = path.split_last().unwrap();
                *tables.entry(table).or_default() += &format!("  '{key}' = {value} # c\n");
            }
            let table = |(path, keys): (&[&str], String)| match path {
                [] => keys,
                _ => format!("[{}]\n{keys}", dotted(path)),
            };
            tables.into_iter().map(table).collect()
        }
        (Merge::MergeToml, false) => {
            let lines = model.iter();
            String::from_iter(lines.map(|(path, it)| format!("{} = {it}\r\n", dotted(path))))
        }
        (Merge::MergeYaml, true) => block(&nested(model), 0),
        (_, true) => format!("{:#}\n", nested(model)),
        (_, false) => nested(model).to_string(),
    };
    text.as_str().into()
}

fn block(table: &Value, depth: usize) -> String {
    let member = |(key, value): (&String, &Value)| match value {
        Value::Object(_) => format!("{:depth$}'{key}':\n{}", "", block(value, depth + 4)),
        _ => format!("{:depth$}{key}: {value} # c\n", ""),
    };
    table.as_object().unwrap().iter().map(member).collect()
}

fn read(merge: Merge, file: &[u8]) -> Value {
    fn from_toml(item: &Item) -> Value {
        if let Some(table) = item.as_table_like() {
            Value::from_iter(table.iter().map(|(key, it)| (key, from_toml(it))))
        } else if let Some(items) = item.as_array() {
            Value::from_iter(items.iter().map(|it| from_toml(&it.into())))
        } else {
            let scalar = item.as_str().map(Value::from);
            let scalar = scalar.or(item.as_integer().map(Value::from));
            scalar.or(item.as_bool().map(Value::from)).unwrap()
        }
    }
    match merge {
        Merge::MergeToml => from_toml(parse_toml(file).unwrap().as_item()),
        Merge::MergeYaml => match yaml::parse(file).unwrap() {
            Value::Null => json!({}),
            table => table,
        },
        _ => parse_json_object(file).unwrap().into(),
    }
}

fn merge_edit_remove(merge: Merge, [base, first, second, edit]: [Model; 4], styles: [bool; 3]) {
    let union = |models: &[&Model]| Model::from_iter(models.iter().flat_map(|it| (*it).clone()));
    let file = write(merge, &base, styles[0]);
    let parts = [&first, &second].map(|part| write(merge, part, styles[1]));
    let laid = put_in(merge, &file, &[&parts[0], &parts[1]], &file).unwrap();
    let merged = union(&[&base, &first, &second]);
    assert_eq!(read(merge, &laid.content), nested(&merged));
    if merge != Merge::MergeJson {
        let comments = |text: &[u8]| str::from_utf8(text).unwrap().matches("# c").count();
        assert!(comments(&laid.content) >= comments(&file));
    }

    // The other program writes the whole file anew, in its own style.
    let present = write(merge, &union(&[&merged, &edit]), styles[2]);
    let mut theirs = base.clone();
    let changes = edit.iter().filter(|(at, it)| merged.get(*at) != Some(it));
    theirs.extend(changes.map(|(path, value)| (path.clone(), value.clone())));
    let rest = take_out(merge, &file, &laid.trace, &present);
    assert_eq!(read(merge, &rest), nested(&theirs));

    let relaid = put_in(merge, &rest, &[&parts[1]], &present).unwrap();
    let want = union(&[&theirs, &second]);
    assert_eq!(read(merge, &relaid.content), nested(&want));
    let again = put_in(merge, &rest, &[&parts[1]], &relaid.content).unwrap();
    assert_eq!(again.content, relaid.content);
    let rest = take_out(merge, &rest, &relaid.trace, &relaid.content);
    assert_eq!(read(merge, &rest), nested(&theirs));
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn json_keys_leave_with_their_unit(files in [model(), model(), model(), model()], styles: [bool; 3]) {
        merge_edit_remove(Merge::MergeJson, files, styles);
    }

    #[test]
    fn toml_keys_leave_with_their_unit(files in [model(), model(), model(), model()], styles: [bool; 3]) {
        merge_edit_remove(Merge::MergeToml, files, styles);
    }

    #[test]
    fn yaml_keys_leave_with_their_unit(files in [model(), model(), model(), model()], styles: [bool; 3]) {
        merge_edit_remove(Merge::MergeYaml, files, styles);
    }
}
