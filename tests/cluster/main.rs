//! The cluster tier: the real minikube with its `docker` driver, two nodes and real Pods.
//!
//! A cluster takes a minute to make, so each test takes one through many steps.

mod containerd;
mod kubelet;
mod story;
mod user;
