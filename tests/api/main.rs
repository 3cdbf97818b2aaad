//! The API tier: nodes, each a `--root` directory or a container, against a real API server.

mod boots;
mod credentials;
mod faults;
mod fleet;
mod identity;
mod jobs;
mod node;
mod pull;
mod reports;
mod rollout;
mod secrecy;
mod selectors;
mod tap;
mod team;
mod trust;
mod turns;
mod values;
mod vars;
mod views;
mod watch;
