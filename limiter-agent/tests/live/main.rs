//! The real binary, in namespaces, with real sockets.
//!
//! Most rules here refill so slowly that counts are exact however slow the machine is.

/// Makes a test for native mode and one for generic mode from each function of a `Mode`.
macro_rules! in_both_modes {
    ($($test:ident),+ $(,)?) => {
        in_both_modes!(@ native Native $($test)+);
        in_both_modes!(@ generic Generic $($test)+);
    };
    (@ $module:ident $mode:ident $($test:ident)+) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs root: run `cargo xtask test`"]
                fn $test() -> anyhow::Result<()> {
                    super::$test(limiter_testbed::xdp::Mode::$mode)
                }
            )+
        }
    };
}

mod bans;
mod commands;
mod contention;
mod doctor;
mod framing;
mod lifecycle;
mod limiting;
mod mistakes;
mod reload;
mod reporting;
mod rules;
mod scene;
