//! Reading the start of an HTTP/1 request, and what rules ask of it.
//!
//! The readers take a byte at a time and keep all their state in themselves, so the verifier checks
//! one step and not every way through a request.

mod body;
mod fields;
mod flow;
mod forwarded;
mod head;
mod path;
mod patterns;
mod proxy;
mod response;
mod scanner;
mod text;
mod value;

pub use self::{
    body::{BODIES, Body},
    flow::Flow,
    head::{HEADS, Head},
    path::LONGEST_PATH,
    patterns::{MAX_PATTERNS, Pattern, Patterns},
    response::{LONGEST_BODY, Piece, Response},
    scanner::{HTTP2_OPENING, LONGEST_METHOD, Scanner},
    text::{Digest, HeaderName, MAX_HEADERS, WINDOW},
    value::Identity,
};
