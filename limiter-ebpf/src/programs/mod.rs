//! The entry points: the programs that the agent attaches to [`hooks`], and the [`control`] program,
//! through which it changes buckets.

mod control;
mod hooks;
