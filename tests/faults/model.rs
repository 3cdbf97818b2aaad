//! Random edits, deletes, other writers, reboots and kills, against a model of what must result.

use crate::{root::*, strace};
use fastrand::Rng;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const WHOLE: [&str; 6] = [
    "/etc/file",
    "/etc/link",
    "/etc/new",
    "/opt/a/b/c",
    "/opt/a/d",
    "/run/file",
];
const LINES: &str = "/etc/hosts";
const JSON: &str = "/etc/daemon.json";

#[derive(Clone, Default)]
struct Unit {
    files: BTreeMap<&'static str, Item>,
    line: Option<String>,
    key: Option<u32>,
}

/// The node shows what its Units say, laid over what it would have without them.
struct World {
    root: Root,
    rng: Rng,
    theirs: BTreeMap<&'static str, Item>,
    lines: Vec<String>,
    json: Value,
    units: BTreeMap<&'static str, Unit>,
    broken: Option<&'static str>,
    /// Whether a pass has ended since the last change.
    settled: bool,
    foreign_writes: u32,
    story: Vec<String>,
}

/// What each path holds, with the order of lines and the layout of JSON left out.
type View = BTreeMap<&'static str, String>;

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            root: Root::new(),
            rng: Rng::with_seed(seed),
            theirs: BTreeMap::new(),
            lines: vec!["theirs".into()],
            json: json!({"shared": {"theirs": 0}}),
            units: BTreeMap::new(),
            broken: None,
            settled: true,
            foreign_writes: 0,
            story: vec![format!("seed {seed}")],
        };
        world.root.write(LINES, "theirs\n");
        world.root.write(JSON, world.json.to_string());
        world.overwrite("/etc/file", Item::File("original".into(), 0o640));
        world.overwrite("/etc/link", Item::Link("file".into()));
        world.reboot();
        world
    }

    fn overwrite(&mut self, path: &'static str, item: Item) {
        self.root.remove(path);
        match &item {
            Item::File(content, mode) => self.root.put(path, content, *mode),
            Item::Link(target) => self.root.link(path, target.to_str().unwrap()),
            Item::Directory(_) => unreachable!(),
        }
        self.theirs.insert(path, item);
    }

    fn reboot(&mut self) {
        self.root.reboot();
        self.overwrite("/run/file", Item::File("from the image".into(), 0o644));
        self.foreign_writes = 0;
    }

    fn item(&mut self) -> Item {
        let text = self.rng.u32(..).to_string();
        match self.rng.choice([0, 0o600, 0o644, 0o755]).unwrap() {
            0 => Item::Link(text.into()),
            mode => Item::File(text, mode),
        }
    }

    fn edit(&mut self, name: &'static str) {
        let earlier = self.units.remove(name).unwrap_or_default();
        let mut unit = Unit::default();
        for path in WHOLE {
            if self.rng.bool() && !self.is_claimed(path) {
                let kept = earlier.files.get(path).filter(|_| self.rng.bool()).cloned();
                unit.files.insert(path, kept.unwrap_or_else(|| self.item()));
            }
        }
        unit.line = self
            .rng
            .bool()
            .then(|| format!("line {}", self.rng.u32(..3)));
        unit.key = self.rng.bool().then(|| self.rng.u32(..3));
        let mut files: Vec<_> = unit
            .files
            .iter()
            .map(|(path, item)| match item {
                Item::File(content, mode) => {
                    json!({"path": path, "content": content, "mode": mode})
                }
                Item::Link(target) => json!({"path": path, "symlink": target}),
                Item::Directory(_) => unreachable!(),
            })
            .collect();
        files.extend(unit.line.iter().map(|line| append(LINES, line)));
        files.extend(
            unit.key
                .map(|key| merge(JSON, json!({"shared": {name: key}}))),
        );
        self.story.push(format!("{name}: {}", json!(files)));
        self.root.unit(
            name,
            json!({"files": files, "sysctl": {"vm.swappiness": 1}}),
        );
        self.units.insert(name, unit);
    }

    fn is_claimed(&self, path: &str) -> bool {
        self.units
            .values()
            .any(|unit| unit.files.contains_key(path))
    }

    fn change(&mut self) {
        let name = self.rng.choice(["a", "b", "c"]).unwrap();
        let path = self.rng.choice(WHOLE).unwrap();
        let stamp = self.rng.u32(..);
        let kind = self.rng.u32(..12);
        let settled = std::mem::take(&mut self.settled);
        // After three repairs in a boot bootunit gives way, which the model leaves out.
        if (5..10).contains(&kind) && self.foreign_writes == 3 {
            self.story.push("reboot".into());
            return self.reboot();
        }
        self.foreign_writes += u32::from((5..10).contains(&kind));
        self.story
            .push(format!("change {kind}, of {name} or {path}"));
        match kind {
            0..4 => self.edit(name),
            4 => {
                self.root.delete(name);
                self.units.remove(name);
            }
            5 | 6 => {
                let item = self.item();
                self.overwrite(path, item);
            }
            7 => {
                self.root
                    .write(LINES, format!("{}{stamp}\n", self.root.read(LINES)));
                self.lines.push(stamp.to_string());
            }
            8 => {
                let mut present = self.root.json(JSON);
                for json in [&mut present, &mut self.json] {
                    json["shared"][format!("theirs {}", stamp % 2)] = stamp.into();
                }
                self.root.write(JSON, present.to_string());
            }
            9 if settled => {
                self.root.remove(path);
                if !self.is_claimed(path) {
                    self.theirs.remove(path);
                }
            }
            10 if settled && self.broken.is_none() && self.units.contains_key(name) => {
                self.root.unit(name, json!({"typo": stamp}));
                self.broken = Some(name);
            }
            _ => self.reboot(),
        }
        self.broken.take_if(|broken| kind < 5 && *broken == name);
    }

    fn view(files: impl Fn(&str) -> Option<Item>, mut lines: Vec<String>, mut json: Value) -> View {
        lines.sort();
        json.sort_all_objects();
        let whole = WHOLE.map(|path| (path, format!("{:?}", files(path))));
        whole
            .into_iter()
            .chain([(LINES, lines.join(",")), (JSON, json.to_string())])
            .collect()
    }

    fn expected(&self) -> View {
        let mut files = self.theirs.clone();
        let mut lines = self.lines.clone();
        let mut json = self.json.clone();
        for (name, unit) in &self.units {
            files.extend(unit.files.clone());
            lines.extend(unit.line.clone().filter(|line| !lines.contains(line)));
            if let Some(key) = unit.key {
                json["shared"][*name] = key.into();
            }
        }
        Self::view(|path| files.get(path).cloned(), lines, json)
    }

    fn actual(&self) -> View {
        let lines = self.root.read(LINES).lines().map(str::to_owned).collect();
        Self::view(|path| self.root.item(path), lines, self.root.json(JSON))
    }

    fn pass(&mut self) {
        let output = self.root.try_apply();
        self.story.push(output.to_string());
        assert_eq!(output.success(), self.broken.is_none());
        assert_eq!(self.actual(), self.expected());
        let litter = self
            .root
            .walk("/")
            .into_iter()
            .find(|path| path.contains("/.bootunit-"));
        assert_eq!(litter, None);
        self.settled = true;
    }

    /// False if the pass ended before the chosen point.
    fn kill_a_pass(&mut self) -> bool {
        let calls = [
            ("fsync", 20),
            ("write", 24),
            ("openat", 120),
            ("fchmod", 3),
            ("unlinkat", 4),
        ];
        let (name, most) = self.rng.choice(calls).unwrap();
        let step = (name.to_owned(), self.rng.usize(1..=most));
        let before = self.actual();
        let killed = strace::inject(&self.root, &["apply"], &step, "signal=KILL").status == 137;
        self.story.push(format!("kill at {step:?}: {killed}"));
        let now = self.actual();
        let after = self.expected();
        for (path, item) in now {
            assert!(
                item == after[path] || (killed && item == before[path]),
                "{path} is {item}"
            );
        }
        killed
    }

    fn finish(mut self) {
        self.root.remove(UNITS);
        self.units = BTreeMap::new();
        self.broken = None;
        self.pass();
        assert_eq!(self.root.read(LINES), self.lines.join("\n") + "\n");
        assert_eq!(crate::scene::copies(&self.root), [""; 0]);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.story.join("\n"));
        }
    }
}

/// `BOOTUNIT_SEED` moves every run to other seeds.
fn seeds(from: u64) -> std::ops::RangeFrom<u64> {
    from + std::env::var("BOOTUNIT_SEED").map_or(0, |seed| seed.parse().unwrap())..
}

#[test]
fn random_histories_agree_with_the_model() {
    for seed in seeds(0).take(20) {
        let mut world = World::new(seed);
        for _ in 0..30 {
            (0..world.rng.u32(1..4)).for_each(|_| world.change());
            world.pass();
        }
        world.root.assert_settled();
        world.finish();
    }
}

#[test]
fn two_hundred_kills_at_random_points_tear_and_lose_nothing() {
    kill_at_random_points(200);
}

#[test]
#[ignore = "slow: run by `tests/run slow`"]
fn a_thousand_kills_at_random_points_tear_and_lose_nothing() {
    kill_at_random_points(1000);
}

fn kill_at_random_points(enough: u32) {
    let mut kills = 0;
    for seed in seeds(100) {
        let mut world = World::new(seed);
        for _ in 0..40 {
            (0..world.rng.u32(1..4)).for_each(|_| world.change());
            kills += u32::from(world.kill_a_pass());
            if world.rng.u32(..3) == 0 {
                world.pass();
            }
        }
        world.finish();
        if kills >= enough {
            break;
        }
    }
}
