//! Plans the runs of the node's own programs, on the early-boot files that they are yet to read.

use super::early::Run;
use crate::plan::files::paths::FilePlan;
use crate::plan::revisions::select::Choices;
use crate::state::node::NodeState;

/// Each with its Unit. Accounts come first, since any Unit's files may name them.
pub fn plan_runs(choices: &Choices, files: &FilePlan, state: &NodeState) -> Vec<(String, Run)> {
    let mut runs = Vec::new();
    for (name, taken) in choices.taken() {
        let error = state.attempts.kernel_error(name, &taken.revision.id);
        if error.is_some() || files.open.contains_key(name) {
            continue;
        }
        let record = state.boot.units.get(name);
        for run in &taken.early.runs {
            let has_run = record.is_some_and(|it| it.runs.contains(&run.id()));
            let waits = run.awaits_mounts() && files.awaiting.contains_key(name);
            if !has_run && !waits {
                runs.push((name.clone(), run.clone()));
            }
        }
    }
    runs.sort_by_key(|(_, run)| (run.program, run.path.file_name().map(ToOwned::to_owned)));
    runs
}
