//! The pictures of an audit's page, as SVG that is narrow enough to read on a phone.

use veilram_audit::{Evidence, Sight};

const WIDTH: f64 = 420.0;
const PANEL_WIDTH: f64 = 200.0;
const PANEL_HEIGHT: f64 = 110.0;
const PLAIN: &str = "#c05621";
const RECORDED: &str = "#2b6cb0";
const FOUND: &str = "#b91c1c";
const EXPECTED: &str = "#64748b";

pub fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn svg(height: f64, description: &str, parts: &[String]) -> String {
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="600" viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{}" font-family="sans-serif" font-size="14"><rect width="100%" height="100%" fill="#fff"/>{}</svg>"##,
        escaped(description),
        parts.concat()
    )
}

fn label(x: f64, y: f64, colour: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" fill="{colour}">{}</text>"#, escaped(text))
}

/// Draws one workload's requests. Time runs to the right, and the place upwards.
fn panel(left: f64, top: f64, places: &[f64], colour: &str) -> String {
    let dot = |(at, place): (usize, &f64)| {
        let x = left + 3.0 + (PANEL_WIDTH - 6.0) * at as f64 / places.len() as f64;
        format!("M{x:.0} {:.0}h0", top + PANEL_HEIGHT - 3.0 - (PANEL_HEIGHT - 6.0) * place)
    };
    let dots: String = places.iter().enumerate().map(dot).collect();
    format!(
        r##"<rect x="{left}" y="{top}" width="{PANEL_WIDTH}" height="{PANEL_HEIGHT}" fill="none" stroke="#aaa"/><path d="{dots}" stroke="{colour}" stroke-width="1.6" stroke-linecap="round"/>"##
    )
}

/// Draws what one watcher saw, with a row for each workload. `title` names what was recorded.
pub fn sights(sights: &[Sight], title: &str) -> String {
    let lefts = [5.0, 15.0 + PANEL_WIDTH];
    let row_height = PANEL_HEIGHT + 28.0;
    let height = 48.0 + row_height * sights.len() as f64;
    let mut parts = vec![
        label(lefts[0], 18.0, PLAIN, "Encryption alone"),
        label(lefts[1], 18.0, RECORDED, title),
        label(
            lefts[0],
            height - 8.0,
            "#000",
            "A dot is a request. Time runs right, and its place upwards.",
        ),
    ];
    for (row, sight) in (0..).zip(sights) {
        let top = 48.0 + row_height * f64::from(row);
        parts.push(label(lefts[0], top - 6.0, "#000", &format!("Workload: {}", sight.workload)));
        parts.push(panel(lefts[0], top, &sight.plain, PLAIN));
        parts.push(panel(lefts[1], top, &sight.seen, RECORDED));
    }
    svg(height, "The places that two workloads ask for, beside those that were seen", &parts)
}

/// Draws the quantity that a check tested, beside what it would be without a leak.
pub fn evidence(evidence: &Evidence) -> String {
    let floor = 160.0;
    let bars = &evidence.bars;
    let most = |of: fn(&veilram_audit::Bar) -> f64| bars.iter().map(of).fold(0.0, f64::max);
    let found = most(|bar| bar.found);
    let expected = most(|bar| bar.expected);
    let up_to = if bars.len() > 1 { "up to " } else { "" };
    let mut parts = vec![
        label(5.0, 18.0, FOUND, &format!("Found: {up_to}{found:.0}")),
        label(WIDTH / 2.0, 18.0, EXPECTED, &format!("Without a leak: about {expected:.0}")),
    ];
    let room = (WIDTH - 10.0) / bars.len() as f64;
    for (at, bar) in (0..).zip(bars) {
        for (side, value, colour) in [(0.0, bar.found, FOUND), (0.5, bar.expected, EXPECTED)] {
            // A bar of zero is a thin line, so that it does not look as if it were missing.
            let height = (130.0 * value / found.max(expected).max(1.0)).max(1.0);
            let x = 5.0 + room * (f64::from(at) + side);
            let width = 0.42 * room;
            parts.push(format!(
                r#"<rect x="{x:.1}" y="{:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}"/>"#,
                floor - height
            ));
        }
    }
    svg(floor + 5.0, &evidence.caption, &parts)
}
