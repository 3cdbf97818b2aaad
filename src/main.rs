//! The `bootunit` program.

fn main() -> std::process::ExitCode {
    bootunit::run()
}
