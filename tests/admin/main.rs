//! The workstation's commands, `doctor` and the manifests, against a real API server.

mod crd;
mod doctor;
mod install;
mod jobs;
mod kubeconfig;
mod last_good;
mod retry;
mod rights;
mod status;
mod support;
mod tokens;
mod transport;
mod uninstall;
mod wait;
