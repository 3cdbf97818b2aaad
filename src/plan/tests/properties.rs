//! What holds for every history of edits. `BOOTUNIT_SEED` chooses other histories.

use crate::plan::revisions::desired::Trigger;
use crate::plan::testing::World;
use crate::state::boot::REPAIR_WINDOW;
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use std::collections::{BTreeMap, BTreeSet};

const NAMES: [&str; 3] = ["a", "b", "c"];
const SECRET: &str = "hunter2";
const PATHS: [&str; 5] = [
    "/etc/x",
    "/etc/y",
    "/etc/y/z",
    "/etc/shared",
    "/etc/host.conf",
];

#[derive(Clone, Debug)]
enum Edit {
    Put(&'static str, String),
    Delete(&'static str),
    /// Disables the Unit, or enables it if it is disabled.
    Toggle(&'static str),
    /// Another program adds a line to a file.
    Scribble(&'static str),
}

fn spec(name: &'static str) -> impl Strategy<Value = String> {
    let body = select(vec![
        "content: one",
        "content: two",
        "content: bad",
        "content: one, mode: '0640'",
        "content: one, owner: nobody-at-all",
        "content: \"one\\n\", strategy: Append",
        "content: \"two\\n\", strategy: Append, mode: '0644'",
        "secretKeyRef: {name: s, key: k}",
        "secretKeyRef: {name: s, key: k}, strategy: Append",
        "secretKeyRef: {name: missing, key: k}",
        "symlink: /dev/null",
    ]);
    let files = btree_map(select(PATHS.to_vec()), body, 1..3);
    let config = select(vec!["one", "two", "bad", "Validate"]);
    let sysctl = select(vec![1, 2]);
    (files, option::of(config), any::<bool>(), option::of(sysctl)).prop_map(
        move |(files, config, restarts, sysctl)| {
            let restarts = restarts || files.contains_key("/etc/host.conf");
            let files = files
                .iter()
                .map(|(path, body)| format!("{{path: {path}, {body}}}"));
            let mut fields = vec![format!("files: [{}]", Vec::from_iter(files).join(", "))];
            fields.extend(config.map(|config| crate::plan::testing::service(name, config)));
            fields.extend((config != Some("one")).then(|| "validate: [x]".to_owned()));
            fields.extend(restarts.then(|| "restart: [host.service]".to_owned()));
            fields.extend(sysctl.map(|value| format!("sysctl: {{vm.swappiness: '{value}'}}")));
            fields.join(", ")
        },
    )
}

/// With `others`, other programs write too.
fn history(others: bool) -> impl Strategy<Value = Vec<Edit>> {
    let name = || select(NAMES.to_vec());
    let edit = prop_oneof![
        6 => name().prop_flat_map(|name| spec(name).prop_map(move |it| Edit::Put(name, it))),
        2 => name().prop_map(Edit::Delete),
        1 => name().prop_map(Edit::Toggle),
        2 => select(PATHS.to_vec()).prop_map(Edit::Scribble),
    ];
    vec(edit, 1..10).prop_map(move |mut edits| {
        edits.retain(|edit| others || !matches!(edit, Edit::Scribble(_)));
        edits
    })
}

fn node() -> World {
    let mut world = World::default();
    world.write("/etc/shared", "theirs\n", 0o644);
    world.write("/etc/x", "theirs", 0o640).host("host.service");
    world.sysctls.insert("vm/swappiness".into(), "60".into());
    (world.cluster.values).insert("Secret/s/k".into(), SECRET.into());
    world
}

fn make(world: &mut World, edit: &Edit) {
    match edit {
        Edit::Put(name, spec) => drop(world.put(name, spec)),
        Edit::Delete(name) => drop(world.delete(name)),
        Edit::Toggle(name) if world.disabled.remove(*name) => {}
        Edit::Toggle(name) => drop(world.disabled.insert((*name).to_owned())),
        Edit::Scribble(path) => {
            if let Some(text) = world.read(path).map(|text| format!("{text}\nscribbled\n")) {
                world.write(path, &text, world.mode(path));
            }
        }
    }
}

fn config() -> Config {
    let seed = std::env::var("BOOTUNIT_SEED").map_or(1, |seed| seed.parse().unwrap());
    Config {
        cases: 100,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_plan_after_a_success_is_empty(edits in history(true)) {
        let mut world = node();
        for edit in &edits {
            make(&mut world, edit);
            world.settle();
            let desired = world.begin(Trigger::Command);
            let plan = world.plan(&desired);
            prop_assert!(plan.is_empty(), "{plan:?}");
        }
    }

    #[test]
    fn nothing_restarts_unless_its_files_changed(edits in history(true), stuck in select(PATHS.to_vec())) {
        let mut world = node();
        world.immutable.insert(stuck.into());
        for edit in &edits {
            make(&mut world, edit);
            // By systemd unit, whether a Unit that names it has had a file changed since its last job.
            let mut is_owed = BTreeMap::new();
            for _ in 0..6 {
                let before = world.clone();
                let effects = world.pass(Trigger::Command);
                let worlds = [&before, &world];
                let entries = worlds.iter().flat_map(|it| &it.state.ledger.files);
                let changed = entries.filter(|(path, _)| before.disk.get(*path) != world.disk.get(*path));
                for owner in BTreeSet::from_iter(changed.flat_map(|(_, entry)| &entry.owners)) {
                    is_owed.insert(format!("{owner}.service"), true);
                    is_owed.insert("host.service".to_owned(), true);
                }
                for unit in effects.iter().filter_map(|it| it.strip_prefix("Restart ")) {
                    prop_assert!(is_owed.insert(unit.to_owned(), false) == Some(true), "{effects:?}");
                }
            }
            world.settle();
        }
    }

    #[test]
    fn a_units_error_changes_no_other_units_actions(edits in history(true), fault in select(vec![
        "files: [{path: /srv/stuck, content: x}], restart: [host.service]",
        "files: [{path: /srv/z, content: x, owner: nobody-at-all}], restart: [host.service]",
        "files: [{path: /etc/bootunit/config.yaml, content: x}]",
        "sysctl: {no.such.key: '1'}",
        "unit: {path: /etc/systemd/system/z.service, definition: x, config: {/etc/z.conf: bad}}",
        "nonsense: true",
    ])) {
        let mut clean = node();
        let mut faulty = node();
        faulty.immutable.insert("/srv/stuck".into());
        faulty.put("z", fault);
        let of_others = |effects: String| {
            let effects = effects.split(", ").filter(|it| !it.contains("z.") && !it.is_empty());
            BTreeSet::from_iter(effects.map(str::to_owned))
        };
        for edit in &edits {
            make(&mut clean, edit);
            make(&mut faulty, edit);
            prop_assert_eq!(of_others(clean.settle()), of_others(faulty.settle()));
            prop_assert!(faulty.status("z").starts_with("Failed"));
            prop_assert_eq!(NAMES.map(|it| clean.status(it)), NAMES.map(|it| faulty.status(it)));
        }
    }

    #[test]
    fn removal_restores(edits in history(false)) {
        let mut world = node();
        for edit in &edits {
            make(&mut world, edit);
            world.settle();
        }
        world.cluster.units.clear();
        world.settle();
        prop_assert_eq!(&world.disk, &node().disk);
        prop_assert_eq!(&world.sysctls, &node().sysctls);
        prop_assert!(world.state.ledger.files.is_empty() && world.state.boot.units.is_empty());
        let running = world.units.iter().filter(|(_, unit)| unit.is_active());
        let running = Vec::from_iter(running.map(|(name, _)| name.as_str()));
        prop_assert_eq!(running, ["host.service"]);
    }

    #[test]
    fn a_file_that_is_being_written_is_left_alone(edits in history(true), open in select(PATHS.to_vec()), from in 0..5_usize) {
        let mut world = node();
        for (index, edit) in edits.iter().enumerate() {
            make(&mut world, edit);
            let before = world.read(open).map(str::to_owned);
            let is_open = index >= from && before.is_some();
            world.open.extend(is_open.then(|| open.into()));
            world.settle();
            prop_assert!(!is_open || world.read(open) == before.as_deref());
        }
    }

    #[test]
    fn no_secret_outlives_its_unit(edits in history(true)) {
        let mut world = node();
        for edit in &edits {
            make(&mut world, edit);
            world.settle();
            for path in PATHS {
                make(&mut world, &Edit::Scribble(path));
            }
            world.now += REPAIR_WINDOW;
        }
        world.cluster.units.clear();
        world.settle();
        for path in PATHS {
            prop_assert!(world.read(path).is_none_or(|it| !it.contains(SECRET)), "{}", path);
        }
    }

    #[test]
    fn a_file_gets_more_readers_only_from_a_units_mode(edits in history(true)) {
        let mut world = node();
        let opens_it = |edit: &Edit| matches!(edit, Edit::Put(_, spec) if spec.contains("0644"));
        for edit in edits.iter().filter(|it| !opens_it(it)) {
            make(&mut world, edit);
            world.settle();
            prop_assert!(world.read("/etc/x").is_none() || world.mode("/etc/x") & 0o007 == 0);
        }
    }

    #[test]
    fn a_secret_is_never_readable_by_others(edits in history(true), stuck in select(PATHS.to_vec())) {
        let mut world = node();
        for (index, edit) in edits.iter().enumerate() {
            world.immutable.extend((index == 3).then(|| stuck.into()));
            make(&mut world, edit);
            for _ in 0..4 {
                world.pass(Trigger::Command);
                let holders = PATHS.iter().filter(|path| world.read(path).is_some_and(|it| it.contains(SECRET)));
                for path in holders {
                    prop_assert_eq!(world.mode(path) & 0o077, 0, "{}", path);
                }
            }
        }
    }
}
