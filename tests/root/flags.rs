//! A flag works or is warned of, and a command's help has only its own.

use lab::Run;
use std::process::Command;

fn bootunit(line: &str) -> lab::Output {
    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new(lab::binary());
    command.env("KUBECONFIG", "missing").current_dir(dir.path());
    command.args(line.split(' ')).run()
}

#[test]
fn a_flag_that_does_nothing_is_warned_of() {
    for (line, warned) in [
        (
            "check missing --server=a",
            &["--server has no effect on check"][..],
        ),
        (
            "--user completions bash",
            &["--user has no effect on completions"],
        ),
        (
            "capture a /missing --root=. --deadline=1s",
            &["--deadline has no effect on capture"],
        ),
        (
            "status --root=. --context=a",
            &[
                "--context has no effect on status without --cluster",
                "no pass has run in this boot",
            ],
        ),
        (
            "status --cluster --node-name=a --proxy=b",
            &["--node-name has no effect on status --cluster"],
        ),
        (
            "wait a --deadline=1s --kubeconfig=missing",
            &["--deadline has no effect on wait"],
        ),
        (
            "uninstall --dry-run --force",
            &["--force has no effect on uninstall --dry-run"],
        ),
        (
            "apply --root=. --node-name=a --deadline=9s --state-dir=state",
            &[],
        ),
    ] {
        let output = bootunit(line);
        let warnings = output
            .stderr
            .lines()
            .filter_map(|it| it.strip_prefix("warning: "));
        assert_eq!(Vec::from_iter(warnings), warned, "{output}");
    }
}

#[test]
fn help_lists_only_the_settings_that_apply() {
    for (command, settings) in [
        ("check", ""),
        ("bake", ""),
        ("capture", "root"),
        ("wait", "server kubeconfig proxy"),
        ("install", "server kubeconfig proxy"),
        (
            "reset",
            "config root user kubeconfig node-name deadline state-dir",
        ),
    ] {
        let help = bootunit(&format!("{command} -h")).ok();
        let lines = help.lines().skip_while(|line| *line != "Settings:");
        let flags = lines.filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
        assert_eq!(Vec::from_iter(flags).join(" "), settings, "{help}");
    }
}
