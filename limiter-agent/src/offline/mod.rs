//! Running a capture through the rules, attached to nothing.

pub mod replay;
pub mod suggest;
