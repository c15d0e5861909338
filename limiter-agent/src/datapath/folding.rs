//! Putting the policy's values into the programs' code.
//!
//! The verifier removes the branch on a frozen setting, but leaves the two instructions that load the
//! setting. The cheapest refusal passes a dozen such loads, which are a fifth of its instructions.

use std::{collections::BTreeSet, os::fd::RawFd};

use aya_obj::generated::{
    BPF_ALU, BPF_B, BPF_DW, BPF_H, BPF_JMP, BPF_K, BPF_LD, BPF_LDX, BPF_PSEUDO_MAP_VALUE, BPF_W,
    bpf_insn,
};

// The opcodes are those of RFC 9669, sections 3 to 5.
const CLASS: u32 = 0x07;
const SIZE: u32 = 0x18;
const JMP32: u32 = 0x06;
const MEM: u32 = 0x60;
const MOV: u32 = 0xb0;
/// It takes the room of two instructions.
const LOAD_WIDE: u32 = BPF_LD | BPF_DW;

/// Replaces each load from a fixed place in the map `descriptor` with the number that `frozen` has there.
/// The code keeps its length, and the kernel removes the jumps to the next instruction that fill it up.
pub fn fold(code: &mut [bpf_insn], descriptor: RawFd, frozen: &[u8]) {
    // Calls and exits count too, with an offset of zero, which only rules out more.
    let is_jump = |it: &bpf_insn| [BPF_JMP, JMP32].contains(&(u32::from(it.code) & CLASS));
    let jumps = code.iter().enumerate().filter(|(_, it)| is_jump(it));
    let targets: BTreeSet<_> =
        jumps.map(|(at, jump)| (at + 1).wrapping_add_signed(jump.off.into())).collect();
    for at in 0..code.len().saturating_sub(2) {
        let [address, offset, load] = [code[at], code[at + 1], code[at + 2]];
        let register = address.dst_reg();
        let is_foldable = u32::from(address.code) == LOAD_WIDE
            && (u32::from(address.src_reg()), address.imm) == (BPF_PSEUDO_MAP_VALUE, descriptor)
            && u32::from(load.code) & !SIZE == BPF_LDX | MEM
            // The load overwrites the address, so nothing else can use that.
            && (load.src_reg(), load.dst_reg()) == (register, register)
            && !targets.contains(&(at + 2));
        let place = offset.imm.wrapping_add(load.off.into()) as usize;
        if let Some(value) = is_foldable.then(|| read(frozen, place, load.code)).flatten() {
            code[at..at + 3].copy_from_slice(&constant(register, value));
        }
    }
}

fn read(frozen: &[u8], place: usize, load: u8) -> Option<u64> {
    let size = match u32::from(load) & SIZE {
        BPF_B => 1,
        BPF_H => 2,
        BPF_W => 4,
        _ => 8,
    };
    let mut bytes = [0; 8];
    bytes[..size].copy_from_slice(frozen.get(place..)?.get(..size)?);
    Some(u64::from_le_bytes(bytes))
}

/// Three instructions that set `register` to `value`. The third starts an instruction, as the load did,
/// since the program's line numbers may refer to it.
fn constant(register: u8, value: u64) -> [bpf_insn; 3] {
    let instruction = |code: u32, register, imm: u32| bpf_insn {
        code: code as u8,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(register, 0),
        off: 0,
        imm: imm as i32,
    };
    let (nothing, [low, high]) = (instruction(BPF_JMP, 0, 0), [value as u32, (value >> 32) as u32]);
    match high {
        0 => [instruction(BPF_ALU | MOV | BPF_K, register, low), nothing, nothing],
        _ => [instruction(LOAD_WIDE, register, low), instruction(0, 0, high), nothing],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: RawFd = 7;
    const FROZEN: [u8; 9] = [9, 1, 2, 3, 4, 5, 6, 7, 8];

    /// The opcode, the two registers, the offset and the number.
    type Fields = (u32, u8, u8, i16, i32);

    fn folded(code: &[Fields]) -> Vec<Fields> {
        let encode = |&(code, to, from, off, imm): &Fields| bpf_insn {
            code: code as u8,
            _bitfield_align_1: [],
            _bitfield_1: bpf_insn::new_bitfield_1(to, from),
            off,
            imm,
        };
        let mut code: Vec<_> = code.iter().map(encode).collect();
        fold(&mut code, MAP, &FROZEN);
        code.iter().map(|it| (it.code.into(), it.dst_reg(), it.src_reg(), it.off, it.imm)).collect()
    }

    fn load(map: RawFd, size: u32, to: u8, offset: i16) -> [Fields; 3] {
        [(LOAD_WIDE, 3, 2, 0, map), (0, 0, 0, 0, 0), (BPF_LDX | MEM | size, to, 3, offset, 0)]
    }

    #[test]
    fn a_load_of_a_frozen_value_becomes_that_value() {
        let nothing = (BPF_JMP, 0, 0, 0, 0);
        assert_eq!(folded(&load(MAP, BPF_H, 3, 1)), [(0xb4, 3, 0, 0, 0x0201), nothing, nothing]);
        assert_eq!(
            folded(&load(MAP, BPF_DW, 3, 1)),
            [(LOAD_WIDE, 3, 0, 0, 0x0403_0201), (0, 0, 0, 0, 0x0807_0605), nothing]
        );
    }

    #[test]
    fn any_other_load_stays() {
        let jumped_into = [&[(BPF_JMP, 0, 0, 2, 0)], &load(MAP, BPF_B, 3, 0)[..]].concat();
        let (other_map, keeps_address) = (load(8, BPF_B, 3, 0), load(MAP, BPF_B, 4, 0));
        for code in [&jumped_into[..], &other_map, &keeps_address, &load(MAP, BPF_DW, 3, 2)] {
            assert_eq!(folded(code), code);
        }
    }
}
