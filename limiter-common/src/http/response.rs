//! A rule's response, made ready by the agent but for the number in `Retry-After`.

use bytemuck::{Pod, Zeroable};

/// The whole response then fits the smallest packet that IPv6 promises to carry.
pub const LONGEST_BODY: usize = 1000;
const END_OF_HEAD: &[u8; 4] = b"\r\n\r\n";

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub length: u32,
    /// Its part of a checksum, were it to start at an even offset.
    pub sum: u32,
}

impl Piece {
    fn of(bytes: &[u8]) -> Self {
        let word = |pair: &[u8]| u16::from_ne_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
        Self {
            length: bytes.len() as u32,
            sum: bytes.chunks(2).map(|pair| u32::from(word(pair))).sum(),
        }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Response {
    pub head: Piece,
    pub tail: Piece,
    /// The start of the tail, for a HEAD request.
    pub tail_without_body: Piece,
    /// Up to the value of `Retry-After`, which is the last header.
    pub head_bytes: [u8; 256],
    /// The empty line and the body.
    pub tail_bytes: [u8; 1024],
}

impl Response {
    /// Panics if either is too long.
    pub fn new(head: &[u8], body: &[u8]) -> Self {
        let (mut response, tail_length) = (Self::zeroed(), END_OF_HEAD.len() + body.len());
        response.head_bytes[..head.len()].copy_from_slice(head);
        response.tail_bytes[..END_OF_HEAD.len()].copy_from_slice(END_OF_HEAD);
        response.tail_bytes[END_OF_HEAD.len()..tail_length].copy_from_slice(body);
        response.head = Piece::of(head);
        response.tail = Piece::of(&response.tail_bytes[..tail_length]);
        response.tail_without_body = Piece::of(END_OF_HEAD);
        response
    }
}
