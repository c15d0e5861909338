//! The small kinds of value. An error is the cause in words; the caller adds the place.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use limiter_common::time::Span;
use strum::VariantNames;

use crate::text::{listed, nearest, quoted};

pub type Parsed<T> = Result<T, String>;

pub const TRUE: [&str; 4] = ["true", "yes", "on", "1"];
pub const FALSE: [&str; 4] = ["false", "no", "off", "0"];

pub fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        word if TRUE.contains(&word) => Ok(true),
        word if FALSE.contains(&word) => Ok(false),
        _ => Err(format!("{} is neither true nor false", quoted(text))),
    }
}

pub fn whole_number<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Parsed<T> {
    let number = text.replace('_', "").parse().ok().filter(|number| range.contains(number));
    number.and_then(|number| T::try_from(number).ok()).ok_or_else(|| {
        format!("{} is not a whole number from {} to {}", quoted(text), range.start(), range.end())
    })
}

/// `24` or `/24`.
pub fn prefix_length(text: &str, most: u64) -> Parsed<u8> {
    whole_number(text.trim_start_matches('/'), 0..=most)
}

/// One of an enum's names, in any letter case.
pub fn choice<T: FromStr + VariantNames>(text: &str) -> Parsed<T> {
    let name = text.to_lowercase().replace(['_', ' '], "-");
    name.parse().map_err(|_| not_a_choice(text, T::VARIANTS))
}

/// The error for a `text` that is none of `names`.
pub fn not_a_choice(text: &str, names: &[&str]) -> String {
    let choices = listed(names, "or");
    match nearest(text, names.iter().copied()) {
        Some(meant) => format!("{} is not {choices}; did you mean {meant}?", quoted(text)),
        None => format!("{} is not {choices}", quoted(text)),
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!(
            "in {}, M could be minutes or months; write min or month",
            quoted(text)
        ));
    }
    let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
        format!("{} is not a duration such as 500ms, 30s, 10min or 1day", quoted(text))
    })?;
    let fits = (Duration::from_millis(1)..Span::MAX.into()).contains(&duration);
    fits.then_some(duration)
        .ok_or_else(|| format!("{} is not between 1ms and 9 years", quoted(text)))
}
