//! Making and checking the cookie for the segment in the context.

use bytemuck::cast;
use limiter_common::tcp::cookie::{self, Epoch, Handshake};

use super::context::Context;
use crate::{raw::global::global_fn, store::splices};

/// Of the handshake's own cookie, only the terms count.
#[inline(always)]
pub fn make(context: &Context, handshake: Handshake, epoch: Epoch) -> u32 {
    make_cookie(context, cast(handshake), epoch.0)
}

#[inline(always)]
pub fn is_ours(context: &Context, handshake: Handshake, now: Epoch) -> bool {
    make(context, handshake, handshake.epoch(now)) == handshake.cookie
}

global_fn!(
    fn make_cookie(context: &Context, handshake: u64, epoch: u64) -> u32 {
        let (handshake, epoch): (Handshake, _) = (cast(handshake), Epoch(epoch));
        let Some(issuer) = splices::issuer() else { return 0 };
        let [first, second] = &issuer.secrets[epoch.secret_index()];
        let ends = context.segment.ends(&context.packet);
        cookie::make([first.get(), second.get()], &ends, handshake.client, handshake.terms(), epoch)
    }
);
