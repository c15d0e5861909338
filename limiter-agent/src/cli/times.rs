//! Times as people type them.

use std::{str::FromStr, time::Duration};

use jiff::{
    Error, SignedDuration, Timestamp, ZonedDateTime,
    civil::{DateTime, Time},
};
use limiter_policy::{parse_duration, text::quoted};

#[derive(Clone, Copy)]
pub struct When {
    start: Start,
    /// `14:03` stands for a whole minute, and a date for a whole day.
    length: SignedDuration,
}

#[derive(Clone, Copy)]
enum Start {
    Exact(Timestamp),
    Local(DateTime),
    OfDay(Time),
    Ago(Duration),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (colons, age) = (text.matches(':').count(), text.trim_end_matches(" ago"));
        let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() };
        let start = (text.parse().ok().map(Start::Exact))
            .or_else(|| text.parse().ok().filter(|_| text.contains('-')).map(Start::Local))
            .or_else(|| padded.parse().ok().filter(|_| colons > 0).map(Start::OfDay))
            .or_else(|| parse_duration(age).ok().map(Start::Ago));
        let start = start.ok_or_else(|| {
            if let Err(cause) = parse_duration(age) && parse_duration(&age.to_lowercase()).is_ok() {
                return cause;
            }
            format!(
                "{} is not a time such as 14:03, \"2026-03-01 14:03\" or 2026-03-01T14:03:00Z, or an age such as 10min",
                quoted(text)
            )
        })?;
        let seconds = match (start, colons) {
            (Start::Ago(_), _) => 0,
            _ if text.contains('.') => 0,
            (Start::Exact(_), _) | (_, 2..) => 1,
            (_, 1) => 60,
            (_, 0) => 86_400,
        };
        Ok(Self { start, length: SignedDuration::from_secs(seconds) })
    }
}

impl When {
    /// A time of day is its last occurrence.
    pub fn start(self, now: &ZonedDateTime) -> Result<Timestamp, Error> {
        match self.on_the_day_of(now, now)? {
            later if later > now.timestamp() => self.on_the_day_of(&now.yesterday()?, now),
            start => Ok(start),
        }
    }

    /// A time of day is its first occurrence after `since`, or else today's.
    pub fn end(self, now: &ZonedDateTime, since: Option<Timestamp>) -> Result<Timestamp, Error> {
        let day =
            since.map_or(now.clone(), |since| since.to_zoned_datetime(now.time_zone().clone()));
        let last = (self.length - SignedDuration::from_nanos(1)).max(SignedDuration::ZERO);
        let end_on = |day: &ZonedDateTime| self.on_the_day_of(day, now)?.checked_add(last);
        match end_on(&day)? {
            earlier if since.is_some_and(|since| earlier < since) => end_on(&day.tomorrow()?),
            end => Ok(end),
        }
    }

    fn on_the_day_of(self, day: &ZonedDateTime, now: &ZonedDateTime) -> Result<Timestamp, Error> {
        match self.start {
            Start::Exact(time) => Ok(time),
            Start::Local(time) => now.time_zone().to_timestamp(time),
            Start::OfDay(time) => now.time_zone().to_timestamp(day.date().to_datetime(time)),
            Start::Ago(age) => now.timestamp().checked_sub(age),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn each_form_gives_the_window_that_was_meant() {
        let now = "2026-03-02T12:04:30Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(offset(2)));
        for (since, until, expected) in [
            ("14:03", "14:03", "03-02 12:03:00 03-02 12:03:59"),
            ("14:00", "14:10", "03-02 12:00:00 03-02 12:10:59"),
            ("23:50", "0:10", "03-01 21:50:00 03-01 22:10:59"),
            ("2026-03-01 14:03", "14:05:07", "03-01 12:03:00 03-01 12:05:07"),
            ("2026-02-27", "2026-02-28", "02-26 22:00:00 02-28 21:59:59"),
            ("2026-03-01T14:03:00-01:00", "2026-03-01 16:00:00Z", "03-01 15:03:00 03-01 16:00:00"),
            ("10min", "90s ago", "03-02 11:54:30 03-02 12:03:00"),
        ] {
            let start = since.parse::<When>().unwrap().start(&now).unwrap();
            let end = until.parse::<When>().unwrap().end(&now, Some(start)).unwrap();
            assert_eq!(
                [start, end].map(|it| it.strftime("%m-%d %T").to_string()).join(" "),
                expected
            );
        }
        assert!(
            ["14", "25:00", "1403", "soon", ""].iter().all(|text| text.parse::<When>().is_err())
        );
    }
}
