//! What `doctor` has found.

use serde::Serialize;

pub const SET_THE_CLOCK: &str = "set the clock (`date -s`, or the VM's RTC) and run a time service; \
    until then TLS fails and the cache is replayed";

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub checks: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub result: Verdict,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// It works for now.
    Warning,
    Failed,
    /// It can't be told from here, or not until something else is mended.
    Skipped,
}

impl Diagnosis {
    pub fn failed(&self) -> bool {
        self.checks.iter().any(|it| it.result == Verdict::Failed)
    }

    fn add(&mut self, check: &'static str, result: Verdict, message: String, fix: String) {
        self.checks.push(Finding {
            check,
            result,
            message,
            fix,
        });
    }

    pub fn ok(&mut self, check: &'static str, message: impl ToString) {
        self.add(check, Verdict::Ok, message.to_string(), String::new());
    }

    pub fn warn(&mut self, check: &'static str, message: impl ToString, fix: impl ToString) {
        let message = message.to_string();
        let fix = fix.to_string();
        self.add(check, Verdict::Warning, message, fix);
    }

    pub fn fail(&mut self, check: &'static str, message: impl ToString, fix: impl ToString) {
        self.add(check, Verdict::Failed, message.to_string(), fix.to_string());
    }

    pub fn skip(&mut self, check: &'static str, why: impl ToString) {
        self.add(check, Verdict::Skipped, why.to_string(), String::new());
    }

    pub fn has(&self, check: &str) -> bool {
        self.checks.iter().any(|finding| finding.check == check)
    }
}
