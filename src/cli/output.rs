//! Results, on standard output.

use anyhow::{Context, Result};
use std::io::{ErrorKind, Write};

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
    pub fn print<T: serde::Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        match self.output {
            Kind::Text => print(&text(value)),
            Kind::Json => print(&(serde_json::to_string(value)? + "\n")),
        }
    }
}

/// Unlike `print!`, doesn't panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Aligns `rows`, the first of which is the heading.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let mut widths = [0; N];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2)));
        padded.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
