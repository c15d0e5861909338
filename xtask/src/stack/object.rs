//! Reading each function's use of the stack, and its calls, from a BPF object file.
//!
//! The instructions are those of RFC 9669. The verifier skips code that a policy turns off, and this
//! does not, so its figures hold for every policy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind};

const INSTRUCTION_BYTES: usize = 8;
const FRAME_POINTER: u8 = 10;

const CLASS_BITS: u8 = 0x07;
const CLASS_LOAD: u8 = 0x01;
const CLASS_STORE_CONSTANT: u8 = 0x02;
const CLASS_STORE: u8 = 0x03;

const ADD_CONSTANT: u8 = 0x07;
const COPY_REGISTER: u8 = 0xbf;
const CALL: u8 = 0x85;
/// The source register of a call to another function of the program, and not to a helper.
const LOCAL_CALL: u8 = 1;
/// Loads an address, such as that of the callback of `bpf_loop`.
const LOAD_WIDE_CONSTANT: u8 = 0x18;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Location {
    pub section: usize,
    /// In bytes.
    pub offset: u64,
}

pub struct Function {
    pub name: String,
    /// It is an entry point, and not only called by others.
    pub is_program: bool,
    pub stack_bytes: u32,
    /// With the callbacks that it gives to helpers, since those also get a frame.
    pub callees: BTreeSet<Location>,
}

#[derive(Clone, Copy)]
struct Instruction {
    code: u8,
    destination: u8,
    source: u8,
    offset: i16,
    constant: i32,
}

impl From<&[u8; INSTRUCTION_BYTES]> for Instruction {
    fn from(&[code, registers, low, high, constant @ ..]: &[u8; INSTRUCTION_BYTES]) -> Self {
        Self {
            code,
            destination: registers & 0xf,
            source: registers >> 4,
            offset: i16::from_le_bytes([low, high]),
            constant: i32::from_le_bytes(constant),
        }
    }
}

pub fn read(path: &Path) -> Result<BTreeMap<Location, Function>> {
    let bytes = fs::read(path).with_context(|| path.display().to_string())?;
    let file = object::File::parse(&*bytes)?;
    let location = |symbol: &object::Symbol| {
        Some(Location { section: symbol.section_index()?.0, offset: symbol.address() })
    };
    let symbols: Vec<_> = file.symbols().filter(|it| it.kind() == SymbolKind::Text).collect();
    let starts: BTreeSet<_> = symbols.iter().filter_map(location).collect();

    let mut functions = BTreeMap::new();
    for symbol in &symbols {
        let start = location(symbol).context("a function is not defined in this object")?;
        let section = file.section_by_index(object::SectionIndex(start.section))?;
        let code = section.data_range(start.offset, symbol.size())?.context("it has no code")?;
        let code: Vec<_> = code.as_chunks().0.iter().map(Instruction::from).collect();
        let relocations = section.relocations().filter_map(|(offset, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            Some((offset, location(&file.symbol_by_index(index).ok()?)?))
        });
        let relocations: HashMap<_, _> = relocations.collect();

        let mut callees = BTreeSet::new();
        for (offset, instruction) in (start.offset..).step_by(INSTRUCTION_BYTES).zip(&code) {
            let (relocated, constant) = (relocations.get(&offset), i64::from(instruction.constant));
            match (instruction.code, relocated) {
                (CALL, _) if instruction.source == LOCAL_CALL => {
                    let base = relocated.copied().unwrap_or(Location { offset, ..start });
                    callees.insert(base.plus((constant + 1) * INSTRUCTION_BYTES as i64));
                }
                (LOAD_WIDE_CONSTANT, Some(base)) => {
                    callees.extend(starts.get(&base.plus(constant)))
                }
                _ => {}
            }
        }
        let name = symbol.name()?.to_owned();
        let is_program = section.name()? != ".text";
        functions
            .insert(start, Function { name, is_program, stack_bytes: stack_bytes(&code), callees });
    }
    Ok(functions)
}

impl Location {
    fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add_signed(bytes), ..self }
    }
}

/// How far below the frame pointer the code reaches. LLVM either names the frame pointer in a load or
/// a store, or copies it to a register and then adds the offset of a variable.
fn stack_bytes(code: &[Instruction]) -> u32 {
    let mut lowest = 0;
    let mut copies = BTreeSet::new();
    for &Instruction { code, destination, source, offset, constant } in code {
        let is_access = match code & CLASS_BITS {
            CLASS_LOAD => source == FRAME_POINTER,
            CLASS_STORE | CLASS_STORE_CONSTANT => destination == FRAME_POINTER,
            _ => false,
        };
        if is_access {
            lowest = lowest.min(offset.into());
        } else if code == COPY_REGISTER && source == FRAME_POINTER {
            copies.insert(destination);
        } else if code == ADD_CONSTANT && copies.remove(&destination) {
            lowest = lowest.min(constant);
        }
    }
    lowest.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stack_is_reached_directly_or_through_a_copy_of_the_frame_pointer() {
        let store = [0x7b, 0x1a, 0xe8, 0xff, 0, 0, 0, 0]; // *(u64 *)(r10 - 24) = r1
        let load = [0x79, 0x21, 0x00, 0xff, 0, 0, 0, 0]; // r1 = *(u64 *)(r2 - 256)
        let copy = [0xbf, 0xa2, 0, 0, 0, 0, 0, 0]; // r2 = r10
        let add = [0x07, 0x02, 0, 0, 0xc0, 0xff, 0xff, 0xff]; // r2 += -64
        let bytes =
            |code: &[_]| stack_bytes(&code.iter().map(Instruction::from).collect::<Vec<_>>());
        assert_eq!(bytes(&[store, load, add]), 24);
        assert_eq!(bytes(&[store, copy, add]), 64);
    }
}
