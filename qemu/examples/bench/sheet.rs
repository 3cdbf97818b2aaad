//! The figures of a run, each beside its goal, and the statistics that make them.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

/// Ten times the work may cost this many times as much, and still count as linear.
pub const LINEAR: f64 = 12.0;

#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
}

impl Goal {
    fn is_met(self, figure: f64) -> bool {
        match self {
            Self::AtMost(limit) => figure <= limit,
            Self::Under(limit) => figure < limit,
            Self::AtLeast(limit) => figure >= limit,
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(f, "at most {limit}"),
            Self::Under(limit) => write!(f, "under {limit}"),
            Self::AtLeast(limit) => write!(f, "at least {limit}"),
        }
    }
}

pub struct Sheet {
    quick: bool,
    met: usize,
    missed: Vec<String>,
}

impl Sheet {
    pub fn new(quick: bool) -> Self {
        Self {
            quick,
            met: 0,
            missed: Vec::new(),
        }
    }

    /// `full`, or `quick` in a run with `--quick`.
    pub fn pick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// Runs a part. One that fails costs the run its success, but not the other parts' figures.
    pub fn run(&mut self, name: &str, part: fn(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| part(self))).is_err() {
            self.missed.push(format!("`{name}` did not run to its end"));
        }
    }

    /// Prints something that has no goal.
    pub fn note(&self, line: &str) {
        println!("        {line}");
    }

    pub fn judge(&mut self, what: &str, figure: f64, unit: &str, goal: Goal) {
        let line = format!("{what}: {} {unit} (goal: {goal})", digits(figure));
        if goal.is_met(figure) {
            println!("ok      {line}");
            self.met += 1;
        } else {
            println!("MISSED  {line}");
            self.missed.push(line);
        }
    }

    pub fn verdict(&self) -> ExitCode {
        let caveat = self.pick("", ", in a quick run");
        println!("{} met, {} missed{caveat}", self.met, self.missed.len());
        self.missed.iter().for_each(|line| self.note(line));
        ExitCode::from(u8::from(!self.missed.is_empty()))
    }
}

/// At least three significant digits.
pub fn digits(figure: f64) -> String {
    let below = [100.0, 10.0, 1.0, 0.1].iter();
    let decimals = below.filter(|bound| figure.abs() < **bound).count();
    format!("{figure:.*}", if figure == 0.0 { 0 } else { decimals })
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() - 1) as f64 * share;
    let [below, above] = [place.floor(), place.ceil()].map(|at| sorted[at as usize]);
    below + (above - below) * place.fract()
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// The median of the ratios of samples that were taken side by side.
pub fn paired(ours: &[f64], theirs: &[f64]) -> f64 {
    assert_eq!(ours.len(), theirs.len(), "the samples are not in pairs");
    let ratios = ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs);
    median(&ratios.collect::<Vec<_>>())
}

/// The median and the range of times in seconds.
pub fn times(samples: &[f64]) -> String {
    let [least, middle, most] = [0.0, 0.5, 1.0].map(|at| digits(1e3 * quantile(samples, at)));
    format!("{middle} ms ({least} to {most})")
}
