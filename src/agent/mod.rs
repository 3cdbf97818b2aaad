//! What runs on the node: the pass, the watch loop, and the commands around them.

mod addresses;
pub mod apply;
mod boots;
pub mod capture;
mod checks;
pub mod control;
mod downloads;
pub mod dry_run;
mod execute;
pub mod files;
pub mod identity;
mod joining;
mod metrics;
pub mod minikube;
mod observe;
mod pass;
pub mod removal;
pub mod required;
mod sources;
pub mod status;
mod vitals;
mod wait;
pub mod watch;
