//! The full-screen view's picture.

use std::collections::VecDeque;

use limiter_policy::text::Printable;
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Stylize},
    text::Line,
    widgets::{Block, Row, Table},
};

use super::{
    history::{History, Key, Rule},
    plain::{open_label, rule_label},
};
use crate::daemon::control::reports::Holder;

/// Two borders and a heading.
const TABLE_OVERHEAD: u16 = 3;
const RATE_WIDTH: u16 = 9;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn draw(frame: &mut Frame, history: &History) {
    let wanted = history.rules.len() as u16 + TABLE_OVERHEAD;
    let height = wanted.min(frame.area().height / 2);
    let [rules, keys, footer] =
        Layout::vertical([Length(height), Fill(1), Length(1)]).areas(frame.area());
    draw_rules(frame, rules, &history.rules);
    let shown = |count: usize| ..count.min(history.limit.unwrap_or(count));
    match &history.holders {
        Some(holders) => draw_holders(frame, keys, &holders[shown(holders.len())]),
        None => {
            draw_keys(frame, keys, &history.keys[shown(history.keys.len())], history.is_by_passed)
        }
    }
    let note = match &history.trouble {
        Some(trouble) => format!(" Retrying: {}", Printable(trouble)).yellow(),
        None => " Rates are in packets; each bar is a second. Press q or Esc to leave.".dim(),
    };
    frame.render_widget(note, footer);
}

fn draw_rules(frame: &mut Frame, area: Rect, rules: &[Rule]) {
    let room = usize::from(area.height.saturating_sub(TABLE_OVERHEAD));
    let mut shown: Vec<_> = rules.iter().collect();
    let mut title = " Rules ".to_owned();
    if rules.len() > room {
        let now = |rule: &Rule| rule.refused.front().copied().unwrap_or(0.0);
        shown.sort_by(|a, b| now(b).total_cmp(&now(a)));
        title = format!(" Rules: {room} of {}, most refusals first; see --rule ", rules.len());
    }
    let longest = rules.iter().map(|rule| Line::from(rule_label(&rule.totals)).width()).max();
    let name = longest.unwrap_or(0).max("RULE".len()).min(usize::from(area.width / 3)) as u16;
    let borders_and_gaps = 6;
    let chart = area.width.saturating_sub(name + 2 * RATE_WIDTH + borders_and_gaps) / 2;
    let rows = shown.into_iter().map(|rule| {
        Row::new([
            Line::from(rule_label(&rule.totals)),
            rate(rule.passed.front().copied()).green(),
            bars(&rule.passed, chart).green(),
            rate(rule.refused.front().copied()).red(),
            bars(&rule.refused, chart).red(),
        ])
    });
    let heading = ["RULE".into(), right("PASSED/s"), "".into(), right("REFUSED/s")];
    let table = Table::new(rows, [name, RATE_WIDTH, chart, RATE_WIDTH, chart].map(Length));
    let table = table.header(Row::new(heading).bold()).block(Block::bordered().title(title));
    frame.render_widget(table, area);
}

fn draw_keys(frame: &mut Frame, area: Rect, keys: &[Key], is_by_passed: bool) {
    let (heading, bound, colour, titles) = match is_by_passed {
        true => ("PASSED/s", '~', Color::Green, [" Keys that pass most ", " No key has passed "]),
        false => {
            ("REFUSED/s", '≥', Color::Red, [" Keys most refused ", " No key has been refused "])
        }
    };
    let keys = &keys[..keys.len().min(area.height.saturating_sub(TABLE_OVERHEAD).into())];
    let label = |key: &Key| Line::from(Printable(&key.total.key).to_string());
    // The key gets its room first: one that is cut short cannot be given to `ban`.
    let longest = keys.iter().map(|key| label(key).width()).max().unwrap_or(0);
    let mut left = area.width.saturating_sub(2);
    let widths = [longest.clamp(24, 256) as u16, RATE_WIDTH, 12, u16::MAX].map(|wanted| {
        let width = wanted.min(left);
        left = left.saturating_sub(width + 1);
        width
    });
    let rows = keys.iter().map(|key| {
        Row::new([
            label(key),
            rate(key.rate).fg(colour),
            right(format!(
                "{} {}  ",
                if key.total.per_second.is_some() { '~' } else { bound },
                short(key.total.packets.count() as f64)
            )),
            format!("{}{}", key.total.counter(), hosts(key)).into(),
        ])
    });
    let heading = ["KEY".into(), right(heading), right("TOTAL  "), "RULE".into()];
    let title = titles[usize::from(keys.is_empty())];
    let table = Table::new(rows, widths.into_iter().filter(|&width| width > 0).map(Length));
    let table = table.header(Row::new(heading).bold()).block(Block::bordered().title(title));
    frame.render_widget(table, area);
}

fn hosts(key: &Key) -> String {
    let hosts: Vec<_> = key.total.hosts.iter().map(|host| host.address.to_string()).collect();
    if hosts.is_empty() { String::new() } else { format!(", most from {}", hosts.join(", ")) }
}

fn draw_holders(frame: &mut Frame, area: Rect, holders: &[Holder]) {
    let label = |holder: &Holder| Line::from(Printable(&holder.key).to_string());
    let longest = holders.iter().map(|holder| label(holder).width()).max().unwrap_or(0);
    let rows = holders.iter().map(|holder| {
        let rule = Printable(&holder.rule).to_string();
        Row::new([label(holder), right(open_label(holder) + "  "), rule.into()])
    });
    let heading = ["KEY".into(), right("OPEN  "), "RULE".into()];
    let title =
        if holders.is_empty() { " No key holds a connection " } else { " Keys that hold most " };
    let table = Table::new(rows, [Length(longest.clamp(24, 256) as u16), Length(16), Fill(1)]);
    let table = table.header(Row::new(heading).bold()).block(Block::bordered().title(title));
    frame.render_widget(table, area);
}

/// The newest on the right, scaled to the highest in view. Any traffic at all shows.
fn bars(samples: &VecDeque<f64>, width: u16) -> Line<'static> {
    let shown = samples.iter().take(width.into());
    let peak = shown.clone().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |sample: &f64| BARS[(sample / peak * 8.0).ceil() as usize];
    Line::from(shown.rev().map(bar).collect::<String>())
}

fn rate(rate: Option<f64>) -> Line<'static> {
    right(rate.map_or("-".into(), short))
}

fn right(text: impl Into<String>) -> Line<'static> {
    Line::from(text.into()).right_aligned()
}

fn short(number: f64) -> String {
    let units = [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')];
    match units.into_iter().find(|&(size, _)| number >= size) {
        Some((size, unit)) => format!("{:.1}{unit}", number / size),
        None => format!("{number:.0}"),
    }
}
