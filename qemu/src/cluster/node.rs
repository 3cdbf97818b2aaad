//! One node of a cluster.

use super::engine::Engine;
use crate::{Output, Run, Shell};

/// A node, with [`Shell`] for root's commands in it.
pub struct ClusterNode<'a> {
    engine: &'a Engine,
    name: String,
}

impl<'a> ClusterNode<'a> {
    pub(super) fn new(engine: &'a Engine, name: &str) -> Self {
        let name = name.to_owned();
        Self { engine, name }
    }

    /// The name of its Node, and of its container.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The config that the running containerd gives over the CRI.
    #[track_caller]
    pub fn cri_config(&self) -> serde_json::Value {
        self.run("crictl info").json()["config"].take()
    }
}

impl Shell for ClusterNode<'_> {
    fn run_with(&self, script: &str, input: &[u8]) -> Output {
        let mut docker = self.engine.docker();
        docker.args(["exec", "-i", &self.name, "bash", "-c", script]);
        Output {
            command: format!("{}: {script}", self.name),
            ..docker.run_with(input)
        }
    }
}
