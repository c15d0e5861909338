//! A request's header fields. This is all that must be kept while they go on in later segments.

use bytemuck::Zeroable;

use super::{
    body::Announced,
    forwarded::Forwarded,
    text::{HeaderName, MAX_HEADERS},
    value::{Identity, Value},
};

#[derive(Clone, Copy, Eq, PartialEq, Zeroable)]
#[repr(u8)]
enum Stage {
    RestOfLine = 0,
    Name,
    Value,
}

const FORWARDED: HeaderName = HeaderName::of("Forwarded");
/// It always ends in a port, and has no brackets round an IPv6 address.
const CLOUDFRONT_VIEWER_ADDRESS: HeaderName = HeaderName::of("CloudFront-Viewer-Address");

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Fields {
    stage: Stage,
    has_name: bool,
    /// A comma has ended the value. The next one replaces it, unless that is empty (RFC 9110, section 5.6.1).
    has_ended: bool,
    forwarded: Forwarded,
    /// Whose value is being read.
    header: usize,
    name: HeaderName,
    value: Value,
    pub announced: Announced,
    /// The last value of each header that was asked for.
    pub identities: [Identity; MAX_HEADERS],
}

impl Fields {
    /// It starts anywhere in the request line.
    #[inline(always)]
    pub fn begin(&mut self) {
        (self.stage, self.name, self.announced) =
            (Stage::RestOfLine, HeaderName::EMPTY, Announced::zeroed());
        self.identities.fill(Identity::MISSING);
    }

    /// `wanted` are the names whose values are kept. False at the empty line that ends them all.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8, wanted: &[HeaderName; MAX_HEADERS]) -> bool {
        match (self.stage, byte) {
            (Stage::Name, b'\n') if !self.has_name => return false,
            (stage, b'\n') => {
                if stage == Stage::Value {
                    let named = self.value.finish(self.name == CLOUDFRONT_VIEWER_ADDRESS);
                    self.identities[self.header % MAX_HEADERS] = self.forwarded.finish(named);
                }
                (self.stage, self.name, self.has_name) = (Stage::Name, HeaderName::EMPTY, false);
            }
            (Stage::RestOfLine, _) => self.announced.feed(self.name, byte),
            (Stage::Name, b'\r') => {}
            (Stage::Name, b':') => self.end_name(wanted),
            (Stage::Name, _) => (self.name, self.has_name) = (self.name.with(byte), true),
            (Stage::Value, _) if self.is_part_of_value(byte) => self.value.feed(byte),
            (Stage::Value, _) => {}
        }
        true
    }

    #[inline(always)]
    fn is_part_of_value(&mut self, byte: u8) -> bool {
        if self.name == FORWARDED {
            return self.forwarded.feed(byte, &mut self.value);
        } else if byte == b',' {
            self.has_ended = true;
        } else if byte > b' ' && core::mem::take(&mut self.has_ended) {
            self.value = Value::zeroed();
        }
        byte != b','
    }

    #[inline(always)]
    fn end_name(&mut self, wanted: &[HeaderName; MAX_HEADERS]) {
        match wanted.iter().position(|&name| name == self.name) {
            Some(header) if self.has_name => {
                (self.stage, self.header, self.value) = (Stage::Value, header, Value::zeroed());
                (self.has_ended, self.forwarded) = (false, Forwarded::zeroed());
                // If this line is cut off, an earlier one is not to be believed in its place.
                self.identities[header % MAX_HEADERS] = Identity::MISSING;
            }
            _ => self.stage = Stage::RestOfLine,
        }
    }
}
