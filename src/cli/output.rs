//! Results on standard output, and logs on standard error.
//!
//! Much of both comes from Units, files and other nodes, so control characters are escaped here.

use crate::unit::escape;
use anyhow::{Context, Result};
use serde::Serialize;
use std::io::{ErrorKind, Write};

/// The control characters that lay text out, and do nothing else.
const LAYOUT: &[char] = &['\n', '\t'];

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// The output's format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Kind,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Text,
    Json,
}

impl Format {
    /// Prints `value` as JSON, or else what `text` makes of it.
    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        match self.output {
            Kind::Text => print(&text(value)),
            Kind::Json => print(&(escape::json(&serde_json::to_string(value)?) + "\n")),
        }
    }
}

/// Unlike `print!`, doesn't panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    let text = escape::text(text, LAYOUT);
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Sets another program's lines off, so that none can pass for one of ours.
pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// Aligns `rows`. Each is one line, whatever its cells hold.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let as_text = |row: &[String; N]| row.each_ref().map(|cell| escape::text(cell, &[]));
    let rows: Vec<_> = rows.iter().map(as_text).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            // `format!` panics on a width past 65,535.
            line += &format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2));
        }
        line.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn init_logger() {
    let level = env_logger::Env::new().filter_or("BOOTUNIT_LOG", "bootunit=info");
    env_logger::Builder::from_env(level)
        .format(|out, record| {
            let label = match record.level() {
                // The HTTP client's trace has tokens and Secrets in it.
                _ if !record.target().starts_with("bootunit") => return Ok(()),
                log::Level::Error => "error: ",
                log::Level::Warn => "warning: ",
                _ => "",
            };
            let message = escape::text(&record.args().to_string(), LAYOUT);
            // Further lines are indented, so that none can pass for a message of its own.
            writeln!(out, "{label}{}", message.replace('\n', "\n  "))
        })
        .init();
}

/// Ends the process with clap's help, or with its complaint, which quotes the wrong argument.
pub fn exit_with(error: &clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    let complaint = escape::text(&error.to_string(), LAYOUT);
    let _ = std::io::stderr().write_all(complaint.as_bytes());
    std::process::exit(error.exit_code())
}
