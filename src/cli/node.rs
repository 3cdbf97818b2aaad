//! The commands that run on a node.

use super::{Format, Global, Usage, output};
use crate::agent::{apply, capture, control, dry_run, files, minikube, required, status, watch};
use crate::config::Settings;
use crate::host::files::frozen;
use crate::plan::revisions::desired::Trigger;
use crate::store::local::Local;
use crate::unit::{Origin, Report, check_object_name, counted, parse_file, titled};
use anyhow::{Result, bail};
use nix::sys::stat::{Mode, umask};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run one pass: pull the Units, lay their files, and start their systemd units
    Apply(Apply),
    /// Follow the cluster, the local Units, and the health of their services
    Watch,
    /// Take a Unit off this node until `enable`
    Disable {
        #[arg(value_parser = unit_name)]
        name: String,
    },
    /// Leave a Unit on this node as it is, so that a fix by hand stays
    ///
    /// It gets no edit, repair or restart until `enable` or a reboot. Hold it before you change its files.
    #[command(
        after_help = "Example:\n  bootunit hold sshd && vi /etc/ssh/sshd_config.d/10-bootunit.conf"
    )]
    Hold {
        #[arg(value_parser = unit_name)]
        name: String,
    },
    /// List the paths that bootunit has laid, and their Units
    #[command(after_help = "Example:\n  bootunit files /etc/containerd")]
    Files {
        /// List only what is at or below this, and exit with 1 if there is nothing
        path: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Let a disabled, held, rejected or quarantined Unit back on to this node
    Enable {
        #[arg(value_parser = unit_name)]
        name: String,
    },
    /// Print a Unit that lays these files, links and directories as they are now
    Capture {
        #[arg(value_parser = unit_name)]
        name: String,
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Take back everything that bootunit did on this node
    Reset,
    /// Check the config, clock, CA, credential, rights, state directory and ordering, and name each fix
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// For bootunit-required.service: wait until nothing that is required is missing
    #[command(hide = true)]
    WaitRequired,
    /// For a pass: write to a directory's filesystem, which never ends if that is frozen
    #[command(hide = true)]
    Probe { dir: PathBuf },
    /// For bootunit-minikube.service: install this program, and start the others
    #[command(hide = true)]
    TakeOver,
    /// For a live system's initrd: bake the files in a directory into the root
    #[command(hide = true)]
    Unpack { from: PathBuf, into: PathBuf },
}

#[derive(clap::Args)]
pub struct Apply {
    /// Add the Units in a file or directory until the next boot; - is standard input
    #[arg(short, long = "filename", value_name = "PATH")]
    filename: Vec<PathBuf>,
    /// Use the cache, and don't ask the API server
    #[arg(long)]
    offline: bool,
    /// Print the plan, with diffs, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// For bootunit's own systemd units: the boot waits for this pass
    #[arg(long, hide = true)]
    gate: bool,
    #[command(flatten)]
    format: Format,
}

fn unit_name(text: &str) -> Result<String> {
    check_object_name(text).map(|()| text.to_owned())
}

pub fn run(command: Command, global: &Global) -> Result<bool> {
    // Modes are given in full, and a directory made on the way must not depend on the caller.
    umask(Mode::from_bits_truncate(0o022));
    let settings = || global.node_settings();
    let salvaged = || global.salvaged_settings();
    match command {
        Command::Apply(flags) if flags.gate => run_apply(&salvaged()?, &flags),
        Command::Apply(flags) => run_apply(&settings()?, &flags),
        Command::Watch => match salvaged()? {
            settings if is_off(&settings) => Ok(true),
            settings => watch::watch(settings).map(|()| true),
        },
        Command::Disable { name } => conclude(&control::disable(&salvaged()?, &name)?),
        Command::Hold { name } => conclude(&control::hold(&salvaged()?, &name)?),
        Command::Files { path, format } => run_files(&salvaged()?, path.as_deref(), format),
        Command::Enable { name } => conclude(&control::enable(&settings()?, &name)?),
        Command::Capture { name, paths } => run_capture(global, &name, &paths).map(|()| true),
        Command::Reset => conclude(&control::reset(&settings()?)?),
        Command::Doctor { format } => super::doctor::run(global, format),
        Command::WaitRequired => {
            required::wait(&salvaged()?);
            Ok(true)
        }
        Command::TakeOver => {
            // A config with a mistake must not keep out the bake that mends it.
            let deadline = settings().map_or(Duration::from_secs(10), |it| it.deadline);
            minikube::take_over(&global.layout()?, deadline).map(|()| true)
        }
        Command::Unpack { from, into } => crate::bake::unpack(&from, &into).map(|()| true),
        Command::Probe { dir } => {
            frozen::write_to(&dir);
            Ok(true)
        }
    }
}

fn is_off(settings: &Settings) -> bool {
    if settings.off {
        log::warn!("bootunit.off is on the kernel command line, so nothing is done");
    }
    settings.off
}

fn run_capture(global: &Global, name: &str, paths: &[PathBuf]) -> Result<()> {
    let captured = capture::capture(&global.layout()?, name, paths)?;
    for path in &captured.private {
        log::warn!(
            "{} is private, and every node can read a Unit; put it in a Secret, and use secretKeyRef",
            path.display()
        );
    }
    for path in &captured.unit_files {
        log::info!(
            "to have it started, add `unit: {{path: {}}}`",
            path.display()
        );
    }
    for (_, unit) in parse_file(captured.yaml.as_bytes())?.units {
        unit.size_warning()
            .inspect(|warning| log::warn!("{warning}"));
    }
    output::print(&captured.yaml)
}

fn run_files(settings: &Settings, path: Option<&Path>, format: Format) -> Result<bool> {
    let listing = files::list(settings, path)?;
    format.print(&listing, |listing| {
        let mut rows = vec![["PATH", "UNITS", "STRATEGY", "ORIGINAL"].map(str::to_owned)];
        for file in &listing.files {
            let original = if file.original_kept { "kept" } else { "none" };
            let strategy = format!("{:?}", file.strategy);
            rows.push([
                file.path.clone(),
                file.units.join(","),
                strategy,
                original.to_owned(),
            ]);
        }
        if listing.files.is_empty() {
            String::new()
        } else {
            output::table(&rows)
        }
    })?;
    if let Some(path) = path.filter(|_| listing.files.is_empty()) {
        bail!("no Unit has laid anything at or below {}", path.display());
    }
    Ok(true)
}

fn run_apply(settings: &Settings, flags: &Apply) -> Result<bool> {
    let mut given = Local::default();
    for path in &flags.filename {
        if path != Path::new("-") && !path.exists() {
            bail!(Usage::of(format!("-f: {} does not exist", path.display())));
        }
        given.read_argument(path);
    }
    given.notes().for_each(|note| log::info!("{note}"));
    if flags.dry_run {
        let plan = dry_run::preview(settings, flags.offline, &given)?;
        flags.format.print(&plan, plan_text)?;
        return Ok(complain(&plan.report));
    }
    let trigger = match (flags.gate, flags.offline) {
        (true, true) => Trigger::Replay,
        (true, false) => Trigger::Gate,
        (false, _) => Trigger::Command,
    };
    let report = if is_off(settings) {
        Report::default()
    } else {
        apply::apply(settings, trigger, flags.offline, given)?
    };
    flags.format.print(&report, text)?;
    Ok(complain(&report))
}

pub fn status(global: &Global, format: Format) -> Result<bool> {
    let settings = global.salvaged_settings()?;
    let status = status::status(&settings)?;
    format.print(&status.report, |report| {
        let mut text = text(report);
        for line in required::missing(&settings) {
            text += &format!("kubelet waits for {line}\n");
        }
        for (unit, lines) in &status.journals {
            text += &format!("\nThe journal of {unit}:\n{lines}");
        }
        text
    })?;
    Ok(complain(&status.report))
}

fn conclude(report: &Report) -> Result<bool> {
    output::print(&units_text(report))?;
    Ok(complain(report))
}

/// Logs what is wrong, and says whether nothing has failed.
fn complain(report: &Report) -> bool {
    if let Some(error) = &report.source_error {
        let level = report.source_error_level();
        log::log!(level, "the API server was not used: {error}");
    }
    for warning in &report.warnings {
        log::warn!("{warning}");
    }
    for error in &report.errors {
        log::error!("{error}");
    }
    for unit in &report.units {
        if unit.phase.is_failure() && !report.errors.contains(&unit.message) {
            log::error!("{}: {}", titled(&unit.name, unit.generation), unit.message);
        }
    }
    !report.failed()
}

fn text(report: &Report) -> String {
    let source = match (report.source, &report.synced_at) {
        (Origin::Api, _) => "from the API server".to_owned(),
        (Origin::Cache, Some(at)) => format!("from the cache, synced at {at}"),
        (Origin::Cache, None) => "from the cache".to_owned(),
        (Origin::Local, _) => "local only".to_owned(),
    };
    let node = &report.node;
    let count = report.units.len();
    let units = counted(count, "Unit");
    let mut text = format!("node {node}: {units}, {source}\n") + &units_text(report);
    for unit in &report.units {
        if !unit.logs.is_empty() {
            text += &format!(
                "\nThe failed revision of {} said:\n{}",
                unit.name,
                output::indented(&unit.logs)
            );
        }
        if !unit.changes.is_empty() {
            text += &format!("\nThe paused edit of {} would:\n", unit.name);
            text.extend(
                unit.changes
                    .iter()
                    .map(|it| format!("  {} {}\n", it.action, it.target)),
            );
        }
    }
    text
}

fn units_text(report: &Report) -> String {
    if report.units.is_empty() {
        return String::new();
    }
    let mut rows = vec![["UNIT", "PHASE", "MESSAGE"].map(str::to_owned)];
    for unit in &report.units {
        let phase = format!("{:?}", unit.phase);
        rows.push([unit.name.clone(), phase, unit.message.clone()]);
    }
    output::table(&rows)
}

fn plan_text(plan: &dry_run::Preview) -> String {
    let mut changes = String::new();
    for change in &plan.changes {
        changes += &format!("{} {}\n{}", change.action, change.target, change.diff);
    }
    if changes.is_empty() {
        changes += "nothing to change\n";
    }
    format!("{changes}\n{}", text(&plan.report))
}
