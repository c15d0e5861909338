//! Whether some bytes start a request, and if so its method, its path and the headers that matter.

use bytemuck::Zeroable;

use super::{
    fields::Fields,
    path::Path,
    proxy::{Progress, ProxyHeader},
    text::{Digest, HeaderName, MAX_HEADERS},
};

/// Of a method that a rule names, or that a client sends with no proxy between.
pub const LONGEST_METHOD: u32 = 24;
/// A little less than the smallest segment that TCP has by default.
const LONG_LINE: u32 = 500;
const VERSION: &str = "HTTP/";
/// The method of the line with which HTTP/2 starts, whose target is `*`.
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
    /// The PROXY protocol, in each of its versions.
    ProxyLine,
    ProxyHeader,
    BeforeTarget,
    Path,
    Query,
    Version,
    Fields,
    Done,
    NoRequest,
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Scanner {
    stage: Stage,
    wants_headers: bool,
    method_has_lower_case: bool,
    /// Of the method and the target, so far.
    line_length: u32,
    pub method: Digest,
    /// As much of it as has come.
    version: Digest,
    version_length: u32,
    proxy: ProxyHeader,
    pub fields: Fields,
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
        (self.wants_headers, self.version, self.version_length) = (wants_headers, Digest(0), 0);
        self.expect_method();
        self.fields.begin();
    }

    /// Goes on with a request whose head began in an earlier segment.
    #[inline(always)]
    pub fn resume(&mut self, method: Digest, fields: &Fields) {
        (self.stage, self.method) = (Stage::Fields, method);
        self.fields = *fields;
    }

    /// `headers` are the names whose values are wanted. Returns whether more bytes are.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8, headers: &[HeaderName; MAX_HEADERS]) -> bool {
        match self.stage {
            Stage::Method => self.feed_method(byte),
            Stage::ProxyLine if byte == b'\n' => self.expect_method(),
            Stage::ProxyHeader => match self.proxy.feed(byte) {
                Progress::Inside => {}
                Progress::Ended => self.expect_method(),
                Progress::NoHeader => self.stage = Stage::NoRequest,
            },
            Stage::BeforeTarget if is_blank(byte) => {}
            Stage::BeforeTarget if self.starts_http2(byte) => self.stage = Stage::NoRequest,
            Stage::BeforeTarget if self.starts_proxy_line(byte) => self.stage = Stage::ProxyLine,
            Stage::BeforeTarget | Stage::Path | Stage::Query => self.feed_target(byte),
            Stage::Version => self.feed_version(byte),
            Stage::Fields if !self.fields.feed(byte, headers) => self.stage = Stage::Done,
            Stage::ProxyLine | Stage::Fields | Stage::Done | Stage::NoRequest => {}
        }
        !matches!(self.stage, Stage::Done | Stage::NoRequest)
    }

    /// For a request: whether its head goes on. If so, only its header fields are read from here.
    #[inline(always)]
    pub fn awaits_fields(&mut self) -> bool {
        if self.stage != Stage::Done {
            self.stage = Stage::Fields;
        }
        self.stage == Stage::Fields
    }

    /// Whether it has read a request as far as was wanted.
    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.stage == Stage::Done
    }

    /// Once there are no more bytes. A line that is cut off counts only if it looks quite usual, so
    /// that a piece of a body is not taken for one. A proxy sends a short line in one piece, and may send a
    /// long one with any method.
    #[inline(always)]
    pub fn is_request(&self) -> bool {
        match self.stage {
            Stage::Method | Stage::BeforeTarget | Stage::NoRequest => false,
            Stage::ProxyLine | Stage::ProxyHeader => false,
            Stage::Path | Stage::Query | Stage::Version => {
                let is_proxys = self.wants_headers && self.line_length >= LONG_LINE;
                (is_proxys || self.has_usual_method()) && self.path.is_rooted()
            }
            Stage::Fields | Stage::Done => true,
        }
    }

    #[inline(always)]
    fn has_usual_method(&self) -> bool {
        !self.method_has_lower_case && USUAL_METHODS.contains(&self.method)
    }

    #[inline(always)]
    fn expect_method(&mut self) {
        (self.stage, self.method_has_lower_case) = (Stage::Method, false);
        (self.method, self.line_length) = (Digest(0), 0);
    }

    /// The word goes on with TCP4, TCP6 or UNKNOWN, which are no targets.
    #[inline(always)]
    fn starts_proxy_line(&self, byte: u8) -> bool {
        self.method == const { Digest::of("PROXY") } && matches!(byte, b'T' | b'U')
    }

    #[inline(always)]
    fn starts_http2(&self, byte: u8) -> bool {
        self.method == const { Digest::of(HTTP2_OPENING) } && byte == b'*'
    }

    #[inline(always)]
    fn feed_method(&mut self, byte: u8) {
        let is_name = byte.is_ascii_alphabetic() || byte == b'-' || byte == b'_';
        // A proxy passes on whatever method its client has made up.
        if (is_name && self.line_length < LONGEST_METHOD)
            || (self.wants_headers && byte.is_ascii_graphic())
        {
            self.method_has_lower_case |= byte.is_ascii_lowercase();
            (self.method, self.line_length) = (self.method.with(byte), self.line_length + 1);
        } else if self.line_length == 0 && (is_blank(byte) || byte == b'\r' || byte == b'\n') {
            // Servers skip empty lines before a request.
        } else if self.line_length == 0 && byte == 0 {
            (self.stage, self.proxy) = (Stage::ProxyHeader, ProxyHeader::zeroed());
        } else if is_blank(byte) {
            self.stage = Stage::BeforeTarget;
            self.path.begin();
        } else {
            self.stage = Stage::NoRequest;
        }
    }

    #[inline(always)]
    fn feed_target(&mut self, byte: u8) {
        let ends_target = byte <= b' ';
        self.line_length += 1;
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
        if self.version_length == 0 && is_blank(byte) {
            return;
        }
        if byte <= b' ' {
            // HTTP/0.9 has no version, and servers still answer it.
            let is_old = self.version_length == 0 && matches!(byte, b'\r' | b'\n');
            let is_get = self.method == const { Digest::of("GET") } && self.is_request();
            self.stage = if is_old && is_get { Stage::Done } else { Stage::NoRequest };
            return;
        }
        (self.version, self.version_length) = (self.version.with(byte), self.version_length + 1);
        if self.version_length == VERSION.len() as u32 {
            self.stage = match self.version == const { Digest::of(VERSION) } {
                true if self.wants_headers => Stage::Fields,
                true => Stage::Done,
                false => Stage::NoRequest,
            };
        }
    }
}
