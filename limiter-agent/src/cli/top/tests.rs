use std::time::{Duration, Instant};

use ratatui::{Terminal, backend::TestBackend};

use super::{
    draw::draw,
    history::{History, TopReport},
};
use crate::daemon::control::reports::{HeavyKey, Packets, RuleTotals, Top};

const LONGEST_KEY: &str = "2001:1db8:ffff:ffff:ffff:ffff:ffff:fffe/127";

/// Each rule has passed 10 packets for each that it refused, and refused only [`LONGEST_KEY`].
fn report(rules: &[(&str, u64)]) -> Top {
    let (rules, keys) = rules
        .iter()
        .map(|&(name, refused)| {
            (
                RuleTotals {
                    name: name.into(),
                    passed: refused * 10,
                    refused,
                    challenged: None,
                    dry_run: false,
                },
                HeavyKey {
                    rule: name.into(),
                    key: LONGEST_KEY.into(),
                    packets: Packets::Refused(refused),
                    list: false,
                    quic: false,
                    per_second: None,
                    hosts: Vec::new(),
                },
            )
        })
        .unzip();
    Top { rules, lists: Default::default(), keys }
}

/// Reports that come two seconds apart.
fn history(reports: &[&[(&str, u64)]]) -> History {
    let (mut history, start) = (History::default(), Instant::now());
    for (number, rules) in (0..).zip(reports) {
        history.record(report(rules), start + Duration::from_secs(2 * number));
    }
    history
}

/// The rows, without borders or padding.
fn screen(history: &History, width: u16, height: u16) -> Vec<String> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, history)).unwrap();
    let rows = terminal.backend().buffer().content.chunks(width.max(1).into());
    rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().replace('│', " "))
        .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn totals_are_drawn_as_rates_over_time() {
    let rows = screen(&history(&[&[("web", 0)], &[("web", 200)], &[("web", 600)]]), 80, 24);
    assert_eq!(rows[2], "web 2.0k ▄█ 200 ▄█");
    assert_eq!(rows[6], format!("{LONGEST_KEY} 200 ≥ 600 web"));
}

#[test]
fn escape_characters_stay_text() {
    let rules = [("\x1b[2J\n\u{9b}", 1)];
    for text in [
        screen(&history(&[&rules]), 120, 24).concat(),
        TopReport::Refused(report(&rules)).to_string(),
    ] {
        assert_eq!(text.matches(r"\u{1b}[2J\n\u{9b}").count(), 2, "{text}");
    }
}

#[test]
fn the_longest_names_fit_80_columns_and_leave_the_address_whole() {
    let text = TopReport::Refused(report(&[(&"界".repeat(64), 99_999_999_999)])).to_string();
    assert!(text.lines().all(|line| ratatui::text::Line::from(line).width() <= 80), "{text}");
    assert!(text.contains(LONGEST_KEY) && text.contains("界…"), "{text}");
}

#[test]
fn a_restart_makes_no_spike_and_a_reload_keeps_the_history() {
    let before: &[_] = &[("old", 0), ("web", 900)];
    let history = history(&[before, &[("web", 920)], &[("web", 2)], &[("new", 7), ("web", 10)]]);
    let rates: Vec<_> = history.rules.iter().map(|rule| Vec::from(rule.refused.clone())).collect();
    assert_eq!(rates, [vec![], vec![4.0, 10.0]]);
}

#[test]
fn a_missing_agent_is_named_until_it_is_back() {
    let mut history = history(&[&[("web", 0)]]);
    history.record_trouble("no agent".into());
    assert_eq!(screen(&history, 80, 24)[23], "Retrying: no agent");
    history.record(report(&[("web", 50)]), Instant::now());
    assert_eq!((history.trouble, history.keys[0].rate), (None, None));
}

#[test]
fn the_busiest_of_64_rules_are_shown_and_any_size_will_do() {
    let names: Vec<_> = (0..64).map(|number| format!("r{number}")).collect();
    let rules =
        |step: u64| (0u64..).zip(&names).map(|(n, name)| (&**name, n * step)).collect::<Vec<_>>();
    let history = history(&[&rules(0), &rules(2)]);
    let rows = screen(&history, 80, 24);
    assert!(rows[0].contains("9 of 64"), "{rows:#?}");
    assert_eq!(rows[2], "r63 630 █ 63 █");
    assert!(screen(&history, 45, 12).contains(&LONGEST_KEY.to_owned()));
    for (width, height) in [(0, 0), (1, 1), (2, 30), (10, 4), (30, 2), (500, 200)] {
        assert_eq!(screen(&history, width, height).len(), usize::from(height));
    }
}
