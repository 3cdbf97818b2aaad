//! `bootunit doctor`, as text or JSON.

use super::{Format, Global, Usage, output};
use crate::doctor::{Diagnosis, Verdict, diagnose};
use anyhow::Result;

pub fn run(global: &Global, format: Format) -> Result<bool> {
    let advice = "the config has a mistake; `bootunit install` writes a sound one";
    let settings = global.node_settings();
    let settings = settings.map_err(|Usage(error)| Usage(error.context(advice)))?;
    let diagnosis = diagnose(&settings);
    format.print(&diagnosis, text)?;
    Ok(!diagnosis.failed())
}

fn text(diagnosis: &Diagnosis) -> String {
    let mut rows = Vec::new();
    for finding in &diagnosis.checks {
        let verdict = match finding.result {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
            Verdict::Skipped => "skipped",
        };
        rows.push([verdict, finding.check, &finding.message].map(str::to_owned));
        if !finding.fix.is_empty() {
            rows.push(["", "", &format!("fix: {}", finding.fix)].map(str::to_owned));
        }
    }
    output::table(&rows)
}
