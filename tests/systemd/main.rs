//! The systemd tier: bootunit beside a real systemd, on each version that the lab has.

/// Makes a test of each function for each version of systemd. On all but 252, only the functions
/// that are marked `#[everywhere]` run at once, and the others in the slow tier.
macro_rules! on_each_systemd {
    ($($(#[$mark:ident])? $test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn v252() {
                super::$test(lab::Systemd::V252);
            }

            on_the_other_systemds!($test $($mark)?);
        }
    )*};
}

macro_rules! on_the_other_systemds {
    ($test:ident) => {
        on_the_other_systemds!($test with #[ignore = "slow: run by `tests/run slow`"]);
    };
    ($test:ident everywhere) => {
        on_the_other_systemds!($test with);
    };
    ($test:ident with $(#[$attribute:meta])?) => {
        #[test]
        $(#[$attribute])?
        fn v247() {
            super::$test(lab::Systemd::V247);
        }

        #[test]
        $(#[$attribute])?
        fn v257() {
            super::$test(lab::Systemd::V257);
        }

        #[test]
        $(#[$attribute])?
        fn newest() {
            super::$test(lab::Systemd::Newest);
        }
    };
}

mod blame;
mod boot_counts;
mod by_hand;
mod bystanders;
mod cgroup_driver;
mod changes;
mod configs;
mod crashes;
mod dependencies;
mod early;
mod false_alarms;
mod fstab;
mod gate;
mod guards;
mod hold;
mod host_services;
mod interruptions;
mod kinds;
mod kubelet_edits;
mod kubelet_files;
mod late_failures;
mod model;
mod mounts;
mod node;
mod nothing;
mod picky;
mod probes;
mod quarantine;
mod read_only;
mod reload_death;
mod reloads;
mod removal;
mod results;
mod rollback;
mod runtime;
mod trial;
mod triggers;
mod unbake;
mod unsteady;
mod unwritable;
mod upgrade;
mod waits;
mod watch;
