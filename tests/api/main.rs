//! The API tier: nodes, each a `--root` directory or a container, against a real API server.

mod boots;
mod conditions;
mod containers;
mod credentials;
mod faults;
mod fleet;
mod guides;
mod helm;
mod identity;
mod jobs;
mod last_good;
mod marks;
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
