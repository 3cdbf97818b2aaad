//! Which command takes which of the global flags. The others are left out of its help, and warned of.
//!
//! They are global so that they may stand before the command, and no error because scripts give
//! every command the same ones.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

const OF_A_WORKSTATION: &[&str] = &["kubeconfig", "server", "proxy"];

/// What finds a node's state, and its name before the first pass.
const OF_THE_STATE: &[&str] = &[
    "config",
    "root",
    "user",
    "state_dir",
    "deadline",
    "node_name",
    "kubeconfig",
];

/// The node's flags with which a workstation's command fails, lest it act on another cluster.
const REFUSED: &[&str] = &["root", "config", "token_file", "ca_file", "ca_cert_hash"];

fn takes(command: &str, flag: &str) -> bool {
    match command {
        "install" | "allow-job" | "diff" | "retry" | "wait" | "uninstall" => {
            OF_A_WORKSTATION.contains(&flag)
        }
        "status" => OF_A_WORKSTATION.contains(&flag) || OF_THE_STATE.contains(&flag),
        "files" | "reset" => OF_THE_STATE.contains(&flag),
        "capture" => flag == "root",
        "check" | "completions" | "bake" => false,
        "doctor" => !["confirm_timeout", "require_sync"].contains(&flag),
        _ => true,
    }
}

/// Makes `top`'s own flags global.
pub fn share(top: Command) -> Command {
    let top = top.mut_args(|flag| flag.global(true));
    let flags = Vec::from_iter(top.get_arguments().cloned());
    top.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let others = flags
            .iter()
            .filter(|it| !takes(&name, it.get_id().as_str()));
        command.args(others.map(|flag| flag.clone().hide(true)))
    })
}

pub fn warn_of_idle(top: &Command, matches: &ArgMatches) {
    let Some((name, own)) = matches.subcommand() else {
        return;
    };
    let is_given = |flag: &str| own.value_source(flag) == Some(ValueSource::CommandLine);
    let of_cluster = name == "status" && is_given("cluster");
    let is_remote = of_cluster || (takes(name, "proxy") && !takes(name, "config"));
    let is_idle = |flag: &str| match name {
        "bake" => false,
        _ if is_remote => !OF_A_WORKSTATION.contains(&flag) && !REFUSED.contains(&flag),
        "status" => !OF_THE_STATE.contains(&flag),
        _ => !takes(name, flag),
    };
    let globals = top.get_arguments().filter(|flag| flag.is_global_set());
    let globals = globals.map(|flag| flag.get_id().as_str());
    let mut idle = Vec::from_iter(globals.filter(|flag| is_given(flag) && is_idle(flag)));
    let (mode, others): (&str, &[&str]) = match name {
        "status" if of_cluster => (" --cluster", &[]),
        "status" => (" without --cluster", &["context"]),
        "bake" if is_given("remove") => (" --remove", &["minikube"]),
        "uninstall" if is_given("dry_run") => (" --dry-run", &["timeout", "force"]),
        _ => ("", &[]),
    };
    idle.extend(others.iter().filter(|flag| is_given(flag)));
    for flag in idle {
        log::warn!("--{} has no effect on {name}{mode}", flag.replace('_', "-"));
    }
}
