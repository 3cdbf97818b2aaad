//! Feeds mutated input to the parsers that we wrote. None may panic, and each keeps a promise.
//!
//! `BOOTUNIT_FUZZ_RUNS` and `BOOTUNIT_SEED` make a longer run, or another one.

use crate::config::{self, Layer, Layout};
use crate::plan::files::merge;
use crate::store::envelope;
use crate::unit::{Bytes, Spec, Strategy, parse_file, parse_json_object, yaml};
use proptest::{
    collection::vec,
    prelude::{any, prop_oneof},
    sample::{Index, select},
    strategy::Strategy as _,
    test_runner::{Config, RngSeed, TestError, TestRunner},
};
use std::path::Component;

const SPEC: &str = r#"{"unit":{"path":"/etc/systemd/system/a@b.service","definition":"x","config":{"/a":""},"onChange":"None"},
"files":[{"path":"/b//c","contentBase64":"AA==","mode":"0644","owner":1},{"path":"/d","symlink":"e"},
{"path":"/f","strategy":"MergeJson","content":"{}"},{"path":"/g","secretKeyRef":{"name":"s","key":"k"}}],
"restart":["a.socket"],"kernelModules":["m"],"sysctl":{"a.b/c.d":1},"job":{"name":"j"},"rollout":{"maxParallel":1},
"nodeLabelSelector":{"matchLabels":{"a/b":"c"},"matchExpressions":[{"key":"k","operator":"In","values":["v"]}]}}"#;

const INSTALL: &str = r#"{"unit":{"path":"/etc/systemd/system/a@.service","definition":"[Install]\nWantedBy=b.target \\\n c.socket\nAlias=d@.service"}}"#;

#[test]
fn a_unit_file_means_the_same_as_json() {
    let samples = &[
        include_str!("../tests/fixtures/units/clean.yaml"),
        include_str!("../tests/fixtures/units/exported.yaml"),
        "%YAML 1.1\n---\na: &a {b: [0x1, 'c', ~]}\nd:\n  <<: *a\n  ? e\n  : !!str >-\n    f\n...\n---\n{\"g\": [1.5]}\n",
    ];
    fuzz(samples, unit_file);
}

#[test]
fn a_valid_spec_has_only_plain_paths() {
    fuzz(&[SPEC, INSTALL], spec);
}

#[test]
fn no_config_causes_a_panic() {
    const SAMPLE: &str = "server: '[::1]:6443'\ndeadline: 1m 5s\ncaCertHash: [sha256:00]\nnodeLabels: {a: b}\nrequireSync: yes\n";
    fuzz(&[SAMPLE], |bytes| drop(config::check(bytes)));
}

#[test]
fn no_kernel_command_line_stops_a_boot() {
    const SAMPLE: &str = "ro bootunit.server=\"h:1\" bootunit.disable=a,b bootunit.off=0 bootunit.deadline=5s bootunit.state-dir=/a";
    fuzz(&[SAMPLE], kernel_line);
}

#[test]
fn a_state_file_opens_only_as_it_was_sealed() {
    fuzz(
        &["bootunit-state 1 99f8b879\n", "bootunit-state 3 0\n{}"],
        sealed,
    );
}

#[test]
fn what_is_appended_can_be_taken_out() {
    fuzz(&["a\nb|b\nc\n|[x]\na\n\n", "|a|a\na\n"], append);
}

#[test]
fn what_is_merged_can_be_taken_out() {
    const SAMPLE: &str =
        r#"{"a":{"b":1,"c":null},"d":[1.5]}|{"a":{"b":null,"e":{}},"d":{"f":2}}|{"a":1e-7}"#;
    fuzz(&[SAMPLE], merge);
}

fn unit_file(bytes: &[u8]) {
    let Ok(parsed) = parse_file(bytes) else {
        return;
    };
    assert!(parsed.errors.iter().all(|error| error.starts_with("line ")));
    for (_, unit) in parsed.units {
        spec(unit.spec.json().as_bytes());
    }
    // Whatever was read means the same when it is saved as JSON, as `apply -f` does.
    let text = yaml::decode(bytes).unwrap();
    for value in yaml::documents(&text, yaml::Scalars::Typed)
        .filter_map(|(_, value)| value.ok())
        .filter(|value| value.is_object())
    {
        assert_eq!(yaml::parse(value.to_string().as_bytes()).unwrap(), value);
    }
}

fn spec(bytes: &[u8]) {
    let Ok(spec) = Spec::parse(&String::from_utf8_lossy(bytes)) else {
        return;
    };
    spec.warnings().for_each(drop);
    spec.selector
        .matches(&[("k".to_owned(), "v".to_owned())].into());
    let sysctls = spec
        .sysctl
        .keys()
        .map(|key| std::path::Path::new(key.path().trim_start_matches('/')));
    let files = spec
        .files
        .iter()
        .map(|file| file.path.strip_prefix("/").unwrap());
    for path in files.chain(sysctls) {
        assert!(path.file_name().is_some());
        assert!(
            path.components()
                .all(|part| matches!(part, Component::Normal(_)))
        );
    }
}

/// A mistake there is dropped, so what is left never stops a boot.
fn kernel_line(bytes: &[u8]) {
    let layout = Layout::new(None, false).unwrap();
    Layer::from_kernel(&String::from_utf8_lossy(bytes), &layout)
        .check_values()
        .unwrap();
}

fn sealed(bytes: &[u8]) {
    let mut payload = Vec::new();
    if let Ok(format) = envelope::unseal(&mut &*bytes, &mut payload) {
        assert_eq!(
            [envelope::header_for(format, &payload).as_bytes(), &payload].concat(),
            bytes
        );
    }
    let whole = [
        envelope::header_for(envelope::FORMAT, bytes).as_bytes(),
        bytes,
    ]
    .concat();
    let mut payload = Vec::new();
    envelope::unseal(&mut &*whole, &mut payload).unwrap();
    assert_eq!(payload, bytes);
}

/// The base and the parts are separated by `|`. Returns the base, and what is left of the file
/// once the parts were put in and taken out. Putting them in twice changes nothing.
fn there_and_back(strategy: Strategy, bytes: &[u8]) -> Option<(Bytes, Bytes)> {
    let mut pieces = bytes.split(|byte| *byte == b'|');
    let base = Bytes::from(pieces.next()?.to_vec());
    let lists = crate::unit::Lists::Replace;
    let parts = Vec::from_iter(pieces.map(|text| merge::Part { text, lists }));
    let laid = merge::put_in(strategy, &base, &parts, &base).ok()?;
    let again = merge::put_in(strategy, &base, &parts, &laid.content).unwrap();
    assert_eq!(*again.content, *laid.content);
    let (left, _) = merge::take_out(strategy, lists, [&base, &laid.trace, &laid.content]);
    Some((base, left))
}

fn append(bytes: &[u8]) {
    let (base, left) = there_and_back(Strategy::Append, bytes).unwrap();
    assert!(left == base || left.strip_suffix(b"\n") == Some(&base));
}

fn merge(bytes: &[u8]) {
    if let Some((base, left)) = there_and_back(Strategy::MergeJson, bytes) {
        let object = |bytes: &[u8]| parse_json_object(bytes).unwrap_or_default();
        assert_eq!(object(&left), object(&base));
    }
}

#[test]
fn merging_toml_or_yaml_never_panics_and_changes_nothing_the_second_time() {
    const TOML: &str = "# c\r\nv = 1\n[a.'b']\n k = [1, {x = 2}]\nm.n = '''x\n'''\n[[r]]\n|a = {b = {k = 2}}\nr.s = 1|[v]\n[a.b.m]";
    const YAML: &str =
        "a: &a {b: [1, 'x'], c: !!str 2}\nd:\n  <<: *a\n  e: >\n    t\n|d: {c: ~, f: [[]]}|a: 1";
    fuzz(&[TOML], |it| drop(there_and_back(Strategy::MergeToml, it)));
    fuzz(&[YAML], |it| {
        if let Some((base, left)) = there_and_back(Strategy::MergeYaml, it) {
            let typed = |text: &[u8]| {
                yaml::parse(text)
                    .ok()
                    .filter(|it| it.as_object().is_some_and(|it| !it.is_empty()))
            };
            assert!(typed(&base).is_none_or(|base| Some(base) == typed(&left)));
        }
    });
}

/// Pieces of syntax that random bytes would rarely make, separated by `,`.
const WORDS: &str = "\n,\n---\n,\r,\t, ,\",',:,- ,[,{,},&a ,*a,<<: ,|,/..,\\u,\0,\u{feff},é,null,-0,99999999999999999999";

#[derive(Clone, Debug)]
enum Edit {
    Delete(usize),
    Overwrite(u8),
    Insert(&'static str),
    Repeat { from: Index, length: usize },
}

fn edited(sample: &str, edits: Vec<(Index, Edit)>) -> Vec<u8> {
    let mut bytes = sample.as_bytes().to_vec();
    for (at, edit) in edits {
        let (removed, added) = match edit {
            Edit::Delete(length) => (length, Vec::new()),
            Edit::Overwrite(byte) => (1, vec![byte]),
            Edit::Insert(word) => (0, word.into()),
            Edit::Repeat { from, length } => {
                let rest = &bytes[from.index(bytes.len() + 1)..];
                (0, rest[..length.min(rest.len())].to_vec())
            }
        };
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + removed), added);
    }
    bytes
}

/// Runs `check` on each sample, and on copies with a few edits. A failure shows the fewest edits
/// that still cause it.
fn fuzz(samples: &'static [&'static str], check: fn(&[u8])) {
    samples.iter().for_each(|sample| check(sample.as_bytes()));
    let edit = prop_oneof![
        (0..12_usize).prop_map(Edit::Delete),
        any::<u8>().prop_map(Edit::Overwrite),
        select(Vec::from_iter(WORDS.split(','))).prop_map(Edit::Insert),
        (any::<Index>(), 0..24_usize).prop_map(|(from, length)| Edit::Repeat { from, length }),
    ];
    let edits = vec((any::<Index>(), edit), 1..5);
    let input = (select(samples), edits).prop_map(|(sample, edits)| edited(sample, edits));
    let number = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    let mut runner = TestRunner::new(Config {
        cases: number("BOOTUNIT_FUZZ_RUNS").unwrap_or(2000),
        rng_seed: RngSeed::Fixed(number("BOOTUNIT_SEED").unwrap_or(0_u32).into()),
        failure_persistence: None,
        ..Config::default()
    });
    let result = runner.run(&input, |bytes| {
        check(&bytes);
        Ok(())
    });
    if let Err(TestError::Fail(why, bytes)) = &result {
        panic!("{why}: b\"{}\"", bytes.escape_ascii());
    }
    result.unwrap();
}
