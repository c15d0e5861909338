//! Lines, as every form of list has them.

/// Each line with its offset. A lone CR ends one too, or a comment would swallow the whole list.
pub fn split(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    lines.map(|line| (line.as_ptr().addr() - text.as_ptr().addr(), line))
}

/// Lists that were joined with `cat` have byte-order marks inside.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}')
}

/// Blank, or only a comment.
pub fn is_remark(line: &str) -> bool {
    trim(line).chars().next().is_none_or(|first| matches!(first, '#' | ';'))
}
