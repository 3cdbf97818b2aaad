//! Why a revision is kept out or undone. The sentences for that exist only here.

use super::signs::Sign;
use super::time::Span;
use crate::unit::{Halt, Phase, UnitName};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;

/// How many boots in a row have to die before a revision is suspected.
pub const MAX_BOOTS: u32 = 3;

/// Why the desired revision is not simply in effect. An earlier one may be. Each plan decides it anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    /// It is invalid, lacks a value, conflicts with an older Unit, or can't be written.
    Blocked(String),
    /// For the download from this place.
    Download(String),
    Turn,
    Halted(Halt),
    Paused,
    /// Its services, and its files below this mount unit, wait until that is mounted.
    Mount(UnitName),
    /// For the owner of this file, which the Unit's services may yet add.
    Account(String),
    /// They have run, and the owner of this file is still missing.
    NoAccount(String),
    /// For another program to close this file.
    Writer(PathBuf),
    /// The pass ran out of time before it came to the Unit's files.
    NextPass,
    /// A file is too large to be copied within the deadline.
    LargeFile,
    /// The cached cluster is not the one that is configured now.
    OtherCluster,
    /// It is missing from the cluster, and so is the CRD that it came from.
    Orphaned,
    DryRun,
    /// Its files stay until its own systemd unit has stopped.
    Stopping(UnitName),
    /// It shares a file with a Unit that waits for this stop.
    SharedStop(UnitName),
    /// It is gone, and waits for its turn to be removed.
    RemovalTurn,
    /// It is gone, and is the way back until this Unit, which takes up its paths, is good.
    Successor(String),
    /// It is gone, and for this reason a file can't be taken back.
    Removing(String),
    Disabled,
    /// `bootunit hold` leaves it as it is. It has the cause of a rejection that stands meanwhile.
    Held(Option<Cause>),
    /// It shares a file or a service with this Unit, which is held.
    SharedHold(String),
    Suspended(Trouble),
    Rejected(Cause),
}

/// What a change is undone for, to see whether it is the cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trouble {
    /// A service has failed with several changes at once.
    Service {
        name: UnitName,
        failure: String,
        /// How long it has to stay up to show that it is well again.
        proof: Span,
    },
    Sign(Sign),
    Boots,
}

/// Why a revision is rejected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// A service, a guard, a module or a sysctl has failed in this way.
    Failure(String),
    /// The sign was lost twice with the revision, and came back twice without it.
    Lost(Sign),
    Boots,
}

impl Wait {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Blocked(_) | Self::NoAccount(_) | Self::Removing(_) => Phase::Failed,
            Self::Rejected(_) | Self::Held(Some(_)) | Self::Suspended(Trouble::Boots) => {
                Phase::RolledBack
            }
            Self::Disabled => Phase::Disabled,
            _ => Phase::Pending,
        }
    }

    /// Whether bootunit has begun to take it down, so that it has to be started if it comes back.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Self::Stopping(_) | Self::Removing(_))
    }

    /// Whether the revision is in effect but for some of its files.
    pub fn lacks_files(&self) -> bool {
        matches!(self, Self::Mount(_) | Self::Account(_) | Self::NoAccount(_))
    }

    /// Whether the fleet or an operator keeps the desired revision from being tried here.
    pub fn is_for_the_fleet(&self) -> bool {
        matches!(
            self,
            Self::Turn | Self::Halted(_) | Self::Paused | Self::Held(None) | Self::SharedHold(_)
        )
    }

    pub fn is_quarantine(&self) -> bool {
        matches!(
            self,
            Self::Rejected(Cause::Boots) | Self::Suspended(Trouble::Boots)
        )
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Blocked(cause) | Self::Removing(cause) => f.write_str(cause),
            Self::Download(place) => write!(f, "waits for the download of {place}"),
            Self::Turn => f.write_str("waits for its turn"),
            Self::Halted(halt) => halt.fmt(f),
            Self::Held(None) => {
                f.write_str("it is held on this node, until `bootunit enable` or a reboot")
            }
            Self::Held(Some(cause)) => write!(f, "{cause}; {}", Self::Held(None)),
            Self::SharedHold(other) => write!(
                f,
                "it shares a file or a service with {other}, which is held on this node"
            ),
            Self::Paused => f.write_str("the Unit is paused"),
            Self::Mount(name) => write!(f, "it waits for {name}"),
            Self::Account(file) => {
                write!(f, "waits for its services to add the account of {file}")
            }
            Self::NoAccount(file) => write!(f, "cannot lay {file}"),
            Self::Writer(path) => {
                let path = path.display();
                write!(f, "waits until another program has finished writing {path}")
            }
            Self::NextPass => {
                f.write_str("the deadline left no time for its files, so the next pass lays them")
            }
            Self::LargeFile => {
                f.write_str("the deadline left no time to copy a large file, so `watch` lays it")
            }
            Self::OtherCluster => {
                f.write_str("it is from a cluster with another CA, and is left as it is")
            }
            Self::Orphaned => f.write_str(
                "it is orphaned, because the CRD that it came from is gone or can't be read; \
                 it stays until a Unit of this name is applied, or until `bootunit reset`",
            ),
            Self::DryRun => f.write_str("would be applied"),
            Self::Stopping(name) => write!(f, "{name} is stopping"),
            Self::SharedStop(name) => {
                write!(
                    f,
                    "one of its files stays as it is until {name} has stopped"
                )
            }
            Self::RemovalTurn => f.write_str("is to be removed, and waits for its turn"),
            Self::Successor(unit) => write!(f, "stays until Unit {unit} takes its place"),
            Self::Disabled => f.write_str("disabled on this node"),
            Self::Suspended(trouble) => trouble.fmt(f),
            Self::Rejected(cause) => cause.fmt(f),
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let symptom = match self {
            Self::Service { failure, .. } => failure,
            Self::Sign(Sign::Runtime) => "the container runtime has been down",
            Self::Sign(Sign::Kubelet) => "kubelet has been down",
            Self::Sign(Sign::Contact) => "the API server has not answered",
            Self::Sign(Sign::Node) => "the Node has been NotReady",
            Self::Boots => return Cause::Boots.fmt(f),
        };
        write!(
            f,
            "{symptom} since this edit, so it is undone for now to see whether it is the cause"
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Failure(failure) => failure,
            Self::Lost(Sign::Runtime) => {
                "twice the container runtime was down with it in effect, and came back without it"
            }
            Self::Lost(Sign::Kubelet) => {
                "twice kubelet was down with it in effect, and came back without it"
            }
            Self::Lost(Sign::Contact) => {
                "it cut this node off: twice the API server did not answer with it in effect, \
                 and did without it"
            }
            Self::Lost(Sign::Node) => {
                "twice the Node was NotReady with it in effect, and Ready without it"
            }
            Self::Boots => {
                return write!(
                    f,
                    "it is quarantined, because {MAX_BOOTS} boots in a row did not last with it; \
                     a new edit, `bootunit retry` or `bootunit enable` ends that"
                );
            }
        })
    }
}
