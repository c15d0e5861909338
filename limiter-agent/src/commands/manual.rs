//! Writes the man pages and shell completions into a folder laid out like `/usr/share`.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "limiter-agent"),
    (Shell::Zsh, "zsh/vendor-completions", "_limiter-agent"),
    (Shell::Fish, "fish/vendor_completions.d", "limiter-agent.fish"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).context("usage: manual FOLDER")?);
    let mut command = limiter_agent::commands::command();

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
