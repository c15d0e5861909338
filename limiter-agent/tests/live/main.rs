//! The real binary, in namespaces, with real sockets.
//!
//! Most rules here refill so slowly that counts are exact however slow the machine is.

/// Makes a test for each mode from each function of a `Mode`.
macro_rules! in_every_mode {
    ($($tests:tt)+) => { in_modes!([native Native, generic Generic, tc Tc] $($tests)+); };
}

/// The same for some of the modes, each given as a module's name and a `Mode`.
macro_rules! in_modes {
    ([$module:ident $mode:ident $(, $($others:tt)+)?] $($test:ident),+ $(,)?) => {
        in_modes!(@ $module $mode $($test)+);
        in_modes!([$($($others)+)?] $($test),+);
    };
    ([] $($test:ident),+) => {};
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

mod atomicity;
mod bans;
mod commands;
mod contention;
mod delay;
mod delay_counts;
mod delay_limits;
mod doctor;
mod exempt_icmp;
mod forwarding;
mod fragments;
mod framing;
mod injector;
mod interfaces;
mod lifecycle;
mod limiting;
mod merged;
mod migrating;
mod mistakes;
mod modes;
mod nat64;
mod pin;
mod preempt_rt;
mod privileges;
mod recreated;
mod refusal_cache;
mod reject;
mod reload;
mod reporting;
mod requests;
mod requests_placed;
mod rules;
mod scene;
mod strangers;
mod unparsed;
mod web;
