//! `qemu/bench`: measures bootunit beside its peers, and holds each figure against its goal.

mod boot;
mod commands;
mod edits;
mod fleet;
mod node;
mod peers;
mod resources;
mod scale;
mod services;
mod sheet;
mod workload;

use std::process::ExitCode;
use std::time::Instant;

use lab::host;

use sheet::Sheet;

type Part = (&'static str, fn(&mut Sheet));

const PARTS: [Part; 10] = [
    ("size", resources::size),
    ("services", services::run),
    ("boot", boot::run),
    ("edit", edits::latency),
    ("memory", resources::memory),
    ("rest", resources::rest),
    ("growth", edits::growth),
    ("scale", scale::run),
    ("commands", commands::run),
    ("fleet", fleet::run),
];

fn main() -> ExitCode {
    host::plain_failures("qemu/bench: FAILED");
    let mut arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut flag = |name: &str| arguments.extract_if(.., |word| word == name).count() > 0;
    let quick = flag("--quick");
    let check = flag("--check");
    let names = PARTS.map(|(name, _)| name);
    if !arguments.iter().all(|word| names.contains(&word.as_str())) {
        eprintln!("usage: qemu/bench [--quick] [{}]...", names.join("|"));
        eprintln!("With no part, all run. --quick takes too few samples to judge by.");
        return ExitCode::from(2);
    }
    let wanted = |name: &str| arguments.is_empty() || arguments.iter().any(|word| word == name);

    host::need_root();
    host::cgroup_root();
    host::need(&[host::SANDBOX, host::API, host::DEBIAN, host::CONTAINER].concat());
    host::need(&[(resources::TIME, "time"), ("cpio", "cpio")]);
    if check {
        return ExitCode::SUCCESS;
    }

    println!("{}\n{}", lab::binary().display(), resources::machine());
    let start = Instant::now();
    let mut sheet = Sheet::new(quick);
    for (name, part) in PARTS.into_iter().filter(|(name, _)| wanted(name)) {
        println!("\n[{:3} s] {name}", start.elapsed().as_secs());
        sheet.run(name, part);
    }
    print!("\n[{:3} s] ", start.elapsed().as_secs());
    sheet.verdict()
}
