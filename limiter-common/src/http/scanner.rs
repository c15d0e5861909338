//! Whether some bytes start a request, and if so its method, its path and the headers that matter.

use bytemuck::Zeroable;

use super::{
    path::Path,
    text::{Digest, MAX_HEADERS},
    value::{Identity, Value},
};

pub const LONGEST_METHOD: u32 = 24;
const VERSION: &str = "HTTP/";
/// The method of the line with which HTTP/2 starts.
pub const HTTP2_OPENING: &str = "PRI";
const USUAL_METHODS: [Digest; 7] = [
    Digest::of("GET"),
    Digest::of("HEAD"),
    Digest::of("POST"),
    Digest::of("PUT"),
    Digest::of("PATCH"),
    Digest::of("DELETE"),
    Digest::of("OPTIONS"),
];

#[derive(Clone, Copy, Eq, PartialEq, Zeroable)]
#[repr(u8)]
enum Stage {
    Method = 0,
    BeforeTarget,
    Path,
    Query,
    Version,
    RestOfLine,
    Name,
    Value,
    Done,
    NoRequest,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Scanner {
    stage: Stage,
    wants_headers: bool,
    method_has_lower_case: bool,
    method_length: u32,
    pub method: Digest,
    /// The version or the header's name, so far.
    word: Digest,
    word_length: u32,
    /// Whose value is being read.
    header: usize,
    value: Value,
    /// The last value of each header that was asked for.
    pub identities: [Identity; MAX_HEADERS],
    pub path: Path,
}

/// Some servers split the request line at any of these.
#[inline(always)]
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0x0b | 0x0c)
}

impl Scanner {
    #[inline(always)]
    pub fn begin(&mut self, wants_headers: bool) {
        (self.stage, self.wants_headers, self.method_has_lower_case) =
            (Stage::Method, wants_headers, false);
        (self.method, self.method_length) = (Digest(0), 0);
        self.enter(Stage::Method);
        self.identities.fill(Identity::MISSING);
    }

    /// `headers` are the names whose values are wanted. Returns whether more bytes are.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8, headers: &[Digest; MAX_HEADERS]) -> bool {
        match self.stage {
            Stage::Method => self.feed_method(byte),
            Stage::BeforeTarget if is_blank(byte) => {}
            Stage::BeforeTarget | Stage::Path | Stage::Query => self.feed_target(byte),
            Stage::Version => self.feed_version(byte),
            Stage::RestOfLine if byte == b'\n' => self.enter(Stage::Name),
            Stage::Name => self.feed_name(byte, headers),
            Stage::Value => self.feed_value(byte),
            Stage::RestOfLine | Stage::Done | Stage::NoRequest => {}
        }
        !matches!(self.stage, Stage::Done | Stage::NoRequest)
    }

    /// Once there are no more bytes. A line that is cut off counts only if it looks quite usual, so
    /// that a piece of a body is not taken for one.
    #[inline(always)]
    pub fn is_request(&self) -> bool {
        match self.stage {
            Stage::Method | Stage::BeforeTarget | Stage::NoRequest => false,
            Stage::Path | Stage::Query | Stage::Version => {
                self.has_usual_method() && self.path.is_rooted()
            }
            _ => true,
        }
    }

    #[inline(always)]
    fn has_usual_method(&self) -> bool {
        !self.method_has_lower_case && USUAL_METHODS.contains(&self.method)
    }

    #[inline(always)]
    fn enter(&mut self, stage: Stage) {
        (self.stage, self.word, self.word_length) = (stage, Digest(0), 0);
    }

    #[inline(always)]
    fn feed_method(&mut self, byte: u8) {
        let is_name = byte.is_ascii_alphabetic() || byte == b'-' || byte == b'_';
        if is_name && self.method_length < LONGEST_METHOD {
            self.method_has_lower_case |= byte.is_ascii_lowercase();
            (self.method, self.method_length) = (self.method.with(byte), self.method_length + 1);
        } else if self.method_length == 0 && (is_blank(byte) || byte == b'\r' || byte == b'\n') {
            // Servers skip empty lines before a request.
        } else if is_blank(byte) && self.method != const { Digest::of(HTTP2_OPENING) } {
            self.stage = Stage::BeforeTarget;
            self.path.begin();
        } else {
            self.stage = Stage::NoRequest;
        }
    }

    #[inline(always)]
    fn feed_target(&mut self, byte: u8) {
        let ends_target = byte <= b' ';
        if self.stage != Stage::Query {
            if ends_target || byte == b'?' || byte == b'#' {
                self.path.finish();
                self.stage = Stage::Query;
            } else {
                self.path.feed(byte);
                self.stage = Stage::Path;
            }
        }
        if ends_target {
            self.stage = Stage::Version;
            self.feed_version(byte);
        }
    }

    #[inline(always)]
    fn feed_version(&mut self, byte: u8) {
        if self.word_length == 0 && is_blank(byte) {
            return;
        }
        if byte <= b' ' {
            // HTTP/0.9 has no version, and servers still answer it.
            let is_old = self.word_length == 0 && matches!(byte, b'\r' | b'\n');
            let is_get = self.method == const { Digest::of("GET") } && self.is_request();
            self.stage = if is_old && is_get { Stage::Done } else { Stage::NoRequest };
            return;
        }
        (self.word, self.word_length) = (self.word.with(byte), self.word_length + 1);
        if self.word_length == VERSION.len() as u32 {
            self.stage = match self.word == const { Digest::of(VERSION) } {
                true if self.wants_headers => Stage::RestOfLine,
                true => Stage::Done,
                false => Stage::NoRequest,
            };
        }
    }

    #[inline(always)]
    fn feed_name(&mut self, byte: u8, headers: &[Digest; MAX_HEADERS]) {
        match byte {
            b'\r' => {}
            b'\n' => self.enter(if self.word_length == 0 { Stage::Done } else { Stage::Name }),
            b':' => match headers.iter().position(|&name| name == self.word) {
                Some(header) if self.word_length != 0 => {
                    (self.stage, self.header, self.value) = (Stage::Value, header, Value::zeroed());
                    // If this line is cut off, an earlier one is not to be believed in its place.
                    self.identities[header % MAX_HEADERS] = Identity::MISSING;
                }
                _ => self.stage = Stage::RestOfLine,
            },
            _ => (self.word, self.word_length) = (self.word.with(byte), self.word_length + 1),
        }
    }

    #[inline(always)]
    fn feed_value(&mut self, byte: u8) {
        match byte {
            b',' => self.value = Value::zeroed(),
            b'\n' => {
                self.identities[self.header % MAX_HEADERS] = self.value.finish();
                self.enter(Stage::Name);
            }
            _ => self.value.feed(byte),
        }
    }
}
