//! The methods, paths and headers that a policy's rules name.

use bytemuck::{Pod, Zeroable};

use super::{
    path::Path,
    scanner::Scanner,
    text::{Digest, HeaderName, MAX_HEADERS},
};
use crate::rule::RuleSet;

pub const MAX_PATTERNS: usize = 256;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
struct Test(u32);

impl Test {
    const METHOD: Self = Self(0);
    const PATH: Self = Self(1);
    const PREFIX: Self = Self(2);
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pattern {
    test: Test,
    length: u32,
    digest: Digest,
    pub rule: RuleSet,
}

impl Pattern {
    pub fn method(name: &str, rule: RuleSet) -> Self {
        Self { test: Test::METHOD, length: 0, digest: Digest::of(name), rule }
    }

    /// It is read as a request's would be. A final `*` makes it a prefix.
    pub fn path(text: &str, rule: RuleSet) -> Self {
        let (mut path, prefix) = (Path::zeroed(), text.strip_suffix('*'));
        path.begin();
        prefix.unwrap_or(text).bytes().for_each(|byte| path.feed(byte));
        path.finish();
        let (length, digest) = path.summary(prefix.is_some());
        let test = if prefix.is_some() { Test::PREFIX } else { Test::PATH };
        Self { test, length: length as u32, digest, rule }
    }

    #[inline(always)]
    pub fn is_method(&self) -> bool {
        self.test == Test::METHOD
    }

    #[inline(always)]
    pub fn matches(&self, request: &Scanner) -> bool {
        let (path, length) = (&request.path, self.length as usize);
        match self.test {
            Test::METHOD => request.method == self.digest,
            _ if path.may_be_anything() => true,
            Test::PATH => path.is(length, self.digest),
            _ => path.starts_with(length, self.digest),
        }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Patterns {
    /// The rules that name no method, those that name no path, and those that key by a header.
    pub any_method: RuleSet,
    pub any_path: RuleSet,
    pub by_header: RuleSet,
    pub headers: [HeaderName; MAX_HEADERS],
    pub count: u64,
    pub list: [Pattern; MAX_PATTERNS],
}
