//! What systemd does, as a table that `sim/drift.rs` runs on the model and `tests/systemd/model.rs` on the real one.
//!
//! Each scenario has one service, whose program heeds the words of `sim/programs.rs` in its config.

pub struct Scenario {
    /// That of its service.
    pub name: &'static str,
    /// The lines of its `[Service]`, but for `ExecStart=`.
    pub settings: &'static str,
    pub steps: &'static [Step],
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Configure(&'static str),
    /// Gives it a drop-in with this section and line, and reloads.
    DropIn(&'static str, &'static str),
    /// `systemctl --no-block` with this verb, which systemd accepts.
    Ask(&'static str),
    /// The same, which it refuses.
    Refuses(&'static str),
    Kill,
    CancelJob,
    ResetFailed,
    /// It comes to this state, with this `NRestarts`. The state ends in `+job` while it has a job.
    Becomes(&'static str, u32),
    /// Whether it is in the run that it was in at the last `Ask` or `Refuses`.
    IsSameRun(bool),
}

use Step::*;

const NOTIFY: &str = "Type=notify";
const RESTARTS: &str = "Restart=always\nRestartSec=1";
const RESTARTS_LATE: &str = "Restart=always\nRestartSec=3600";
const START: Step = Ask("start");
const RUNS: Step = Becomes("running", 0);
const FAILED: Step = Becomes("failed", 0);
const SKIPPED: Step = Becomes("skipped", 0);
const INACTIVE: Step = Becomes("inactive", 0);

#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        name: "only-a-restart-ends-a-run",
        settings: NOTIFY,
        steps: &[
            START, RUNS, START, RUNS, IsSameRun(true),
            Ask("restart"), RUNS, IsSameRun(false),
            Ask("try-restart"), RUNS, IsSameRun(false),
            Ask("stop"), INACTIVE, Ask("try-restart"), INACTIVE,
        ],
    },
    Scenario {
        name: "a-failure-stays-until-it-is-reset",
        settings: NOTIFY,
        steps: &[
            Configure("#fails."), START, FAILED,
            Ask("try-restart"), FAILED, Ask("stop"), FAILED, ResetFailed, INACTIVE,
        ],
    },
    Scenario {
        name: "a-late-death-is-a-failure",
        settings: "",
        steps: &[Configure("#dies."), START, FAILED, Configure(""), Ask("restart"), RUNS],
    },
    Scenario {
        name: "only-its-own-restarts-are-counted",
        settings: RESTARTS,
        steps: &[
            START, RUNS, Kill, Becomes("running", 1), Kill, Becomes("running", 2),
            Ask("restart"), RUNS, Kill, Becomes("running", 1), ResetFailed, RUNS,
        ],
    },
    Scenario {
        name: "a-restart-or-a-stop-ends-the-pause",
        settings: RESTARTS_LATE,
        steps: &[
            START, RUNS, Kill, Becomes("auto-restart", 0), Ask("restart"), RUNS,
            Kill, Becomes("auto-restart", 0), Ask("stop"), INACTIVE,
        ],
    },
    Scenario {
        name: "a-failed-start-is-made-again",
        settings: "Type=notify\nRestart=always\nRestartSec=3600",
        steps: &[Configure("#fails."), START, Becomes("auto-restart", 0)],
    },
    Scenario {
        name: "a-hung-start-outlasts-its-job",
        settings: "Type=notify\nTimeoutStartSec=infinity",
        steps: &[
            Configure("#hangs."), START, Becomes("activating+job", 0),
            CancelJob, Becomes("activating", 0),
            START, Becomes("activating+job", 0), IsSameRun(true),
            Configure(""), Ask("restart"), RUNS, IsSameRun(false),
        ],
    },
    Scenario {
        name: "a-stop-replaces-a-hung-start",
        settings: "Type=notify\nTimeoutStartSec=infinity",
        steps: &[Configure("#hangs."), START, Becomes("activating+job", 0), Ask("stop"), INACTIVE],
    },
    Scenario {
        name: "what-cannot-be-loaded-runs-on",
        settings: NOTIFY,
        steps: &[
            START, RUNS, DropIn("Service", "ExecStart=/bin/true"),
            Refuses("restart"), Refuses("try-restart"), RUNS, IsSameRun(true),
            Ask("stop"), INACTIVE, Refuses("start"),
            DropIn("Service", ""), START, RUNS,
        ],
    },
    Scenario {
        name: "a-condition-leaves-it-stopped",
        settings: RESTARTS,
        steps: &[
            START, RUNS, DropIn("Unit", "ConditionPathExists=/typo"),
            Ask("try-restart"), SKIPPED, START, SKIPPED,
            DropIn("Unit", ""), SKIPPED, START, RUNS, Ask("stop"), INACTIVE,
        ],
    },
];
