//! Settings made of likely pieces in an unlikely order. Each is read, or refused in a clean line for each mistake.

use limiter_policy::{Config, Flags, RULE_SETTINGS};
use proptest::{collection::vec, prelude::*, sample::select};

fn load(words: &[&str]) -> Result<Option<Config>, TestCaseError> {
    let Ok(flags) = Flags::from_words(words.iter().copied()) else { return Ok(None) };
    match Config::load(&flags) {
        Ok(config) => Ok(Some(config)),
        Err(error) => {
            let message = error.to_string();
            let is_clean = |line: &str| line.len() < 600 && !line.contains(char::is_control);
            prop_assert!(message.split('\n').all(is_clean), "{message:?}");
            // Users' text starts no line of its own, and a stand-in for a missing value is never blamed.
            let has_place = |line: &str| line.starts_with('/') || line.starts_with("--");
            prop_assert!(message.split('\n').skip(1).all(has_place), "{message:?}");
            Ok(None)
        }
    }
}

fn text(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    let piece = prop_oneof![9 => select(pieces).prop_map(str::to_owned), 1 => any::<char>().prop_map(String::from)];
    vec(piece, 1..most).prop_map(|pieces| pieces.concat())
}

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "1",
    "9",
    "10",
    "000",
    ".",
    "4294967296",
    "18446744073709551615",
    "e9",
    "_",
    "k",
    "MB",
    "Tbit",
];
const PERIODS: &[&str] = &[
    "/",
    "/",
    "/",
    "r/m",
    "s",
    "s",
    "min",
    "ns",
    "ms",
    "year",
    "0",
    "9",
    "99999999999",
    ".5",
    " ",
];
const LINES: &[&str] = &[
    "10.0.0.1",
    "10.0.0.0/8",
    "fd00::",
    "::ffff:",
    "/",
    "0",
    "33",
    "129",
    "\n",
    "\n",
    "\r",
    "#",
    ";",
    " ",
    "\u{feff}",
    "-",
    "@",
];
const URLS: &[&str] = &[
    "redis://",
    "rediss://",
    "redis+unix://",
    "redis+sentinel://",
    "a",
    ":",
    "@",
    "/",
    "?",
    "#",
    "%",
    "%ff",
    "[",
    "]",
    ",",
    "db=",
    "1",
];
const WORDS: &[&str] = &["true", "udp", "all", "requests", "always", "1s", "::1", "/", ""];
const FILES: &[&str] = &[
    "[[rule]]\nport = 80\nrate = 1\n",
    "[groups]\n",
    "[rule]\n",
    "name",
    "from",
    "key",
    "path",
    "burst",
    "deny",
    "unit = 'requests'\n",
    " = ",
    " = ",
    "'a'",
    "'/é'",
    "'header:'",
    "'group'",
    "[]",
    "[[1]]",
    "{}",
    "-1",
    "1e99",
    "nan",
    "true",
    "\"\\u001b\"",
    "\n",
    "\n",
];

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn a_rate_that_is_accepted_can_admit_something(
        amount in text(NUMBERS, 4),
        period in prop::option::of(text(PERIODS, 4)),
        more in prop_oneof![
            Just("--algorithm=token-bucket".to_owned()),
            Just("--algorithm=fixed-window".to_owned()),
            text(NUMBERS, 3).prop_map(|burst| format!("--burst={burst}")),
            (text(NUMBERS, 3), text(PERIODS, 3)).prop_map(|(count, unit)| format!("--penalty={count}{unit}")),
        ],
    ) {
        let rate = format!("--rate={amount}{}", period.unwrap_or_default());
        if let Some(Config { policy, .. }) = load(&["--port=80", &rate, &more])? {
            let meter = policy.rules[0].meter();
            prop_assert!(meter.capacity() > 0 && meter.depth().0 > 0, "{}", policy.describe(&policy.rules[0]));
        }
    }

    #[test]
    fn any_settings_of_a_rule_are_read_or_refused(
        settings in vec((select(RULE_SETTINGS), prop_oneof![text(NUMBERS, 3), text(WORDS, 2)]), 1..4),
    ) {
        let mut rule = std::collections::BTreeMap::from([("port", "80"), ("rate", "1")]);
        rule.extend(settings.iter().map(|(setting, value)| (setting.name, value.as_str())));
        let lines = rule.iter().map(|(name, value)| format!("{name} = '{value}'\n"));
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, format!("[[rule]]\n{}", lines.collect::<String>()))?;
        if let Some(Config { policy, .. }) = load(&[&format!("--config={}", file.path().display())])? {
            prop_assert_eq!(policy.in_words().len(), 1);
        }
    }

    #[test]
    fn a_list_holds_no_more_prefixes_than_it_has_words(list in text(LINES, 12)) {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, &list)?;
        if let Some(config) = load(&[&format!("--deny=@{}", file.path().display())])? {
            prop_assert!(config.policy.deny.len() <= list.split(|it: char| it.is_whitespace() || it == ',').count());
        }
    }

    #[test]
    fn a_url_is_read_or_refused(start in select(&URLS[..4]), url in text(URLS, 8)) {
        load(&["--port=80", "--rate=1", &format!("--redis={start}{url}")])?;
    }

    #[test]
    fn a_file_is_read_or_refused(contents in text(FILES, 10)) {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, &contents)?;
        load(&[&format!("--config={}", file.path().display())])?;
    }
}
