//! Configuration as people write it, through `limiter-agent check`. None of this needs root.

mod fuzz;
mod guides;
mod include;
mod lists;
mod matching;
mod mistakes;
mod schema;
mod settings;
mod spellings;

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

const RULE: &str = "[[rule]]\nname = \"api\"\nport = 8080\nrate = \"10/min\"\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// The standard output on success, or else the standard error of exit status 2.
    fn check(&self, config: impl AsRef<[u8]>) -> Result<String, String> {
        check(&["--config", self.write("limiter.toml", config).to_str().unwrap()])
    }
}

fn check(arguments: &[&str]) -> Result<String, String> {
    let binary = env!("CARGO_BIN_EXE_limiter-agent");
    let output = Command::new(binary).arg("check").args(arguments).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match output.status.code() {
        Some(0) => Ok(stdout),
        Some(2) if stdout.is_empty() => Err(stderr),
        _ => panic!("{}: {stdout}{stderr}", output.status),
    }
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
