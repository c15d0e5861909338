//! One comma-separated value of a header: an IP address if it is one, and otherwise its digest.

use bytemuck::{Pod, Zeroable};

use super::text::hex_digit;
use crate::state::{Address, Family};

const GROUPS: u32 = 8;
const PORT_DIGITS: u32 = 5;
/// In place of the last byte, when that was the second colon of `::`. No blank is ever fed.
const GAP: u8 = b' ';
const NOT_DECIMAL: u32 = 1000;

/// Whom a header names.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    pub address: Address,
    pub family: Family,
    padding: u32,
}

impl Identity {
    pub const MISSING: Self = Self::new(Address([0, 0]), Family::TEXT);

    /// For a `Forwarded` header that no proxy would write, so that the client must have.
    pub const MALFORMED: Self = Self::new(Address([1, 0]), Family::TEXT);

    /// In place of a value that was out of sight. `connection` is a digest.
    pub const fn unseen(connection: u64) -> Self {
        Self::new(Address([0, connection | 1]), Family::TEXT)
    }

    pub const fn new(address: Address, family: Family) -> Self {
        Self { address, family, padding: 0 }
    }
}

/// Reads `1.2.3.4`, `1.2.3.4:80`, `2001:db8::1`, `[2001:db8::1]:80` and `fe80::1%eth0`, in quotes or not.
/// A port may be obfuscated, as in `1.2.3.4:_a` (RFC 7239, section 6.3). Blanks do not count.
///
/// CloudFront and some Java proxies put a port after an IPv6 address with no brackets. A last number is taken
/// for a port if it cannot be a group: it has five digits, or the address is whole without it.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Value {
    /// Every node of a fleet, and every release, must make the same.
    digest: [u64; 2],
    /// The groups before `::` from the left, and those after it from the right.
    head: [u64; 2],
    tail: [u64; 2],
    groups: u32,
    dotted: u32,
    dots: u32,
    /// The number in hand, read both ways.
    hex: u32,
    decimal: u32,
    digits: u32,
    last_byte: u8,
    has_gap: bool,
    /// The number in hand has a hexadecimal letter.
    has_letter: bool,
    is_in_port: bool,
    /// In a zone or an obfuscated port, where any character may stand.
    is_in_name: bool,
    is_text: bool,
}

impl Value {
    #[inline(always)]
    pub fn feed(&mut self, byte: u8) {
        if byte <= b' ' {
            return;
        }
        let [first, second] = self.digest;
        let mix = |word: u64, factor: u64| word.wrapping_mul(factor).rotate_left(31);
        let first = mix(first ^ u64::from(byte), 0x9e37_79b9_7f4a_7c15);
        self.digest = [first ^ second, mix(second.wrapping_add(first), 0xc2b2_ae3d_27d4_eb4f)];

        if byte == b'"' || self.is_in_name {
            return;
        }
        let last = core::mem::replace(&mut self.last_byte, byte);
        match (byte, hex_digit(byte)) {
            (b'_', _) if self.is_in_port && last == b':' => self.is_in_name = true,
            _ if self.is_in_port => self.is_text |= !matches!(byte, b'0'..=b':'),
            (b'%', _) if self.dots == 0 => (self.is_in_port, self.is_in_name) = (true, true),
            (_, Some(digit)) => self.add_digit(digit.into()),
            (b'[', _) if last == 0 => {}
            (b']', _) => self.is_in_port = true,
            (b':', _) if self.dots != 0 || last == GAP => self.is_in_port = true,
            (b':', _) if last == b':' => {
                self.is_text |= self.has_gap;
                (self.has_gap, self.last_byte) = (true, GAP);
            }
            (b':', _) => self.end_group(),
            (b'.', _) => self.end_octet(),
            _ => self.is_text = true,
        }
    }

    /// Whether it is plain by now that this is no address.
    #[inline(always)]
    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// `ends_in_port` is for a header that always has a port, which settles what `2001:db8::1:443` means.
    #[inline(always)]
    pub fn finish(&mut self, ends_in_port: bool) -> Identity {
        if self.dots == 0 {
            let is_whole = self.groups + u32::from(self.has_gap) == GROUPS;
            let may_be_port = !self.is_in_port && !self.has_letter && self.digits <= PORT_DIGITS;
            if may_be_port && (ends_in_port || is_whole || self.digits == PORT_DIGITS) {
                self.digits = 0;
            }
            self.end_group();
        } else {
            self.end_octet();
            self.is_text |= self.dots != 4;
            if self.groups == 0 && !self.has_gap {
                (self.groups, self.has_gap, self.tail[1]) = (1, true, 0xffff);
            }
            self.add_group(self.dotted >> 16);
            self.add_group(self.dotted & 0xffff);
        }
        let [high, low] = [self.head[0] | self.tail[0], self.head[1] | self.tail[1]];
        if self.is_text || self.groups > GROUPS || self.has_gap == (self.groups == GROUPS) {
            Identity::new(Address(self.digest), Family::TEXT)
        } else if high == 0 && low >> 32 == 0xffff {
            Identity::new(Address::v4((low as u32).to_be_bytes()), Family::V4)
        } else {
            Identity::new(Address([high.to_be(), low.to_be()]), Family::V6)
        }
    }

    #[inline(always)]
    fn add_digit(&mut self, digit: u32) {
        self.hex = (self.hex << 4 | digit) & 0xffff;
        self.decimal =
            if digit < 10 { (self.decimal * 10 + digit).min(NOT_DECIMAL) } else { NOT_DECIMAL };
        self.digits += 1;
        self.has_letter |= digit >= 10;
    }

    #[inline(always)]
    fn end_octet(&mut self) {
        self.is_text |= !(1..=4).contains(&self.digits) || self.decimal > 255;
        (self.dotted, self.dots) = (self.dotted << 8 | (self.decimal & 0xff), self.dots + 1);
        (self.hex, self.decimal, self.digits) = (0, 0, 0);
    }

    #[inline(always)]
    fn end_group(&mut self) {
        self.is_text |= self.digits > 4;
        if self.digits != 0 {
            self.add_group(self.hex);
        }
        (self.hex, self.decimal, self.digits, self.has_letter) = (0, 0, 0, false);
    }

    #[inline(always)]
    fn add_group(&mut self, group: u32) {
        let (group, [high, low]) = (u64::from(group), self.tail);
        let placed = group << (48 - 16 * (self.groups % 4));
        match self.groups {
            _ if self.has_gap => self.tail = [high << 16 | low >> 48, low << 16 | group],
            ..4 => self.head = [self.head[0] | placed, 0],
            _ => self.head[1] |= placed,
        }
        self.groups += 1;
    }
}
