//! Works out a system service's command line from its unit file and drop-ins.
//!
//! systemd can't be asked: it may have yet to reload them, and it doesn't expand the variables.

use super::configs;
use crate::config::Layout;
use crate::unit::SYSTEM_UNIT_DIRS;
use std::collections::BTreeMap;
use std::path::Path;

/// Empty for a service that is missing or masked.
#[derive(Default)]
pub struct CommandLine {
    words: Vec<String>,
    environment: BTreeMap<String, String>,
}

impl CommandLine {
    pub fn of(layout: &Layout, unit: &str) -> Self {
        let mut line = Self::default();
        let mut command = String::new();
        let mut environment_files = Vec::new();
        for text in unit_texts(layout, unit) {
            for (key, value) in assignments(&text) {
                match key.as_str() {
                    "ExecStart" => command = value,
                    "Environment" if value.is_empty() => line.environment.clear(),
                    "Environment" => {
                        let pairs = words(&value);
                        line.environment
                            .extend(pairs.iter().filter_map(|it| assignment(it)));
                    }
                    "EnvironmentFile" if value.is_empty() => environment_files.clear(),
                    "EnvironmentFile" => environment_files.push(value),
                    _ => {}
                }
            }
        }
        // These override `Environment=`, wherever that stands.
        let patterns = environment_files
            .iter()
            .map(|it| it.trim_start_matches('-'));
        for path in patterns.flat_map(|it| configs::matches(layout, Path::new(it))) {
            for (name, value) in assignments(&configs::text(layout, &path).unwrap_or_default()) {
                line.environment.insert(name, words(&value).join(" "));
            }
        }
        line.words = words(&command)
            .iter()
            .flat_map(|it| line.expand(it))
            .collect();
        line
    }

    pub fn program(&self) -> Option<&str> {
        let first = self.words.first()?;
        Some(first.trim_start_matches(['-', '@', ':', '+', '!']))
    }

    /// Each value of the flag with one of these names, as in `--name=value` or `--name value`.
    pub fn values(&self, names: &[&str]) -> Vec<&str> {
        let mut found = Vec::new();
        let mut words = self.words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
                continue;
            };
            match flag.split_once('=') {
                Some((name, value)) if names.contains(&name) => found.push(value),
                None if names.contains(&flag) => found.extend(words.next()),
                _ => {}
            }
        }
        found
    }

    /// The last one, which is the one that counts.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        self.values(names).pop()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    /// `$NAME` as a whole word gives any number of words, and `${NAME}` stays within its word.
    fn expand(&self, word: &str) -> Vec<String> {
        if let Some(name) = word.strip_prefix('$').filter(|it| !it.starts_with('{')) {
            return words(self.variable(name).unwrap_or_default());
        }
        let mut expanded = String::new();
        let mut rest = word;
        while let Some((before, inside)) = rest.split_once("${")
            && let Some((name, after)) = inside.split_once('}')
        {
            expanded.push_str(before);
            expanded.push_str(self.variable(name).unwrap_or_default());
            rest = after;
        }
        vec![expanded + rest]
    }
}

/// The unit file, and then its drop-ins in the order of their names.
fn unit_texts(layout: &Layout, unit: &str) -> Vec<String> {
    let has_it = |dir: &&str| layout.inside(dir).join(unit).symlink_metadata().is_ok();
    // A `--user` instance looks there too, since the runtime is the system's.
    let strongest = SYSTEM_UNIT_DIRS.into_iter().find(has_it);
    let text = strongest.and_then(|dir| configs::text(layout, &Path::new(dir).join(unit)));
    // A mask reads as empty.
    let Some(text) = text.filter(|text| !text.is_empty()) else {
        return Vec::new();
    };
    let mut drop_ins = BTreeMap::new();
    for dir in SYSTEM_UNIT_DIRS {
        for path in configs::matches(layout, Path::new(&format!("{dir}/{unit}.d/*.conf"))) {
            let name = path.file_name().unwrap_or_default().to_owned();
            drop_ins.entry(name).or_insert(path);
        }
    }
    let drop_ins = drop_ins.values().filter_map(|it| configs::text(layout, it));
    [text].into_iter().chain(drop_ins).collect()
}

/// The `KEY=value` lines, each joined with those that continue it.
fn assignments(text: &str) -> Vec<(String, String)> {
    let mut joined = String::new();
    let lines = text.lines().map(str::trim);
    for line in lines.filter(|line| !line.starts_with(['#', ';'])) {
        match line.strip_suffix('\\') {
            Some(start) => joined.extend([start, " "]),
            None => joined.extend([line, "\n"]),
        }
    }
    joined.lines().filter_map(assignment).collect()
}

fn assignment(text: &str) -> Option<(String, String)> {
    let (key, value) = text.split_once('=')?;
    Some((key.trim().to_owned(), value.trim().to_owned()))
}

/// Splits at the spaces outside quotes, and drops the quotes.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.get_or_insert_default().extend(characters.next()),
            _ if quote == Some(character) => quote = None,
            '"' | '\'' if quote.is_none() => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote.is_none() && character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}
