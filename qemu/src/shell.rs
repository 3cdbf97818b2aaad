//! What a container and a virtual machine have in common: a root shell.

use std::time::Duration;

use crate::Output;

/// What a failed test shows of its machine.
pub(crate) const POST_MORTEM: &str = "systemctl --failed; systemctl list-jobs; bootunit status
    journalctl -b -o short-monotonic -n 30; journalctl -b -o short-monotonic -n 80 -u 'bootunit*'";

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

    /// Panics unless systemd's own clock says that `first` had started, or as a oneshot had
    /// finished, before `second` began to start. Returns the two times, counted from power-on.
    #[track_caller]
    fn assert_before(&self, first: &str, second: &str) -> (Duration, Duration) {
        let time = |unit, event| {
            let micros = self.property(unit, &format!("{event}TimestampMonotonic"));
            Duration::from_micros(micros.parse().expect("systemd gives a number"))
        };
        let done = match self.property(first, "Type").as_str() {
            "oneshot" => time(first, "ExecMainExit"),
            _ => time(first, "ActiveEnter"),
        };
        let began = time(second, "InactiveExit");
        assert!(
            !done.is_zero() && done <= began && self.property(first, "Result") == "success",
            "{first} (at {done:?}) did not succeed before {second} (at {began:?}):\n{}",
            self.run("journalctl -b -n 60 -o short-monotonic").stdout
        );
        (done, began)
    }

    /// The kind of filesystem that `path` is on, as the kernel reports it.
    #[track_caller]
    fn filesystem(&self, path: &str) -> String {
        self.sh(&format!("stat -fc %T {}", quote(path)))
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
