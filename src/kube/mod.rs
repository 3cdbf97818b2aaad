//! The Kubernetes API client: TLS, credentials, list, watch and the few writes that bootunit makes.
//!
//! Every call ends by its [`Deadline`](crate::deadline::Deadline), and every [`Error`] names its cause.

mod client;
mod credential;
mod discovery;
mod error;
mod exec;
mod files;
mod kubeconfig;
mod list;
mod login;
pub mod meta;
mod node;
pub mod paths;
#[cfg(target_os = "linux")]
mod probe;
mod reach;
mod refusal;
pub mod report;
mod resolve;
mod session;
#[cfg(target_os = "linux")]
mod tcp;
mod tls;
mod token;
mod trust;
mod values;
mod watch;
#[cfg(target_os = "linux")]
pub mod web;
mod workstation;

use credential::Credential;
use files::Files;
use kubeconfig::Kubeconfig;
use session::{Call, Server, Session};
use tls::Tls;
use trust::Authority;

pub use client::Client;
pub use error::{Error, Kind, Result};
pub use meta::{Metadata, Node, items, label_value};
pub use node::{KUBELET_CERTIFICATES, ca_pins, certified_node_name};
#[cfg(target_os = "linux")]
pub use probe::status_of;
pub use reach::answers_anew;
pub use refusal::Refusals;
pub use token::BootstrapToken;
pub use values::{ValueObjects, values_in};
pub use watch::Event;
