//! Arguments and output.

mod admin;
mod bake;
mod check;
mod diff;
#[cfg(target_os = "linux")]
mod doctor;
mod flags;
mod global;
#[cfg(target_os = "linux")]
mod node;
mod output;
mod overview;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use global::{Global, Usage};
use output::Format;
use std::{path::PathBuf, process::ExitCode};

/// Applies a Kubernetes node's files and systemd units at boot, before kubelet
#[derive(Parser)]
#[command(name = "bootunit", version)]
struct Arguments {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Node(node::Command),
    #[command(flatten)]
    Admin(admin::Command),
    /// Show this node's Units, or the whole cluster's
    Status {
        /// Sum up each Unit, and list the nodes that need attention; from a workstation
        #[arg(long)]
        cluster: bool,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        scope: overview::Scope,
    },
    /// Show what Unit files would do to the nodes, in place of the cluster's Units
    ///
    /// It only reads. The exit status is 0 if nothing differs, 1 if something does, and 2 for an error.
    #[command(after_help = "Example:\n  kubectl kustomize units | bootunit diff -f -")]
    Diff(diff::Arguments),
    /// Validate Unit files, offline
    Check {
        /// Files, directories with all below them, or - for standard input
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Fail on a warning too
        #[arg(long)]
        strict: bool,
    },
    /// Add bootunit to an ISO, an initrd or a directory tree
    Bake(bake::Bake),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// Runs the command in this process's arguments, and returns its exit status.
pub fn run() -> ExitCode {
    crate::sys::avoid_nss_modules();
    output::init_logger();
    let arguments = parse_arguments().unwrap_or_else(|error| output::exit_with(&error));
    match dispatch(arguments.global, arguments.command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn command() -> clap::Command {
    flags::share(Arguments::command())
}

fn parse_arguments() -> Result<Arguments, clap::Error> {
    let mut command = command();
    let matches = command.try_get_matches_from_mut(std::env::args_os())?;
    flags::warn_of_idle(&command, &matches);
    Arguments::from_arg_matches(&matches)
}

/// `Ok(false)` is a failure that has been reported already.
fn dispatch(global: Global, chosen: Command) -> Result<bool> {
    match chosen {
        #[cfg(target_os = "linux")]
        Command::Node(command) => node::run(command, &global),
        Command::Admin(command) => admin::run(command, global),
        Command::Status {
            cluster: true,
            scope,
            format,
        } => overview::run(&global, scope, format),
        #[cfg(target_os = "linux")]
        Command::Status { format, .. } => node::status(&global, format),
        #[cfg(not(target_os = "linux"))]
        Command::Status { .. } => Err(Usage::of("this is no node; use `status --cluster`").into()),
        Command::Diff(arguments) => diff::run(arguments, &global),
        Command::Check { paths, strict } => check::run(&paths, strict),
        Command::Bake(bake) => bake::run(bake, &global),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "bootunit", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| true)
        }
    }
}
