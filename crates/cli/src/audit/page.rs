//! An audit as one page of HTML, which loads nothing else.

use std::collections::HashSet;

use veilram_audit::{Check, Findings, Leak};

use super::pictures::{self, escaped};
use super::scheme::Audit;

/// So many failed checks get a picture, each of another claim.
const PICTURED_FAILURES: usize = 3;

const STYLE: &str = "body{font:16px/1.5 sans-serif;max-width:42em;margin:1em auto;padding:0 1em;\
    overflow-wrap:anywhere}h1{font-size:1.5em;line-height:1.25}h2{font-size:1.25em}\
    h3{font-size:1em}svg{max-width:100%;height:auto}figure{margin:0}ul{padding-left:1.2em}\
    header{border-left:.4em solid;padding-left:.8em}header p{color:#000}.clean{color:#166534}\
    .leak{color:#b91c1c}summary{cursor:pointer;padding:.3em 0}";

const METHOD: &str = "<p>The audit runs the real code on very different workloads, such as one \
    entry again and again, and all entries in turn. It records all that the watcher sees, and tests \
    whether that tells the workloads apart. It does not look at timing, and it is no proof. No outside \
    party has audited the code.";

const NOISE: &str = "<p>On the left are the places that a workload asks for, which encryption alone \
    would show. On the right is what the watcher saw. Noise is good there: if both rows look alike, \
    the watcher cannot tell them apart. Some leaks look like noise too, so the verdict comes from the \
    checks and not from these pictures.";

pub fn render(scheme: &Audit, leak: Option<Leak>, summary: &str, findings: &Findings) -> String {
    let name = scheme.name;
    let (class, verdict) = match findings.shows_a_leak() {
        true => ("leak", "The audit found a leak"),
        false => ("clean", "The audit found no leak"),
    };
    let planted = leak.map_or(String::new(), |leak| {
        format!(" The leak <b>{}</b> was planted on purpose, to test the audit.", leak.name())
    });
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8>\
         <meta name=viewport content=\"width=device-width\"><title>{verdict}: veilram audit {name}</title>\
         <style>{STYLE}</style><header class={class}><h1>{verdict}</h1>\
         <p>In <code>veilram audit {name}</code>, {}.{planted}</header>",
        escaped(summary)
    );
    page += &failures(&findings.checks);
    page += &format!("<h2>Who is watching, and what was tested</h2><p>{}{METHOD}", scheme.watcher);
    if !findings.sights.is_empty() {
        page += &format!("<h2>What the watcher saw</h2>{NOISE}");
    }
    let title = if leak.is_some() { "With the planted leak" } else { "Veilram" };
    for sights in findings.sights.chunk_by(|a, b| a.observer == b.observer) {
        page += &format!(
            "<h3>{}</h3>{}",
            escaped(&sights[0].observer),
            pictures::sights(sights, title)
        );
    }
    page + &all_checks(&findings.checks) + "</html>\n"
}

fn failures(checks: &[Check]) -> String {
    let mut claims = HashSet::new();
    let failed = checks.iter().filter(|check| !check.passed && claims.insert(&check.claim));
    let section = |check: &Check| {
        format!(
            "<h2>This does not hold: {}</h2><p>Seen in: {}.<figure>{}<figcaption>{}.</figcaption></figure>",
            escaped(&check.claim),
            escaped(&check.subject),
            pictures::evidence(&check.evidence),
            escaped(&check.evidence.caption)
        )
    };
    failed.take(PICTURED_FAILURES).map(section).collect()
}

fn all_checks(checks: &[Check]) -> String {
    let mut html = String::from(
        "<h2>All checks</h2><p>p is the chance of such a result without a leak, and below \
         10<sup>-9</sup> it counts as one. The audit ends with the first set-up that shows a leak.",
    );
    for group in checks.chunk_by(|a, b| a.subject == b.subject) {
        let passed = group.iter().filter(|check| check.passed).count();
        let open = if passed < group.len() { " open" } else { "" };
        let subject = escaped(&group[0].subject);
        html += &format!(
            "<details{open}><summary>{subject}: {passed} of {} hold</summary><ul>",
            group.len()
        );
        for check in group {
            let verdict = if check.passed { "ok" } else { "<b class=leak>LEAK</b>" };
            html +=
                &format!("<li>{verdict}: {} ({})", escaped(&check.claim), escaped(&check.finding));
        }
        html += "</ul></details>";
    }
    html
}
