//! No files in `src/` or in `qemu/src/` import each other in a circle.
//!
//! A file imports each file that defines an item which it names, whatever re-exports lie between.
//! Declaring a module or re-exporting an item is no import, and neither is test code.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::{fs, path::Path};
use syn::{Token, punctuated::Punctuated, visit::Visit};

/// A path such as `["super", "store", "Contact"]`. A module's own starts below `crate`.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Names>,
    /// The paths in its code and in its private `use`s.
    mentions: BTreeSet<Names>,
}

impl Module {
    fn add_use(&mut self, mut path: Names, tree: &syn::UseTree, private: bool) {
        let (last, alias) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, private);
            }
            syn::UseTree::Group(group) => {
                let add = |tree| self.add_use(path.clone(), tree, private);
                return group.items.iter().for_each(add);
            }
            syn::UseTree::Name(name) => (name.ident.to_string(), None),
            syn::UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
            syn::UseTree::Glob(_) => ("*".to_owned(), None),
        };
        path.extend((last != "self").then_some(last));
        if private {
            self.mentions.insert(path.clone());
        }
        let alias = alias.unwrap_or(path.last().unwrap().clone());
        // `use anyhow::anyhow` would stand for itself.
        if alias != path[0] {
            self.aliases.insert(alias, path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let private = matches!(item.vis, syn::Visibility::Inherited);
        self.add_use(Names::new(), &item.tree, private);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            syn::visit::visit_item_mod(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        self.mentions.insert(names.collect());
        syn::visit::visit_path(self, path);
    }

    /// Only the macros that take expressions, such as `format!`, are looked into.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<syn::Expr, Token![,]>::parse_terminated);
        for argument in arguments.iter().flatten() {
            self.visit_expr(argument);
        }
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Names, Module>);

impl Crate {
    /// `file` is a path below `src/`.
    fn add(&mut self, file: &str, source: &str) {
        let mut module = Module {
            file: file.to_owned(),
            ..Module::default()
        };
        module.visit_file(&syn::parse_file(source).expect(file));
        let names = file.trim_end_matches(".rs").split('/');
        let names = names.filter(|name| !["lib", "mod"].contains(name));
        self.0.insert(names.map(str::to_owned).collect(), module);
    }

    fn add_dir(&mut self, src: &Path, dir: &Path) {
        for path in fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()) {
            if path.is_dir() {
                self.add_dir(src, &path);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let file = path.strip_prefix(src).unwrap().to_str().unwrap();
                self.add(file, &fs::read_to_string(&path).unwrap());
            }
        }
    }

    /// The file that defines the item which `path` names in `module`. A name that leads nowhere
    /// else, as another crate's does, counts as the module's own.
    fn definer(&self, module: &[String], path: &[String]) -> Option<&str> {
        let (name, rest) = path.split_first()?;
        let child = [module, &path[..1]].concat();
        let here = self.0.get(module)?;
        match (name.as_str(), here.aliases.get(name)) {
            ("crate", _) => self.definer(&[], rest),
            ("self", _) => self.definer(module, rest),
            ("super", _) => self.definer(module.split_last()?.1, rest),
            (_, Some(target)) => self.definer(module, &[target, rest].concat()),
            _ if self.0.contains_key(&child) => self.definer(&child, rest),
            _ => Some(&here.file),
        }
    }

    /// The shortest circle through each file that is in one, as `a.rs -> b.rs -> a.rs`.
    fn circles(&self) -> BTreeSet<String> {
        let mut imports: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (names, module) in &self.0 {
            let paths = module.mentions.iter();
            let files = paths.filter_map(|path| self.definer(names, path));
            imports.insert(
                &module.file,
                files.filter(|it| *it != module.file).collect(),
            );
        }
        let circle_through = |start: &&str| {
            let mut walks = VecDeque::from([vec![*start]]);
            let mut seen = BTreeSet::new();
            while let Some(mut walk) = walks.pop_front() {
                let next = &imports[walk.last()?];
                if next.contains(start) {
                    let least = (0..walk.len()).min_by_key(|at| walk[*at])?;
                    walk.rotate_left(least);
                    return Some(format!("{} -> {}", walk.join(" -> "), walk[0]));
                }
                let unseen = next.iter().filter(|file| seen.insert(**file));
                walks.extend(unseen.map(|file| [&walk[..], &[file]].concat()));
            }
            None
        };
        imports.keys().filter_map(circle_through).collect()
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for dir in ["src", "qemu/src"] {
        let src = Path::new(env!("CARGO_MANIFEST_DIR")).join(dir);
        let mut files = Crate::default();
        files.add_dir(&src, &src);
        let circles = Vec::from_iter(files.circles());
        assert!(circles.is_empty(), "in {dir}:\n{}", circles.join("\n"));
    }
}

#[test]
fn a_circle_is_found_however_it_is_spelled() {
    let circles = |source_of_b: &str| {
        let mut files = Crate::default();
        files.add("lib.rs", "mod x;");
        files.add("x/mod.rs", "mod a; mod b; pub use {a::A, b::B}; struct X;");
        files.add("x/a.rs", "use super::B; pub struct A(B);");
        files.add("x/b.rs", source_of_b);
        Vec::from_iter(files.circles())
    };
    for source in [
        "use super::a::A;",
        "use crate::x::{A as Other};",
        "use super::a::*;",
        "use crate::x::{self}; fn f(_: x::A) {}",
        "fn f() { format!(\"{}\", super::a::A::NAME); }",
    ] {
        assert_eq!(circles(source), ["x/a.rs -> x/b.rs -> x/a.rs"], "{source}");
    }
    for source in ["use super::X;", "mod tests { use crate::x::A; }"] {
        assert!(circles(source).is_empty(), "{source}");
    }
}
