//! Earlier releases, whose pins, state folders and fleets the agent must go on adopting.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// In full, since `git fetch` takes no abbreviation.
    pub commit: &'static str,
}

impl Release {
    pub const V0_1: Self = Self { commit: "d078c432d575d81171abec2aedfec1804d8064a3" };
    /// Adds SYN cookies, `max_open`, owners of bans and the event log.
    pub const V0_2: Self = Self { commit: "b9705fcce92fa80803d07ab67b1a633db28c7bc8" };

    /// Oldest first. `cargo xtask test` builds each of these for the upgrade tests.
    pub const ALL: &[Self] = &[Self::V0_1, Self::V0_2];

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
