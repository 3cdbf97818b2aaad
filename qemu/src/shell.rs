//! What a container and a virtual machine have in common: a root shell.

use crate::Output;

/// A machine that runs shell commands as root.
pub trait Shell {
    /// Runs `script` in bash, with `input` as its standard input.
    fn run_with(&self, script: &str, input: &[u8]) -> Output;

    /// Runs `script`, which may fail.
    #[track_caller]
    fn run(&self, script: &str) -> Output {
        self.run_with(script, b"")
    }

    /// Runs `script` under `set -e`, and returns its output without the last newline.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.run(&format!("set -e; {script}")).ok()
    }

    /// Whether `script` succeeds.
    #[track_caller]
    fn succeeds(&self, script: &str) -> bool {
        self.run(script).success()
    }

    /// Writes a file in place, making its directories first.
    #[track_caller]
    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let script = format!("p={}; mkdir -p \"${{p%/*}}/\" && cat >\"$p\"", quote(path));
        self.run_with(&script, content.as_ref()).ok();
    }

    /// A file's text, last newline included.
    #[track_caller]
    fn read(&self, path: &str) -> String {
        let output = self.run(&format!("cat {}", quote(path)));
        assert!(output.success(), "{output}");
        output.stdout
    }

    /// Whether anything is at `path`, a dangling link included.
    #[track_caller]
    fn exists(&self, path: &str) -> bool {
        self.succeeds(&format!("[ -e {0} ] || [ -L {0} ]", quote(path)))
    }

    /// One property of a systemd unit, as systemd reports it.
    #[track_caller]
    fn property(&self, unit: &str, name: &str) -> String {
        self.sh(&format!("systemctl show --value -p {name} {}", quote(unit)))
    }

    /// What a unit logged in this boot, with systemd's own lines about it.
    #[track_caller]
    fn journal(&self, unit: &str) -> String {
        let unit = quote(unit);
        self.sh(&format!(
            "journalctl --sync; journalctl -qb -o cat -u {unit}"
        ))
    }
}

/// `word`, quoted for a shell.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
