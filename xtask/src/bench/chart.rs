//! The results as a bar chart: a group for each whole cost in IPv4, and a bar for each limiter.

use limiter_testbed::Family;

use super::measure::{Cost, Measured};
use super::report::nanoseconds;

const WIDTH: u32 = 780;
const MARGIN: u32 = 16;
const LONGEST_BAR: f64 = 630.0;
const BAR_HEIGHT: u32 = 15;
const BAR_PITCH: u32 = 18;
const GROUP_GAP: u32 = 14;
/// From the top of a bar to the baseline of its text.
const TEXT_DROP: u32 = 12;
/// This limiter first, then its rivals in greys.
const COLOURS: [&str; 3] = ["#0969da", "#6e7781", "#afb8c1"];

pub fn svg(results: &[Measured]) -> String {
    let results =
        results.iter().filter(|result| result.row.as_from_card && result.row.family == Family::V4);
    let dearest = results.clone().flat_map(costs).map(|cost| cost.whole).fold(1.0, f64::max);
    let mut shapes = vec![format!(
        r#"<text x="{MARGIN}" y="28" font-size="15" font-weight="bold">The whole cost of an IPv4 packet, in nanoseconds (less is better)</text>"#
    )];
    let mut top = 48;
    for result in results {
        shapes.push(text(MARGIN, top, &result.row.name.replace('`', "")));
        top += BAR_PITCH;
        for (cost, colour) in costs(result).zip(COLOURS) {
            let length = (cost.whole / dearest * LONGEST_BAR).max(1.0) as u32;
            shapes.push(format!(
                r#"<rect x="{MARGIN}" y="{top}" width="{length}" height="{BAR_HEIGHT}" fill="{colour}"/>"#
            ));
            let label = format!("{} {}", nanoseconds(cost.whole), cost.subject);
            shapes.push(text(MARGIN + length + 6, top, &label));
            top += BAR_PITCH;
        }
        top += GROUP_GAP;
    }
    // The white backing keeps the text readable on a dark page.
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
{}
</svg>
"##,
        shapes.join("\n")
    )
}

fn costs(result: &Measured) -> impl Iterator<Item = &Cost> {
    result.limiters.iter().chain(&result.rivals)
}

fn text(left: u32, top: u32, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{left}" y="{}">{words}</text>"#, top + TEXT_DROP)
}
