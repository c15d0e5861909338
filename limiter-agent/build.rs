//! Builds the kernel program, which the agent embeds.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

const TARGET: &str = "bpfel-unknown-none";
const SETUP: &str = "Run `cargo xtask setup` in a checkout, or:\n  \
    rustup component add rust-src\n  cargo install bpf-linker --version 0.10.4 --locked";

fn main() {
    // Not returned from `main`, where a backtrace would bury the advice.
    if let Err(error) = build() {
        eprintln!("{error:#}");
        std::process::exit(1);
    }
}

fn build() -> Result<()> {
    for input in ["limiter-ebpf", "limiter-common/src", "Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    check_tools()?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let architecture = format!("--cfg=bpf_target_arch=\"{}\"", env::var("CARGO_CFG_TARGET_ARCH")?);
    let flags = [
        &architecture,
        "-Clink-arg=--btf",
        // v3 has the atomic compare-and-swap.
        "-Ctarget-cpu=v3",
        // Without this, header fields are read a byte at a time.
        "-Clink-arg=--cpu-features=+allows-misaligned-mem-access",
        // Without this, zeroing a struct calls a function that writes a byte at a time.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        // BPF keeps four registers across a call. Without this, a sum such as a field's address is
        // worked out once and saved on the stack, although working it out again costs no more.
        "-Clink-arg=--llvm-args=-disable-machine-cse",
    ];
    let build = Command::new(env::var("CARGO")?)
        .args(["rustc", "--package=limiter-ebpf", "--crate-type=cdylib", "--profile=bpf"])
        .args(["-Zbuild-std=core", "--target", TARGET, "--target-dir"])
        .arg(build_folder(&out))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .output()?;
    ensure!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let object = build_folder(&out).join(TARGET).join("bpf/liblimiter_ebpf.so");
    let object = fs::read(&object).with_context(|| object.display().to_string())?;
    Ok(fs::write(out.join("limiter.o"), without_dwarf(&object)?)?)
}

/// The linker has made BTF of the debug information, which is nine tenths of the object and of no further use.
fn without_dwarf(object: &[u8]) -> Result<Vec<u8>> {
    let mut elf = object::build::elf::Builder::read(object)?;
    for section in &mut elf.sections {
        section.delete =
            section.name.starts_with(b".debug_") || section.name.starts_with(b".rel.debug_");
    }
    // LLVM keeps the sections' names among the symbols', and the writer wants them apart.
    let names = elf.sections.add();
    (names.name, names.sh_type) = (".shstrtab".into(), object::elf::SHT_STRTAB);
    names.data = object::build::elf::SectionData::SectionString;
    let mut stripped = Vec::new();
    elf.write(&mut stripped)?;
    Ok(stripped)
}

/// Beside the profiles' folders, so that debug, release and clippy builds compile `core` once.
fn build_folder(out: &Path) -> PathBuf {
    let profile = out.ancestors().find(|folder| folder.ends_with("build")).and_then(Path::parent);
    profile.and_then(Path::parent).unwrap_or(out).join("kernel")
}

fn check_tools() -> Result<()> {
    let sysroot = Command::new(env::var("RUSTC")?).args(["--print", "sysroot"]).output()?.stdout;
    let sources = Path::new(str::from_utf8(&sysroot)?.trim()).join("lib/rustlib/src/rust/library");
    ensure!(sources.exists(), "the kernel program needs Rust's rust-src component.\n{SETUP}");
    let linker = Command::new("bpf-linker").arg("--version").output();
    ensure!(linker.is_ok(), "the kernel program needs bpf-linker.\n{SETUP}");
    Ok(())
}
