//! `manual`: the man pages and shell completions. It is in the agent, so that packaging builds nothing more.

use std::{fs, path::Path};

use anyhow::Result;
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "limiter-agent"),
    (Shell::Zsh, "zsh/vendor-completions", "_limiter-agent"),
    (Shell::Fish, "fish/vendor_completions.d", "limiter-agent.fish"),
];

/// `share` is laid out like `/usr/share`.
pub fn write(mut command: clap::Command, share: &Path) -> Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(command.clone(), pages)?;

    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "limiter-agent", &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(name), script)?;
    }
    Ok(())
}
