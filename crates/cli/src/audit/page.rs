//! An audit as one page of HTML, which loads nothing else.

use veilram_base::audit::{Findings, Sight};

const WIDTH: f64 = 300.0;
const HEIGHT: f64 = 130.0;
const STYLE: &str = "body{font:16px/1.5 sans-serif;max-width:52em;margin:2em auto;padding:0 1em}\
    svg{width:100%;height:auto}td{padding:.1em .8em .1em 0;vertical-align:top}\
    .leak{color:#c00;font-weight:bold}summary{cursor:pointer}";

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{}</text>"#, escaped(text))
}

/// Time runs to the right, and the place upwards.
fn panel(left: f64, top: f64, places: &[f64], colour: &str) -> String {
    let dot = |(at, place): (usize, &f64)| {
        let x = left + 3.0 + (WIDTH - 6.0) * at as f64 / places.len() as f64;
        format!("M{x:.0} {:.0}h0", top + HEIGHT - 3.0 - (HEIGHT - 6.0) * place)
    };
    let dots: String = places.iter().enumerate().map(dot).collect();
    format!(
        r##"<rect x="{left}" y="{top}" width="{WIDTH}" height="{HEIGHT}" fill="none" stroke="#aaa"/><path d="{dots}" stroke="{colour}" stroke-width="2" stroke-linecap="round"/>"##
    )
}

/// One party's sights, a workload to a row.
fn picture(sights: &[Sight], title: &str) -> String {
    let (lefts, height) = ([170.0, 190.0 + WIDTH], 60.0 + (HEIGHT + 14.0) * sights.len() as f64);
    let mut parts = vec![
        label(lefts[0] + WIDTH / 2.0, 22.0, "middle", "Encryption alone"),
        label(lefts[1] + WIDTH / 2.0, 22.0, "middle", title),
        label(
            lefts[1] - 10.0,
            height - 12.0,
            "middle",
            "Each dot is one request: time runs to the right, and its place upwards.",
        ),
    ];
    for (row, sight) in (0..).zip(sights) {
        let top = 34.0 + (HEIGHT + 14.0) * f64::from(row);
        parts.push(label(lefts[0] - 10.0, top + HEIGHT / 2.0, "end", sight.workload));
        parts.push(panel(lefts[0], top, &sight.plain, "#c05621"));
        parts.push(panel(lefts[1], top, &sight.seen, "#2b6cb0"));
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" font-family="sans-serif" font-size="14"><rect width="100%" height="100%" fill="#fff"/>{}</svg>"##,
        parts.concat()
    )
}

pub fn render(scheme: &str, leaky: bool, summary: &str, findings: &Findings) -> String {
    let title = if leaky { "The variant that leaks on purpose" } else { "Veilram" };
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\
         <title>veilram audit {scheme}</title><style>{STYLE}</style><h1>veilram audit {scheme}</h1>\
         <p>{}. On the left are the places that the workload asks for, which encryption alone would \
         show. On the right is what was recorded. Its two rows should look alike.",
        escaped(summary)
    );
    for sights in findings.sights.chunk_by(|a, b| a.observer == b.observer) {
        page += &format!("<h2>{}</h2>{}", escaped(&sights[0].observer), picture(sights, title));
    }
    page += "<h2>Statistics</h2><p>A p-value below 10<sup>-9</sup> counts as a leak. These tests do \
        not look at timing, and are no proof.";
    for group in findings.checks.chunk_by(|a, b| a.subject == b.subject) {
        let passed = group.iter().filter(|check| check.passed).count();
        let open = if passed < group.len() { " open" } else { "" };
        let subject = escaped(&group[0].subject);
        page += &format!(
            "<details{open}><summary>{subject}: {passed} of {} hold</summary><table>",
            group.len()
        );
        for check in group {
            let verdict = if check.passed { "<td>ok" } else { "<td class=leak>LEAK" };
            page += &format!(
                "<tr>{verdict}<td>{}<td>{}",
                escaped(&check.claim),
                escaped(&check.finding)
            );
        }
        page += "</table></details>";
    }
    page + "</html>\n"
}
