//! Runs a shell, or a command, on a workstation where `minikube start` makes a whole cluster.

use std::process::ExitCode;

use lab::{Cluster, host};

fn main() -> ExitCode {
    host::plain_failures("qemu/cluster");
    let cluster = Cluster::new();
    let mut args = std::env::args().skip(1);
    let mut command = cluster.command(&args.next().unwrap_or("bash".into()));
    command
        .args(args)
        .envs(std::env::var("TERM").map(|term| ("TERM", term)));
    match command.status() {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => panic!("cannot run the command: {error}"),
    }
}
