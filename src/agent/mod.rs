//! What runs on the node: the pass, the watch loop, and the commands around them.

pub mod apply;
use crate::cluster;
pub mod control;
mod desired;
pub mod dry_run;
mod grant;
mod lay;
pub mod minikube;
pub mod node;
mod observe;
mod owed;
pub mod pass;
mod reconcile;
mod reload;
pub mod required;
mod start;
mod survey;
mod tune;
mod verdict;
mod wait;
pub mod watch;
