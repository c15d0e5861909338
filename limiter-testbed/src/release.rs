//! Earlier releases, whose pins, state folders and fleets the agent must go on adopting.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// In full, since `git fetch` takes no abbreviation.
    pub commit: &'static str,
}

impl Release {
    /// `cargo xtask test` builds each of these, and runs every upgrade test against it.
    pub const ALL: &[Self] = &[Self { commit: "d078c432d575d81171abec2aedfec1804d8064a3" }];

    /// Where its agent is kept, under Cargo's target folder.
    pub fn binary(self, target: &Path) -> PathBuf {
        target.join("releases").join(self.commit).join("limiter-agent")
    }

    /// For a checkout without the commit.
    pub fn how_to_fetch(self) -> String {
        format!(
            "It is built from the git history, so use a clone rather than a tarball, and in a \
             shallow clone run `git fetch origin {}`",
            self.commit
        )
    }
}
