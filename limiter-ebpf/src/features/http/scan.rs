//! Feeding a segment's bytes to the scanner.

use limiter_common::http::WINDOW;

use super::exchange::{CHUNK, Exchange};
use crate::{
    raw::{frame::Frame, global::global_fn, tc::TcFrame},
    shared::policy::patterns,
};

/// Enough for a GRO frame of 64 KiB.
const MOST_WINDOWS: u32 = 16;

global_fn!(
    /// Whether the segment starts a request. It reads one window at most.
    pub fn start(frame: TcFrame, exchange: &mut Exchange, wants_headers: bool) -> bool {
        exchange.scanner.begin(wants_headers);
        scan_window(frame, exchange);
        exchange.scanner.is_request()
    }
);

global_fn!(
    /// Reads on to the end of the request's head. False if the segment ends first.
    pub fn finish(frame: TcFrame, exchange: &mut Exchange) -> bool {
        for _ in 0..MOST_WINDOWS {
            if !exchange.scanner.awaits_fields() || !scan_window(frame, exchange) {
                break;
            }
        }
        !exchange.scanner.awaits_fields()
    }
);

global_fn!(
    /// False once there is no more to read, as with the next two.
    fn scan_window(frame: TcFrame, exchange: &mut Exchange) -> bool {
        (0..WINDOW / CHUNK).all(|_| scan_chunk(frame, exchange))
    }
);

global_fn!(
    fn scan_chunk(frame: TcFrame, exchange: &mut Exchange) -> bool {
        let offset = exchange.offset;
        let length = exchange.end.saturating_sub(offset).min(CHUNK);
        (exchange.head_end, exchange.offset) = (offset, offset + length);
        frame.load(offset, length, &mut exchange.chunk)
            && (0..CHUNK).all(|index| index < length && scan_byte(exchange, index))
    }
);

global_fn!(
    fn scan_byte(exchange: &mut Exchange, index: u32) -> bool {
        exchange.head_end += 1;
        exchange.scanner.feed(exchange.chunk[(index % CHUNK) as usize], &patterns().headers)
    }
);
