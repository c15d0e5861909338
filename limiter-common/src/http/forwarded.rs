//! The `Forwarded` header (RFC 7239), of which the `for` parameter of the last element names the client.
//!
//! A client can write the earlier elements, and may choose the `host` in the last. Whatever it does with
//! quotes or a second `for` to pass its own text off as the proxy's makes the header malformed.

use bytemuck::Zeroable;

use super::value::{Identity, Value};

const FOR: u32 = u32::from_be_bytes(*b"\0for");

#[derive(Clone, Copy, Eq, PartialEq, Zeroable)]
#[repr(u8)]
enum Stage {
    Name = 0,
    Node,
    /// Another parameter's value, or the port of an obfuscated node.
    Skipped,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Forwarded {
    /// The last four letters of the parameter's name.
    name: u32,
    stage: Stage,
    is_quoted: bool,
    is_escaped: bool,
    /// A comma has ended the element. The next one replaces it, unless that is empty.
    has_ended: bool,
    /// How many `for` parameters the element has.
    nodes: u32,
    has_stray_escape: bool,
}

impl Forwarded {
    /// Returns whether the byte belongs to the client's name, and so is for `value`.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8, value: &mut Value) -> bool {
        if self.has_ended && byte > b' ' && byte != b',' {
            (*value, self.has_ended, self.nodes) = (Value::zeroed(), false, 0);
        }
        match (self.stage, byte) {
            (stage, _) if core::mem::take(&mut self.is_escaped) => return stage == Stage::Node,
            (_, b'\\') if self.is_quoted => self.is_escaped = true,
            (_, b'\\') => self.has_stray_escape = true,
            (_, b'"') => self.is_quoted = !self.is_quoted,
            (_, b',' | b';') if !self.is_quoted => {
                (self.stage, self.name) = (Stage::Name, 0);
                self.has_ended |= byte == b',';
            }
            (_, ..=b' ') | (Stage::Skipped, _) => {}
            (Stage::Name, b'=') => {
                if self.nodes == 0 {
                    *value = Value::zeroed();
                }
                self.nodes += u32::from(self.name == FOR);
                self.stage = if self.name == FOR { Stage::Node } else { Stage::Skipped };
            }
            (Stage::Name, _) => {
                self.name = self.name << 8 | u32::from(byte | 0x20);
                // Some proxies are set up to send a bare address.
                return self.nodes == 0;
            }
            (Stage::Node, b':') if value.is_text() => self.stage = Stage::Skipped,
            (Stage::Node, _) => return true,
        }
        false
    }

    /// `named` is what the bytes that [`Forwarded::feed`] chose have come to.
    #[inline(always)]
    pub fn finish(&self, named: Identity) -> Identity {
        if self.is_quoted || self.has_stray_escape || self.nodes > 1 {
            Identity::MALFORMED
        } else {
            named
        }
    }
}
