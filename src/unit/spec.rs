//! A Unit's `spec`, parsed into types that can't be wrong.

use super::early::{self, Kind};
use super::name::is_module_name;
use super::placeholders::{Values, mentions};
use super::turns::{MaxParallel, is_vital};
use super::vars::Vars;
use super::{Command, Download, Labels, Probe};
use super::{File, HostPath, Selector, Settings, Source, Strategy, UnitName, ValueKind, ValueRef};
use super::{OWN_SERVICES, check_object_name, is_unit_directory, sysctl, warnings, yaml};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::{collections::BTreeMap, path::Path};

#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// With these, its texts are yet to be expanded.
    pub vars: Option<Vars>,
    pub unit: Option<SystemdUnit>,
    /// `unit.definition` and `unit.config` too.
    pub files: Vec<File>,
    pub restart: Vec<UnitName>,
    pub kernel_modules: Vec<String>,
    /// `sysfs` too.
    pub sysctl: Settings,
    pub job: Option<JobRef>,
    pub selector: Selector,
    pub required: bool,
    /// `rollout.maxParallel`.
    pub max_parallel: Option<MaxParallel>,
    /// `rollout.only`.
    pub only: Option<Selector>,
    pub scope: Scope,
    pub validate: Option<Command>,
    /// `startupProbe`.
    pub probe: Option<Probe>,
    /// `minReadySeconds`.
    pub min_ready: Option<u32>,
    pub report_logs: bool,
    pub paused: bool,
    pub label_node: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SystemdUnit {
    pub name: UnitName,
    /// Whether the Unit gives the definition, as opposed to using the host's.
    pub defined: bool,
    pub on_change: OnChange,
    pub mask: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnChange {
    #[default]
    Restart,
    Reload,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Scope {
    #[default]
    System,
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobRef {
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for JobRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a Unit's spec")]
struct Written {
    vars: Option<Vars>,
    unit: Option<WrittenUnit>,
    job: Option<WrittenJob>,
    files: Option<Vec<File>>,
    restart: Option<Vec<UnitName>>,
    kernel_modules: Option<Vec<String>>,
    sysctl: Option<BTreeMap<String, Value>>,
    sysfs: Option<BTreeMap<String, Value>>,
    node_label_selector: Option<Selector>,
    required: Option<bool>,
    rollout: Option<Rollout>,
    scope: Option<Scope>,
    validate: Option<Command>,
    startup_probe: Option<Probe>,
    min_ready_seconds: Option<u32>,
    report_logs: Option<bool>,
    paused: Option<bool>,
    label_node: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a unit with a path")]
struct WrittenUnit {
    path: Option<String>,
    definition: Option<String>,
    config: Option<BTreeMap<HostPath, String>>,
    on_change: Option<OnChange>,
    mask: Option<bool>,
}

/// An `ObjectReference`, as kube-systemd has it; only the kind, namespace and name matter.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "a Job's namespace and name")]
struct WrittenJob {
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    _api_version: Option<String>,
    _uid: Option<String>,
    _resource_version: Option<String>,
    _field_path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "maxParallel or only")]
struct Rollout {
    max_parallel: Option<MaxParallel>,
    only: Option<Selector>,
}

impl Spec {
    /// Parses and validates a spec. An error names the field.
    pub fn parse(json: &str) -> Result<Self> {
        let written: Written = yaml::typed(serde_json::from_str(json)?, "spec")?;
        let scope = written.scope.unwrap_or_default();
        let (unit, mut files) = parse_unit(written.unit.unwrap_or_default(), scope)?;
        let stand_ins = written
            .vars
            .as_ref()
            .map(Vars::stand_ins)
            .unwrap_or_default();
        for (index, file) in written.files.into_iter().flatten().enumerate() {
            check_source(&file, &stand_ins).with_context(|| format!("spec.files[{index}]"))?;
            files.push(file);
        }
        let rollout = written.rollout.unwrap_or_default();
        let spec = Self {
            vars: written.vars,
            unit,
            files,
            restart: written.restart.unwrap_or_default(),
            kernel_modules: written.kernel_modules.unwrap_or_default(),
            sysctl: sysctl::parse(
                written.sysctl.unwrap_or_default(),
                written.sysfs.unwrap_or_default(),
            )?,
            job: parse_job(written.job.unwrap_or_default()).context("spec.job")?,
            selector: written.node_label_selector.unwrap_or_default(),
            required: written.required.unwrap_or_default(),
            max_parallel: rollout.max_parallel,
            only: rollout.only,
            scope,
            validate: written.validate,
            probe: written.startup_probe,
            min_ready: written.min_ready_seconds,
            report_logs: written.report_logs.unwrap_or_default(),
            paused: written.paused.unwrap_or_default(),
            label_node: written.label_node.unwrap_or_default(),
        };
        spec.check()?;
        Ok(spec)
    }

    /// The Secret and ConfigMap keys that the files come from.
    pub fn value_refs(&self) -> impl Iterator<Item = &ValueRef> {
        self.files.iter().filter_map(|file| match &file.source {
            Source::Value(value) => Some(value),
            _ => None,
        })
    }

    pub fn downloads(&self) -> impl Iterator<Item = &Download> {
        self.files.iter().filter_map(|file| match &file.source {
            Source::Url(download) => Some(download),
            _ => None,
        })
    }

    /// The references whose key differs from node to node, or may. A revision hashes their objects
    /// whole. Each comes with whether the Unit can do without it.
    pub fn shared_refs(&self) -> impl Iterator<Item = (&ValueRef, bool)> {
        let of_vars = self.vars.iter().flat_map(|vars| {
            let keys = vars.config_maps();
            keys.map(|(name, key)| (key, vars.has_default(name)))
        });
        let of_files = self.value_refs().filter(|it| it.has_variables());
        of_vars.chain(of_files.map(|key| (key, false)))
    }

    /// What the revision for the whole fleet is made from.
    pub fn fleet_refs(&self) -> impl Iterator<Item = ValueRef> {
        let fixed = self.value_refs().filter(|it| !it.has_variables()).cloned();
        let whole = self.shared_refs().map(|it| it.0.with_key(ValueRef::HASH));
        let secrets = self.value_refs().filter(|it| it.kind == ValueKind::Secret);
        let uids = secrets.map(|it| it.with_key(ValueRef::UID));
        fixed.chain(whole).chain(uids)
    }

    /// All that a node has to read. It takes other nodes' keys only where it can't tell its own yet.
    pub fn node_refs(&self, name: &str, labels: &Labels) -> impl Iterator<Item = ValueRef> {
        let own = self.keys_on(name, labels, ValueRef::ALL);
        self.fleet_refs().chain(own)
    }

    /// What a node's own revision is made from.
    pub fn own_refs(&self, name: &str, labels: &Labels) -> impl Iterator<Item = ValueRef> {
        let fixed = self.value_refs().filter(|it| !it.has_variables()).cloned();
        fixed.chain(self.keys_on(name, labels, ValueRef::HASH))
    }

    /// The shared references as they are on one node, with `unknown` for a key that it can't tell yet.
    fn keys_on(
        &self,
        name: &str,
        labels: &Labels,
        unknown: &'static str,
    ) -> impl Iterator<Item = ValueRef> {
        let known = self.vars.as_ref().map(|vars| vars.of_node(name, labels));
        let known = known.unwrap_or_default();
        self.shared_refs()
            .map(move |(key, _)| match key.expanded(&known) {
                key if key.has_variables() => key.with_key(unknown),
                key => key,
            })
    }

    /// What is allowed, but probably not meant.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let of_files = warnings::of(&self.files, self.required);
        of_files.into_iter().chain(self.unstarted())
    }

    /// Names each unit file that asks to be started at boot, and that nothing here starts.
    pub fn unstarted(&self) -> Vec<String> {
        let own = self.unit.as_ref().map(|unit| &unit.name);
        warnings::unstarted(&self.files, own, &self.restart)
    }

    /// Whether a node with these labels keeps the revision that it has.
    pub fn is_paused_for(&self, labels: &Labels) -> bool {
        self.paused || self.only.as_ref().is_some_and(|it| !it.matches(labels))
    }

    /// Whether some file has a Secret's value in it.
    pub fn has_secrets(&self) -> bool {
        self.files.iter().any(File::is_secret) || self.has_node_secrets()
    }

    pub fn has_node_secrets(&self) -> bool {
        self.vars.iter().any(|vars| vars.secrets().next().is_some())
    }

    /// Whether a change of its files restarts or reloads kubelet or a runtime.
    pub fn is_vital(&self) -> bool {
        let own = self.unit.iter().map(|unit| &unit.name);
        self.scope == Scope::System && own.chain(&self.restart).any(is_vital)
    }

    pub fn changes_kernel(&self) -> bool {
        !self.kernel_modules.is_empty() || !self.sysctl.is_empty()
    }

    fn check(&self) -> Result<()> {
        let kernel = self.changes_kernel();
        if !kernel && self.unit.is_none() && self.job.is_none() && self.files.is_empty() {
            bail!(
                "spec: a Unit needs at least one of unit, files, kernelModules, sysctl, sysfs and job"
            );
        }
        if kernel && self.scope != Scope::System {
            bail!("spec.scope: kernelModules, sysctl and sysfs need scope System");
        }
        if self.label_node && self.scope != Scope::System {
            bail!("spec.scope: labelNode needs scope System");
        }

        for name in self.restart.iter().map(UnitName::as_str) {
            ensure!(
                !OWN_SERVICES.contains(&name),
                "spec.restart: {name} is one of bootunit's own services, so the pass that applies \
                 this Unit would restart itself for ever; take it off the list"
            );
        }
        for module in &self.kernel_modules {
            if !is_module_name(module) {
                bail!("spec.kernelModules: {module:?} is no module's name");
            }
        }
        let mut seen = BTreeMap::new();
        for File { path, strategy, .. } in &self.files {
            let earlier = seen.insert(path, *strategy);
            if earlier.is_some_and(|earlier| earlier != *strategy || earlier == Strategy::Replace) {
                bail!("spec.files: {} is given twice", path.display());
            }
        }
        self.check_secret_variables()?;
        let mut only = self.only.iter();
        only.try_for_each(Selector::validate)
            .context("spec.rollout.only")?;
        self.selector.validate().context("spec.nodeLabelSelector")
    }

    /// systemd shows a unit's definition to every user, and messages show sysctls and keys.
    fn check_secret_variables(&self) -> Result<()> {
        let Some(vars) = &self.vars else {
            return Ok(());
        };
        let own = self
            .unit
            .as_ref()
            .filter(|it| it.defined)
            .map(|it| it.name.as_str());
        let files = self
            .files
            .iter()
            .filter(|file| own.is_some_and(|it| file.path.ends_with(it)));
        let definitions = files.filter_map(|file| str::from_utf8(file.as_unit_file()?.1).ok());
        let sysctls = self.sysctl.values().map(|it| it.value.as_str());
        let keys = self
            .value_refs()
            .chain(vars.config_maps().map(|(_, it)| it));
        let mut texts = definitions
            .chain(sysctls)
            .chain(keys.map(|it| it.key.as_str()));
        if let Some(name) = texts.find_map(|text| vars.secret_in(text)) {
            bail!(
                "spec.vars.{name}: it is from a Secret, so only `content` and `unit.config` can use it"
            );
        }
        for file in &self.files {
            if let Some(name) = names_in(file)
                .into_iter()
                .find_map(|text| vars.secret_in(text))
            {
                bail!(
                    "spec.vars.{name}: it is from a Secret, so it can't name a module or a mount in {}",
                    file.path.display()
                );
            }
        }
        Ok(())
    }
}

/// The words of a file that messages show as the names of modules and mounts.
fn names_in(file: &File) -> Vec<&str> {
    let (Some(Kind::Modules | Kind::Fstab), Source::Content(content)) =
        (Kind::of(&file.path), &file.source)
    else {
        return Vec::new();
    };
    let lines = early::lines(str::from_utf8(content).unwrap_or_default(), &['#']);
    lines
        .flat_map(|(_, line)| line.split_whitespace().take(2))
        .collect()
}

/// Content with a variable in it is checked on each node, which has the value.
fn check_source(file: &File, stand_ins: &Values) -> Result<()> {
    let varies = |text| mentions(text).any(|name| stand_ins.contains_key(name));
    match &file.source {
        Source::Content(_) if file.strategy == Strategy::Replace => Ok(()),
        Source::Content(content) if str::from_utf8(content).is_ok_and(varies) => Ok(()),
        Source::Content(content) => file.strategy.check(content).context("content"),
        Source::Value(value) => value.check(stand_ins),
        _ => Ok(()),
    }
}

fn parse_unit(unit: WrittenUnit, scope: Scope) -> Result<(Option<SystemdUnit>, Vec<File>)> {
    let content = |path, text: String| File::plain(path, Source::Content(text.into_bytes().into()));
    let config = unit.config.into_iter().flatten();
    let mut files: Vec<_> = config.map(|(path, text)| content(path, text)).collect();
    let definition = unit.definition.filter(|text| !text.is_empty());
    let mask = unit.mask.unwrap_or_default();
    // kube-systemd's controller writes `unit: {}` into the Units that have only a Job.
    let Some(path) = unit.path.filter(|path| !path.is_empty()) else {
        if !files.is_empty() || definition.is_some() || mask || unit.on_change.is_some() {
            bail!("spec.unit.path: is missing; it names the systemd unit");
        }
        return Ok((None, files));
    };
    let (path, name) = parse_unit_path(path, scope).context("spec.unit.path")?;
    let defined = definition.is_some();
    if mask && defined {
        bail!("spec.unit: a masked unit can't have a definition");
    }
    files.extend(definition.map(|text| content(path, text)));
    let unit = SystemdUnit {
        name,
        defined,
        on_change: unit.on_change.unwrap_or_default(),
        mask,
    };
    Ok((Some(unit), files))
}

fn parse_unit_path(path: String, scope: Scope) -> Result<(HostPath, UnitName)> {
    let name = Path::new(&path).file_name().unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    ensure!(
        !OWN_SERVICES.contains(&name.as_str()),
        "{path} is one of bootunit's own files, so the pass that applies this Unit would restart, \
         stop or mask itself; to change that service, put a drop-in in `files`"
    );
    let path = HostPath::try_from(path)?;
    let dir = path.parent().unwrap_or(Path::new("/"));
    let example = match scope {
        Scope::System => "/etc/systemd/system",
        Scope::User => "~/.config/systemd/user, written out",
    };
    ensure!(
        is_unit_directory(dir) && dir.ends_with("user") == (scope == Scope::User),
        "{} is not a unit directory of systemd for scope {scope:?}, such as {example}",
        dir.display()
    );
    Ok((path, UnitName::try_from(name)?))
}

fn parse_job(job: WrittenJob) -> Result<Option<JobRef>> {
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let [kind, namespace, name] = [job.kind, job.namespace, job.name].map(given);
    let Some(name) = name else {
        ensure!(kind.is_none() && namespace.is_none(), "name is missing");
        return Ok(None);
    };
    ensure!(kind.is_none_or(|kind| kind == "Job"), "kind must be Job");
    let namespace = namespace.unwrap_or_else(|| "default".to_owned());
    check_object_name(&name)?;
    check_object_name(&namespace)?;
    Ok(Some(JobRef { namespace, name }))
}
