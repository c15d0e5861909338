//! Putting values into words for people.

use std::{
    fmt::{self, Display, Write},
    time::Duration,
};

/// Users' text, with whatever a terminal would obey spelled out.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut shown = String::new();
        for character in self.0.chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                write!(shown, "{}", character.escape_debug())?;
            } else {
                shown.push(character);
            }
        }
        formatter.pad(&shown)
    }
}

/// Users' text in quotes, cut short if it would swamp a message or give away a password.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    let public = before_password(text);
    let start = &public[..public.floor_char_boundary(LONGEST)];
    format!("\"{}{}\"", Printable(start), if start.len() < text.len() { "…" } else { "" })
}

/// All of `text`, or only up to the scheme of a URL in it that may hold a password.
pub fn before_password(text: &str) -> &str {
    let may_be_secret = |&at: &usize| text[at..].contains('@') || text[at..].contains("pass");
    text.find("://").filter(may_be_secret).map_or(text, |at| &text[..at + "://".len()])
}

/// `a`, `a and b`, or `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl Display>, conjunction: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}

/// `1 packet`, `2 packets`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match (count, noun.ends_with('x')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{count} {noun}{ending}")
}

/// Without the length if it is one address.
pub fn prefix(prefix: &ipnet::IpNet) -> String {
    let single = prefix.prefix_len() == prefix.max_prefix_len();
    if single { prefix.addr().to_string() } else { prefix.to_string() }
}

pub fn duration(duration: Duration) -> impl Display {
    humantime::format_duration(duration)
}

/// `a second`, or `every 20m`.
pub fn each(period: Duration) -> String {
    match period.as_secs_f64() {
        1.0 => "a second".into(),
        60.0 => "a minute".into(),
        3600.0 => "an hour".into(),
        86_400.0 => "a day".into(),
        _ => format!("every {}", duration(period)),
    }
}

/// Rounded up to a whole one.
pub fn seconds(seconds: f64) -> impl Display {
    duration(Duration::from_secs(seconds.ceil() as u64))
}

/// The choice that `typed` most likely stands for, if any is close.
pub fn nearest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = choices.into_iter().map(|choice| (strsim::jaro_winkler(&typed, choice), choice));
    let (score, choice) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then_some(choice)
}
