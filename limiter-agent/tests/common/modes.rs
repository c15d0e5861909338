//! Macros for the test binaries that run the agent in each mode.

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
