//! The connection to systemd's manager, on its private socket, which needs no bus daemon.

use super::bus::{self, Bus, Message, Reply};
use super::signals::{Signals, unit_path};
use crate::config::Layout;
use crate::deadline::Deadline;
use crate::host::command::Unfinished;
use crate::unit::{Scope, UnitName};
use anyhow::{Context, Result, bail};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

const SYSTEMD: &str = "org.freedesktop.systemd1";
pub const MANAGER: &str = "/org/freedesktop/systemd1";

/// Only root may use the private socket, so `status` asks here for other users.
const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";

/// It connects when it is first asked something.
pub struct Systemd {
    pub scope: Scope,
    /// Such as `/run/systemd`.
    dir: PathBuf,
    bus: Option<Bus>,
    pub signals: Signals,
    /// The true names of the aliases that were asked about.
    pub(super) aliases: BTreeMap<String, String>,
    /// For every call.
    pub deadline: Deadline,
}

/// A call of one of the manager's methods.
pub fn call(member: &str, arguments: &[&str]) -> Message {
    let mut call = bus::method(SYSTEMD, MANAGER, &format!("{SYSTEMD}.Manager"), member);
    // Only a NUL could be refused, and then systemd refuses the call.
    let _ = call.body.push_params(arguments);
    call
}

/// The same, with one more argument that is no string.
pub fn call_with(member: &str, arguments: impl rustbus::Marshal) -> Message {
    let mut call = call(member, &[]);
    let _ = call.body.push_param(arguments);
    call
}

/// A call for a property. `interface` is such as `Unit` or `Service`.
pub fn property(path: &str, interface: &str, name: &str) -> Message {
    let mut call = bus::method(SYSTEMD, path, "org.freedesktop.DBus.Properties", "Get");
    let interface = format!("{SYSTEMD}.{interface}");
    let _ = call.body.push_param2(interface, name);
    call
}

/// The first result of a call. Null if it failed, as it does for a unit that has just gone.
fn first(reply: Reply) -> Value {
    let mut results = reply.unwrap_or_default();
    results.get_mut(0).map(Value::take).unwrap_or_default()
}

impl Systemd {
    /// `None` under `--root`, which has no systemd.
    pub fn of(layout: &Layout, deadline: Deadline) -> Option<Self> {
        layout.root.is_none().then(|| Self {
            scope: layout.scope,
            dir: layout.systemd_run_dir().with_file_name(""),
            bus: None,
            signals: Signals::default(),
            aliases: BTreeMap::new(),
            deadline,
        })
    }

    /// Makes the calls together. If the connection is lost, as when systemd executes itself
    /// anew, they are all made again.
    pub fn call_all(&mut self, calls: &[Message]) -> Result<Vec<Reply>> {
        let Some(last) = calls.last() else {
            return Ok(Vec::new());
        };
        let what = last.dynheader.member.as_deref().unwrap_or_default();
        log::debug!("asking systemd: {what}, in a batch of {}", calls.len());
        let mut was_there = self.bus.is_some();
        while !self.deadline.expired() {
            let error = match self.try_calls(calls) {
                Ok(replies) => return Ok(replies),
                Err(error) => error,
            };
            was_there |= self.bus.take().is_some();
            let is_restarting = match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::Other => false,
                // The socket of a user's manager outlasts it.
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => was_there || self.is_pid_1(),
                _ => true,
            };
            if !is_restarting {
                let socket = self.socket();
                return Err(error)
                    .context(format!("cannot talk to systemd at {}", socket.display()));
            }
            self.deadline.sleep(Duration::from_millis(20));
        }
        let why = format!("systemd did not answer {what} within the deadline");
        bail!(Unfinished(why))
    }

    /// Makes one call, whose failure is an error, and returns its first result.
    pub fn ask(&mut self, call: Message) -> Result<Value> {
        let what = call.dynheader.member.clone().unwrap_or_default();
        let reply = self.call_all(&[call])?.pop().transpose();
        let results = reply.with_context(|| format!("systemd refused {what}"))?;
        Ok(first(Ok(results.unwrap_or_default())))
    }

    /// The first result of each call.
    pub fn ask_all(&mut self, calls: impl IntoIterator<Item = Message>) -> Result<Vec<Value>> {
        let replies = self.call_all(&Vec::from_iter(calls))?;
        Ok(replies.into_iter().map(first).collect())
    }

    fn try_calls(&mut self, calls: &[Message]) -> io::Result<Vec<Reply>> {
        let bus = match &mut self.bus {
            Some(bus) => bus,
            None => self.bus.insert(self.connect()?),
        };
        bus.call(calls, self.deadline, |signal| self.signals.hear(signal))
    }

    fn connect(&self) -> io::Result<Bus> {
        // systemd 247 lets anyone connect, and then hangs up as if it were being re-executed.
        let private = if self.scope == Scope::System && !nix::unistd::geteuid().is_root() {
            Err(ErrorKind::PermissionDenied.into())
        } else {
            Bus::connect(&self.socket(), self.deadline)
        };
        match private {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let mut bus = Bus::connect(Path::new(SYSTEM_BUS), self.deadline).or(Err(error))?;
                let daemon = "org.freedesktop.DBus";
                let hello = bus::method(daemon, "/org/freedesktop/DBus", daemon, "Hello");
                bus.call(&[hello], self.deadline, drop)?;
                Ok(bus)
            }
            connected => connected,
        }
    }

    fn socket(&self) -> PathBuf {
        self.dir.join("private")
    }

    fn is_pid_1(&self) -> bool {
        self.scope == Scope::System && self.dir.join("system").is_dir()
    }

    /// Connects if that has yet to be done, so that no signal is missed. Says whether it is connected.
    pub fn subscribe(&mut self) -> bool {
        if self.bus.is_none() {
            self.bus = self.connect().ok();
        }
        self.bus.is_some()
    }

    /// What has input when there is a signal. `None` while there is no connection.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.bus.as_ref().map(Bus::as_fd)
    }

    /// Takes in signals until `enough` of them have come, or else until the deadline.
    pub fn listen(&mut self, deadline: Deadline, enough: impl Fn(&Signals) -> bool) {
        while !enough(&self.signals) {
            match self.bus.as_mut().map(|bus| bus.receive(deadline)) {
                Some(Ok(signal)) => self.signals.hear(signal),
                Some(Err(error)) if error.kind() == ErrorKind::TimedOut => return,
                _ => {
                    self.bus = None;
                    return deadline.sleep(Duration::MAX);
                }
            }
        }
    }

    /// Whether a signal has told of a change to one of these units since this was last asked.
    pub fn has_news_of(&mut self, names: &[UnitName]) -> bool {
        let changed = std::mem::take(&mut self.signals.changed);
        let has_changed = |name: &str| {
            let true_name = self.aliases.get(name).map_or(name, String::as_str);
            changed.contains(&unit_path(true_name))
        };
        !changed.is_empty() && names.iter().map(UnitName::as_str).any(has_changed)
    }

    /// The id of a unit's current run. systemd keeps it in a link for journald, so a service
    /// that runs on costs no call.
    pub fn invocation(&self, name: &str) -> Option<String> {
        let link = std::fs::read_link(self.dir.join(format!("units/invocation:{name}")));
        link.ok()?.into_os_string().into_string().ok()
    }
}
