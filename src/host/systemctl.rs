//! Talks to systemd through `systemctl`, which needs no D-Bus daemon. Each call takes many units.

use super::command::{self, Output};
use crate::{
    config::Layout,
    deadline::Deadline,
    plan::{
        queue::Queue,
        seen::{Details, Seen},
    },
    unit::{GATE_DROP_IN, Scope, UnitName},
};
use anyhow::{Context, Result};
use serde::Deserialize;
use std::{collections::BTreeMap, path::PathBuf, process::Command};

/// Started by whoever provisions the node, never by bootunit.
const RUNTIMES: [&str; 5] = ["containerd", "docker", "crio", "cri-docker", "cri-dockerd"];

/// Past this many names, listing every unit is cheaper than matching each against them all.
const MAX_PATTERNS: usize = 200;

const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,Job,Result,ReloadResult,ExecMainStatus,\
    NRestarts,InactiveExitTimestampMonotonic,ActiveEnterTimestampMonotonic,ConditionResult,\
    ConditionTimestampMonotonic,AssertResult,AssertTimestampMonotonic,UnitFileState,Requires,Requisite,BindsTo";

#[derive(Clone, Copy)]
pub struct Systemd<'a> {
    pub layout: &'a Layout,
    pub deadline: Deadline,
}

#[derive(Deserialize)]
struct Listed {
    unit: String,
    load: String,
    active: String,
    sub: String,
    job: Option<String>,
}

impl<'a> Systemd<'a> {
    /// `None` under `--root`, which has no systemd.
    pub fn of(layout: &'a Layout, deadline: Deadline) -> Option<Self> {
        layout.root.is_none().then_some(Self { layout, deadline })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args((self.layout.scope == Scope::User).then_some("--user"));
        command
            .arg("--no-pager")
            .env("SYSTEMD_COLORS", "0")
            .env("SYSTEMD_LOG_TARGET", "console");
        // Or else systemctl would find the service's own notification socket.
        command
            .env_remove("NOTIFY_SOCKET")
            .env_remove("SYSTEMD_LOG_LEVEL");
        command
    }

    pub fn call<S: AsRef<str>>(&self, verb: &str, options: &[&str], names: &[S]) -> Result<Output> {
        let mut command = self.command("systemctl");
        command
            .args(["--no-ask-password", "--full", "--no-legend", verb])
            .args(options)
            .arg("--");
        command.args(names.iter().map(S::as_ref));
        command::run(&mut command, &format!("systemctl {verb}"), self.deadline)
    }

    fn checked<S: AsRef<str>>(&self, verb: &str, options: &[&str], names: &[S]) -> Result<String> {
        self.call(verb, options, names)?
            .checked(&format!("systemctl {verb}"))
    }

    pub fn reload(&self) -> Result<()> {
        self.checked::<&str>("daemon-reload", &[], &[]).map(drop)
    }

    /// Calls a verb that fails for a unit which is gone already, and for which that is as good.
    pub fn tell<S: AsRef<str>>(&self, verb: &str, names: &[S]) -> Result<()> {
        self.request(verb, names).map(drop)
    }

    /// Calls a verb without waiting for its jobs, and returns what systemctl complained of.
    pub fn request<S: AsRef<str>>(&self, verb: &str, names: &[S]) -> Result<String> {
        if names.is_empty() {
            return Ok(String::new());
        }
        let output = self.call(verb, &["--no-block"], names)?;
        if output.success {
            return Ok(String::new());
        }
        // From systemd 262 the names are one transaction, which one bad unit refuses whole. Only a
        // complaint that names its unit shows that the others were taken.
        let mut singled_out = names.iter().map(|name| format!(" {}: ", name.as_ref()));
        if names.len() == 1 || singled_out.any(|name| output.stderr.contains(&name)) {
            return Ok(output.stderr + "\n");
        }
        let (first, second) = names.split_at(names.len() / 2);
        Ok(self.request(verb, first)? + &self.request(verb, second)?)
    }

    /// The units in memory that match `patterns`. An alias is listed by its true name.
    pub fn list(&self, patterns: &[String]) -> Result<BTreeMap<String, Seen>> {
        if patterns.is_empty() {
            return Ok(BTreeMap::new());
        }
        let patterns = if patterns.len() > MAX_PATTERNS {
            &[]
        } else {
            patterns
        };
        let listing = self.checked("list-units", &["--all", "--output=json"], patterns)?;
        let listed: Vec<Listed> = serde_json::from_str(&listing)
            .context("systemctl list-units gave no JSON; systemd 247 is needed")?;
        let seen = listed.into_iter().map(
            |Listed {
                 unit,
                 load,
                 active,
                 sub,
                 job,
             }| {
                let has_job = job.is_some_and(|job| !job.is_empty());
                let seen = Seen {
                    load,
                    active,
                    sub,
                    has_job,
                    invocation: self.invocation(&unit),
                    details: None,
                };
                (unit, seen)
            },
        );
        Ok(seen.collect())
    }

    /// All about each unit, which is loaded if it has to be. None may be a template.
    pub fn show(&self, names: &[String]) -> Result<BTreeMap<String, Seen>> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let text = self.checked("show", &[PROPERTIES], names)?;
        let shown = names.iter().zip(text.split("\n\n")).map(|(name, block)| {
            // The run of an alias is kept under the unit's true name.
            let id = block.lines().find_map(|line| line.strip_prefix("Id="));
            let seen = Seen {
                invocation: self.invocation(id.unwrap_or(name)),
                ..parse_properties(block)
            };
            (name.clone(), seen)
        });
        Ok(shown.collect())
    }

    /// With `order`, also who waits for whom, at one more round trip for each job.
    pub fn queue(&self, order: bool) -> Result<Queue> {
        let options: &[&str] = if order { &["--before"] } else { &[] };
        let mut tries = 0;
        loop {
            // It fails when a job ends between two of those round trips.
            match self.checked::<&str>("list-jobs", options, &[]) {
                Err(_) if tries < 2 => tries += 1,
                listing => return Ok(Queue::parse(&listing?)),
            }
        }
    }

    pub fn journal(&self, name: &UnitName, lines: u32) -> Result<String> {
        let mut command = self.command("journalctl");
        command.args([
            "--boot",
            "--quiet",
            "--output=cat",
            &format!("--lines={lines}"),
            &format!("--unit={name}"),
        ]);
        command::run(&mut command, "journalctl", self.deadline)?.checked("journalctl")
    }

    /// The id of a unit's current run. systemd keeps it in a link for journald, so health can
    /// be followed without a process.
    pub fn invocation(&self, name: &str) -> Option<String> {
        std::fs::read_link(self.invocation_link(name))
            .ok()?
            .into_os_string()
            .into_string()
            .ok()
    }

    pub fn invocation_link(&self, name: &str) -> PathBuf {
        self.layout
            .systemd_run_dir()
            .with_file_name(format!("units/invocation:{name}"))
    }

    /// Whether `name` is kubelet, or was told to wait for bootunit as kubelet does.
    pub fn is_gated(&self, name: &str) -> bool {
        let drop_in = format!("{name}.d/{GATE_DROP_IN}");
        self.layout.scope == Scope::System
            && (name == "kubelet.service"
                || self
                    .layout
                    .systemd_dirs()
                    .iter()
                    .any(|dir| dir.join(&drop_in).exists()))
    }

    /// Whether bootunit leaves it to others to start `name`.
    pub fn is_protected(&self, name: &UnitName) -> bool {
        let stem = name.as_str().strip_suffix(".service");
        self.layout.scope == Scope::System
            && stem.is_some_and(|stem| RUNTIMES.contains(&stem) || self.is_gated(name.as_str()))
    }
}

fn parse_properties(block: &str) -> Seen {
    let properties: BTreeMap<_, _> = block
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    let text = |key: &str| properties.get(key).copied().unwrap_or_default();
    let number = |key: &str| text(key).parse().unwrap_or_default();
    let failed_at = |check: &str| match text(&format!("{check}Result")) {
        "no" => number(&format!("{check}TimestampMonotonic")),
        _ => 0,
    };
    let needs = ["Requires", "Requisite", "BindsTo"]
        .into_iter()
        .flat_map(|key| text(key).split_whitespace());
    let details = Details {
        result: text("Result").to_owned(),
        reload_result: text("ReloadResult").to_owned(),
        exit_status: text("ExecMainStatus").to_owned(),
        restarts: text("NRestarts").parse().unwrap_or_default(),
        left_inactive_at: number("InactiveExitTimestampMonotonic"),
        became_active_at: number("ActiveEnterTimestampMonotonic"),
        condition_failed_at: failed_at("Condition"),
        assertion_failed_at: failed_at("Assert"),
        enabled: text("UnitFileState").starts_with("enabled"),
        needs: needs.map(str::to_owned).collect(),
    };
    Seen {
        load: text("LoadState").to_owned(),
        active: text("ActiveState").to_owned(),
        sub: text("SubState").to_owned(),
        has_job: !matches!(text("Job"), "" | "0"),
        invocation: None,
        details: Some(details),
    }
}
