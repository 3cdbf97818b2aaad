//! The commands that act on the cluster, from a workstation.

use super::{Global, Usage, output};
use crate::admin::{self, Awaited, NodeConfig};
use crate::config::parse_duration;
use crate::kube::Client;
use crate::store::local::Local;
use crate::unit::{JobRef, check_object_name};
use anyhow::{Result, bail, ensure};
use std::collections::BTreeSet;
use std::{path::PathBuf, time::Duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set the cluster up, make a token, and write the nodes' config
    ///
    /// Here, --server is the address that nodes should use. The cluster is reached as kubectl reaches it.
    Install {
        /// Where to write config.yaml, ca.crt and token
        #[arg(long, value_name = "DIR", default_value = "bootunit-node")]
        out: PathBuf,
        /// How long the token lasts; 0 is for ever, which nodes with no disk need [default: 24h]
        #[arg(long, value_name = "TIME", value_parser = span)]
        token_ttl: Option<Duration>,
        /// Make no token and write no file: for nodes that have kubelet's kubeconfig, as minikube's do
        #[arg(long, conflicts_with_all = ["out", "token_ttl"])]
        no_token: bool,
        /// Only make the token and write the files: for manifests that come from Helm or GitOps
        #[arg(long, conflicts_with = "no_token")]
        token_only: bool,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Let nodes run copies of a Job
    AllowJob {
        /// The Job, which has to exist
        #[arg(value_name = "NAMESPACE/NAME", value_parser = job)]
        job: JobRef,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Make the nodes that rejected a Unit's current revision try it again
    ///
    /// A rejected revision stays rejected until the Unit is edited. Use this when the cause lay
    /// outside the Unit, and has been mended. Nodes where the revision is good do nothing.
    #[command(
        after_help = "Example:\n  bootunit retry containerd-mirror && bootunit wait containerd-mirror"
    )]
    Retry {
        /// The Unit
        #[arg(value_name = "NAME", value_parser = unit)]
        name: String,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Wait until each Unit's current revision is good on every node that it selects
    #[command(
        after_help = "Example:\n  kubectl apply -f canary.yaml && bootunit wait --staged -f canary.yaml"
    )]
    Wait {
        #[command(flatten)]
        units: Units,
        /// Wait only for the nodes inside `rollout.only`
        #[arg(long)]
        staged: bool,
        /// How long to wait; 0 looks once
        #[arg(long, value_name = "TIME", default_value = "15m", value_parser = span)]
        timeout: Duration,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Delete every Unit, wait for the nodes to restore their files, and remove the rest
    Uninstall {
        /// How long to wait for the nodes
        #[arg(long, value_name = "TIME", default_value = "5m", value_parser = span)]
        timeout: Duration,
        /// Go on after the timeout; nodes that are behind keep their files
        #[arg(long)]
        force: bool,
        /// Say what would be deleted and restarted, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        cluster: Cluster,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Units {
    /// The Units
    #[arg(value_name = "NAME", value_parser = unit)]
    names: Vec<String>,
    /// The Units that are named in a file or directory; - is standard input
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,
    /// The Units with these labels, as in app=web,tier!=test
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with_all = ["names", "filename"])]
    selector: Option<String>,
    /// Every Unit
    #[arg(long, conflicts_with_all = ["names", "filename", "selector"])]
    all: bool,
}

#[derive(clap::Args)]
pub struct Cluster {
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Cluster {
    pub fn connect(self, global: &Global) -> Result<Client, Usage> {
        let flags = &global.settings;
        // Ignoring one of these would act on a cluster that the user did not mean.
        let for_nodes = [
            ("--root", global.root.is_some()),
            ("--config", global.config.is_some()),
            ("--token-file", flags.token_file.is_some()),
            ("--ca-file", flags.ca_file.is_some()),
            ("--ca-cert-hash", !flags.ca_cert_hash.is_empty()),
        ];
        if let Some((flag, _)) = for_nodes.iter().find(|(_, given)| *given) {
            let mistake =
                format!("{flag} is for a node; this command takes --kubeconfig and --context");
            return Err(Usage::of(mistake));
        }
        let client = Client::for_workstation(flags, self.context.as_deref());
        client.map_err(|error| Usage(error.into()))
    }
}

pub fn run(command: Command, mut global: Global) -> Result<bool> {
    let summary = match command {
        Command::Install { no_token: true, .. } if global.settings.server.is_some() => {
            let mistake = "--server goes into the nodes' config, and --no-token writes none";
            bail!(Usage::of(mistake));
        }
        Command::Install {
            out,
            token_ttl,
            no_token,
            token_only,
            cluster,
        } => {
            // This address is for the nodes, and not the way to the cluster from here.
            let server = global.settings.server.take();
            let config = (!no_token).then(|| NodeConfig::open(&out, server.as_deref()));
            let config = config.transpose().map_err(Usage)?;
            let client = cluster.connect(&global)?;
            match config {
                Some(config) if token_only => admin::install_token(&client, config, token_ttl),
                config => admin::install(&client, config, token_ttl),
            }
        }
        Command::AllowJob { job, cluster } => admin::allow_job(&cluster.connect(&global)?, &job),
        Command::Retry { name, cluster } => admin::retry(&cluster.connect(&global)?, &name),
        Command::Wait {
            units,
            staged,
            timeout,
            cluster,
        } => {
            let awaited = units.awaited()?;
            admin::wait(&cluster.connect(&global)?, &awaited, staged, timeout)
        }
        Command::Uninstall {
            timeout,
            force,
            dry_run,
            cluster,
        } => {
            let client = cluster.connect(&global)?;
            output::print(&admin::consequences(&client)?)?;
            if dry_run {
                Ok("nothing was changed\n".to_owned())
            } else {
                admin::uninstall(&client, timeout, force)
            }
        }
    }?;
    output::print(&summary)?;
    Ok(true)
}

impl Units {
    fn awaited(self) -> Result<Awaited> {
        if self.all || self.selector.is_some() {
            return Ok(Awaited::Matching(self.selector.unwrap_or_default()));
        }
        let mut names = BTreeSet::from_iter(self.names);
        names.extend(read_units(&self.filename, false)?.units.into_keys());
        Ok(Awaited::Named(names))
    }
}

/// The Units in the arguments of `-f`, by name.
/// With `wants_values`, a path may hold only Secrets and ConfigMaps.
pub fn read_units(paths: &[PathBuf], wants_values: bool) -> Result<Local> {
    let mut all = Local::default();
    for path in paths {
        let mut local = Local::default();
        local.read_argument(path);
        if let Some((_, error)) = local.broken.first() {
            bail!(Usage::of(error));
        }
        let has_values = wants_values && !local.values.is_empty();
        let none = format!("{}: holds no Unit", path.display());
        ensure!(!local.units.is_empty() || has_values, Usage::of(none));
        all.units.extend(local.units);
        all.values.extend(local.values);
        all.overrides.extend(local.overrides);
    }
    Ok(all)
}

fn span(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    if humantime::parse_duration(text) == Ok(Duration::ZERO) {
        return Ok(Duration::ZERO);
    }
    let span = parse_duration(text)?;
    ensure!(span <= LONGEST, "that is over 100 years");
    Ok(span)
}

fn job(text: &str) -> Result<JobRef> {
    let (namespace, name) = text.split_once('/').unwrap_or_default();
    if check_object_name(namespace).is_err() || check_object_name(name).is_err() {
        bail!("expected NAMESPACE/NAME, such as default/binfmt-register");
    }
    let namespace = namespace.into();
    let name = name.into();
    Ok(JobRef { namespace, name })
}

/// Also takes a name as `kubectl apply -o name` prints it.
pub fn unit(text: &str) -> Result<String> {
    let mut kinds = ["unit/", "units/", "unit.core.systemd.warmmetal.tech/"].into_iter();
    let bare = kinds.find_map(|kind| text.strip_prefix(kind));
    let name = bare.unwrap_or(text);
    check_object_name(name)?;
    Ok(name.to_owned())
}
