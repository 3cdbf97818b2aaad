//! Feeds mutated input to the parsers that we wrote. None may panic, and each keeps a promise.
//!
//! `BOOTUNIT_FUZZ_RUNS` and `BOOTUNIT_SEED` make a longer run, or another one.

use crate::{
    config::{self, Layer, Layout},
    plan::merge,
    store::envelope,
    unit::{Bytes, Spec, Strategy, parse_file, parse_json_object, yaml},
};
use fastrand::Rng;
use std::path::Component;

pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub samples: &'static [&'static str],
}

const SPEC: &str = r#"{"unit":{"path":"/etc/systemd/system/a@b.service","definition":"x","config":{"/a":""},"onChange":"None"},
"files":[{"path":"/b//c","contentBase64":"AA==","mode":"0644","owner":1},{"path":"/d","symlink":"e"},
{"path":"/f","strategy":"MergeJson","content":"{}"},{"path":"/g","secretKeyRef":{"name":"s","key":"k"}}],
"restart":["a.socket"],"kernelModules":["m"],"sysctl":{"a.b/c.d":1},"job":{"name":"j"},"rollout":{"maxParallel":1},
"nodeLabelSelector":{"matchLabels":{"a/b":"c"},"matchExpressions":[{"key":"k","operator":"In","values":["v"]}]}}"#;

pub const TARGETS: [Target; 7] = [
    Target {
        name: "unit-file",
        check: unit_file,
        samples: &[
            include_str!("../tests/fixtures/units/clean.yaml"),
            include_str!("../tests/fixtures/units/exported.yaml"),
            "%YAML 1.1\n---\na: &a {b: [0x1, 'c', ~]}\nd:\n  <<: *a\n  ? e\n  : !!str >-\n    f\n...\n---\n{\"g\": [1.5]}\n",
        ],
    },
    Target {
        name: "spec",
        check: spec,
        samples: &[SPEC],
    },
    Target {
        name: "config",
        check: |bytes| drop(config::check(bytes)),
        samples: &[
            "server: '[::1]:6443'\ndeadline: 1m 5s\ncaCertHash: [sha256:00]\nnodeLabels: {a: b}\nrequireSync: yes\n",
        ],
    },
    Target {
        name: "kernel-line",
        check: kernel_line,
        samples: &[
            "ro bootunit.server=\"h:1\" bootunit.disable=a,b bootunit.off=0 bootunit.deadline=5s bootunit.state-dir=/a",
        ],
    },
    Target {
        name: "envelope",
        check: sealed,
        samples: &["bootunit-state 1 99f8b879\n", "bootunit-state 2 0\n{}"],
    },
    Target {
        name: "append",
        check: append,
        samples: &["a\nb|b\nc\n|[x]\na\n\n", "|a|a\na\n"],
    },
    Target {
        name: "merge",
        check: merge,
        samples: &[
            r#"{"a":{"b":1,"c":null},"d":[1.5]}|{"a":{"b":null,"e":{}},"d":{"f":2}}|{"a":1e-7}"#,
        ],
    },
];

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
    for value in yaml::documents(&text)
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
        .map(|key| std::path::Path::new(key.path()));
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
    if envelope::unseal(&mut &*bytes, &mut payload).is_ok() {
        assert_eq!(
            [envelope::header_for(&payload).as_bytes(), &payload].concat(),
            bytes
        );
    }
    let (whole, mut payload) = (
        [envelope::header_for(bytes).as_bytes(), bytes].concat(),
        Vec::new(),
    );
    envelope::unseal(&mut &*whole, &mut payload).unwrap();
    assert_eq!(payload, bytes);
}

/// The base and the parts are separated by `|`. Returns the base, and what is left of the file
/// once the parts were put in and taken out. Putting them in twice changes nothing.
fn there_and_back(strategy: Strategy, bytes: &[u8]) -> Option<(Bytes, Bytes)> {
    let mut pieces = bytes.split(|byte| *byte == b'|');
    let (base, parts): (Bytes, Vec<_>) = (pieces.next()?.to_vec().into(), pieces.collect());
    let laid = merge::put_in(strategy, &base, &parts, &base).ok()?;
    let again = merge::put_in(strategy, &base, &parts, &laid.content).unwrap();
    assert_eq!(*again.content, *laid.content);
    let left = merge::take_out(strategy, &base, &laid.trace, &laid.content);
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

const WORDS: [&str; 24] = [
    "\n",
    "\n---\n",
    "\r",
    "\t",
    " ",
    "\"",
    "'",
    ":",
    "- ",
    "[",
    "{",
    "}",
    "&a ",
    "*a",
    "<<: ",
    "|",
    "/..",
    "\\u",
    "\0",
    "\u{feff}",
    "é",
    "null",
    "-0",
    "99999999999999999999",
];

fn mutate(sample: &str, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = sample.as_bytes().to_vec();
    for _ in 0..rng.u32(1..5) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..12));
        let (replaced, with) = match rng.u32(..4) {
            0 => (at..end, Vec::new()),
            1 => (at..bytes.len().min(at + 1), vec![rng.u8(..)]),
            2 => (at..at, rng.choice(WORDS).unwrap().into()),
            _ => (
                at..at,
                bytes
                    .iter()
                    .skip(rng.usize(..=bytes.len()))
                    .take(rng.usize(..24))
                    .copied()
                    .collect(),
            ),
        };
        bytes.splice(replaced, with);
    }
    bytes
}

#[test]
fn mutated_input_breaks_no_parser() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    for Target {
        name,
        check,
        samples,
    } in TARGETS
    {
        let mut rng = Rng::with_seed(number("BOOTUNIT_SEED", 0));
        samples.iter().for_each(|sample| check(sample.as_bytes()));
        for _ in 0..number("BOOTUNIT_FUZZ_RUNS", 2000) {
            let input = mutate(rng.choice(samples).unwrap(), &mut rng);
            let kept = std::panic::catch_unwind(|| check(&input)).is_ok();
            assert!(kept, "{name}: b\"{}\"", input.escape_ascii());
        }
    }
}
