//! The maps that the agent also uses, made from their declarations in [`limiter_common::maps`].
//! A map that only the kernel uses is declared beside its owner.

use aya_ebpf::maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray};
use limiter_common::maps::prelude::*;

use crate::raw::{
    atomic::Word,
    maps::{ReadOnly, Slots, words},
    ring::Ring,
};

/// The kernel works on every map's memory in place, however the agent reaches it.
type CopiedWord = Word;
type Writable<T> = T;

words!(
    /// A [`Bucket`] in a map.
    pub struct LiveBucket { state, refusal_ends, unsynced }
);

macro_rules! define {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $how:ident $arguments:tt;)+) => {
        $($crate::shared::maps::define!(@one $(#[$doc])* $name: $type = $how $arguments);)+
    };
    (@one $(#[$doc:meta])* $name:ident: $type:ty = entries($entries:expr, $flags:expr)) => {
        $(#[$doc])*
        #[aya_ebpf::macros::map]
        pub static $name: $type = <$type>::with_max_entries($entries, $flags);
    };
    (@one $(#[$doc:meta])* $name:ident: $type:ty = section($section:literal)) => {
        $(#[$doc])*
        #[expect(unsafe_code, reason = "the agent finds it by these names")]
        #[unsafe(link_section = $section)]
        #[unsafe(no_mangle)]
        pub static $name: $type = bytemuck::zeroed();
    };
}
pub(crate) use define;

limiter_common::shared_maps!(define);
