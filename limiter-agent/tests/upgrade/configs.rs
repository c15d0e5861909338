//! The configuration files that each release shipped, which users have copied.

use std::process::Command;

use anyhow::{Context, Result};
use limiter_testbed::{Process, Release};

use crate::common::{CONFIG, Host};

/// Runs git at the top of the workspace, and returns its output.
fn git(args: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    git.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).args(args);
    Process::spawn(git)?.wait()?.success()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_releases_examples_and_packaged_file_pass_check() -> Result<()> {
    let host = Host::new()?;
    // The files name it.
    host.pair.server.ip("link set server0 down\nlink set server0 name eth0 up")?;
    for release @ Release { commit } in Release::ALL {
        let listing = git(&["ls-tree", "-r", "--name-only", commit, "examples", "packaging"])
            .with_context(|| release.how_to_fetch())?;
        let paths: Vec<_> = listing.lines().filter(|path| path.ends_with(".toml")).collect();
        assert!(paths.len() > 1 && paths.contains(&"packaging/limiter.toml"), "{listing}");
        for path in paths {
            let file = format!("{commit}:{path}");
            host.sandbox.write(CONFIG, git(&["show", &file])?)?;
            host.output(&format!("check --config {CONFIG}")).context(file)?;
        }
    }
    Ok(())
}
