//! The systemd tier: bootunit beside a real systemd, on each version that the lab has.

/// Makes a test of each function for each version of systemd.
macro_rules! on_each_systemd {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn v252() {
                super::$test(lab::Systemd::V252);
            }

            #[test]
            fn v257() {
                super::$test(lab::Systemd::V257);
            }
        }
    )*};
}

mod changes;
mod gate;
mod kinds;
mod node;
mod read_only;
mod reloads;
mod removal;
mod results;
mod rollback;
mod unsteady;
mod watch;
