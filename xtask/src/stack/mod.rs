//! `cargo xtask stack`: how much stack the kernel programs use, counted as Linux 6.1 counts it.
//!
//! Linux 6.1 rounds each function's frame up to 32 bytes, and refuses a program if a chain of calls
//! takes over 512 bytes or 8 frames. Later kernels round less, so they accept programs that 6.1 refuses.

mod object;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use anyhow::{Result, ensure};

use self::object::{Function, Location};
use crate::{host, setup};

/// Our own limits. They keep a quarter of the kernel's free for the next feature.
const MOST_BYTES: u32 = 384;
const MOST_FRAMES: usize = 6;

const FRAME_ALIGNMENT: u32 = 32;

/// Functions that call each other, from the program down, with the bytes that each one's frame takes.
#[derive(Clone, Default)]
struct Chain<'a>(Vec<(&'a str, u32)>);

impl Chain<'_> {
    fn bytes(&self) -> u32 {
        self.0.iter().map(|(_, bytes)| bytes).sum()
    }

    fn is_within_limits(&self) -> bool {
        self.bytes() <= MOST_BYTES && self.0.len() <= MOST_FRAMES
    }
}

impl Display for Chain<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let frames: Vec<_> = self.0.iter().map(|(name, bytes)| format!("{name} {bytes}")).collect();
        write!(formatter, "{} bytes, {} frames: {}", self.bytes(), self.0.len(), frames.join(" > "))
    }
}

pub fn run() -> Result<()> {
    setup::install_toolchain()?;
    // The agent's build script builds the object.
    host::run(&mut host::cargo("check --workspace"))?;
    check_built()
}

/// Checks the object that the agent's build script made last.
pub fn check_built() -> Result<()> {
    check(&host::target_folder()?.join("kernel/bpfel-unknown-none/bpf/liblimiter_ebpf.so"))
}

/// Prints each program's largest and longest chain, and fails if any chain is over a limit.
fn check(path: &Path) -> Result<()> {
    let functions = object::read(path)?;
    let programs: Vec<_> = functions.values().filter(|function| function.is_program).collect();
    ensure!(!programs.is_empty(), "{} has no programs", path.display());
    let mut excessive = Vec::new();
    for program in programs {
        let chains = chains_from(program, &functions);
        let largest = chains.iter().max_by_key(|chain| chain.bytes());
        let longest = chains.iter().max_by_key(|chain| (chain.0.len(), chain.bytes()));
        let mut shown: Vec<_> = largest.into_iter().chain(longest).map(Chain::to_string).collect();
        shown.dedup();
        println!("{}", shown.join("\n"));
        let over = chains.iter().filter(|chain| !chain.is_within_limits());
        excessive.extend(over.map(Chain::to_string));
    }
    ensure!(
        excessive.is_empty(),
        "these chains of calls take over {MOST_BYTES} bytes of stack or {MOST_FRAMES} frames:\n{}",
        excessive.join("\n")
    );
    Ok(())
}

/// Every chain from `function` to one that calls no other. BPF has no recursion, so each one ends.
fn chains_from<'a>(
    function: &'a Function,
    functions: &'a BTreeMap<Location, Function>,
) -> Vec<Chain<'a>> {
    let callees = function.callees.iter().map(|callee| &functions[callee]);
    let mut chains: Vec<_> = callees.flat_map(|callee| chains_from(callee, functions)).collect();
    if chains.is_empty() {
        chains.push(Chain::default());
    }
    // A function that uses no stack still takes one unit.
    let frame = (&*function.name, function.stack_bytes.max(1).next_multiple_of(FRAME_ALIGNMENT));
    chains.iter_mut().for_each(|chain| chain.0.insert(0, frame));
    chains
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chain in which each function has this much stack, and calls the next.
    fn judge(stack_bytes: &[u32]) -> (u32, bool) {
        let at = |offset: usize| Location { section: 0, offset: offset as u64 };
        let function = |(index, &bytes): (usize, &u32)| {
            let callees = (index + 1 < stack_bytes.len()).then(|| at(index + 1));
            let (name, callees) = (index.to_string(), callees.into_iter().collect());
            (at(index), Function { name, is_program: index == 0, stack_bytes: bytes, callees })
        };
        let functions: BTreeMap<_, _> = stack_bytes.iter().enumerate().map(function).collect();
        let [chain] = &chains_from(&functions[&at(0)], &functions)[..] else { panic!("one chain") };
        (chain.bytes(), chain.is_within_limits())
    }

    #[test]
    fn frames_are_rounded_up_and_both_limits_hold() {
        assert_eq!(judge(&[192, 160, 0]), (384, true));
        assert_eq!(judge(&[192, 161, 0]), (416, false));
        assert_eq!(judge(&[0; 6]), (192, true));
        assert_eq!(judge(&[0; 7]), (224, false));
    }
}
