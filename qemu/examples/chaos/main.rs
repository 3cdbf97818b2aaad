//! `qemu/chaos`: seeded random histories on real nodes, held against bootunit's promises.

mod draft;
mod history;
mod node;
mod promises;
mod steps;
mod world;

use std::process::ExitCode;
use std::time::Instant;

use fastrand::Rng;
use lab::{ControlPlane, Shell, host};

use history::{Counts, History};
use promises::Beginning;
use world::World;

fn main() -> ExitCode {
    host::plain_failures("qemu/chaos: FAILED");
    let numbers = std::env::args().skip(1).map(|word| word.parse::<u64>());
    let (steps, seed) = match numbers.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok(&[steps]) => (steps, fastrand::u32(..).into()),
        Ok(&[steps, seed]) => (steps, seed),
        _ => {
            eprintln!("usage: qemu/chaos STEPS [SEED]");
            eprintln!(
                "Runs the histories of SEED, SEED+1 and so on, until it has taken STEPS steps."
            );
            return ExitCode::from(2);
        }
    };
    host::need_root();
    // Nothing can be installed from inside the control plane's network.
    host::need(&[host::CONTAINER, &[("chattr", "e2fsprogs")]].concat());
    World::fetch_images();
    let plane = ControlPlane::start();
    plane.enter(|| run(&mut World::start(&plane), steps as usize, seed))
}

fn run(world: &mut World, steps: usize, first: u64) -> ExitCode {
    let beginnings = Vec::from_iter(world.nodes.iter().map(Beginning::of));
    let mut counts = Counts::new();
    let began = Instant::now();
    for seed in first.. {
        let log = &mut Vec::new();
        let rng = Rng::with_seed(seed);
        let verdict = History {
            world,
            counts: &mut counts,
            log,
            rng,
        }
        .run(&beginnings);
        let taken = counts.get("steps").copied().unwrap_or(0);
        let seconds = began.elapsed().as_secs();
        if let Err(why) = verdict {
            post_mortem(world, log);
            println!("qemu/chaos: FAILED after {taken} steps, with seed {seed}: {why}");
            return ExitCode::FAILURE;
        }
        println!("[{seconds:4} s] seed {seed} has kept the promises; {taken} steps so far");
        if taken >= steps {
            break;
        }
    }
    for (what, count) in counts {
        println!("{count:7} {what}");
    }
    ExitCode::SUCCESS
}

/// Prints the history, and what each node has to say of its present boot.
fn post_mortem(world: &World, log: &[String]) {
    let since = log
        .first()
        .and_then(|line| line.split('.').next())
        .unwrap_or("0");
    println!("--- the history\n{}", log.join("\n"));
    for node in &world.nodes {
        let units = "-u 'bootunit*' -u kubelet -u 'u?.service' -u 'spare*'";
        let script = format!(
            "journalctl -q -o short-unix -S @{since} {units}; bootunit status; cat /run/bootunit/boot"
        );
        println!("--- {}\n{}", node.name, node.container.run(&script).stdout);
    }
}
