//! `veilram audit`.

mod page;
mod pictures;
mod scheme;

use std::path::{Path, PathBuf};

use serde_json::json;
use veilram_audit::Leak;
use veilram_crypto::Entropy;
use veilram_destination::{Destination, Guard, PathDestination};
use veilram_error::{Error, Result};

use self::scheme::Scheme;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    scheme: Scheme,
    /// Plant a leak, to see the audit catch it; an unknown name lists the scheme's leaks
    #[arg(long, value_name = "NAME", require_equals = true)]
    leaky: Option<Option<String>>,
    /// Also write a page with pictures of what each untrusted party sees
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// Opens the place for the page, which may replace a file, also through a link, but no folder.
fn open_page(path: &Path) -> Result<Destination> {
    if path.is_dir() {
        return Err(Error::invalid(format!("{} is a folder; --html takes a file", path.display())));
    }
    let opened = Destination::open(path, true, Guard::default())?;
    if let Destination::Stream(_) = opened {
        return Ok(opened);
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let place = PathDestination::new(&target, true, Guard::default())?;
    // A page never equals a key file, so that refusal need not wait for the audit.
    place.check_sizes(|_| None)?;
    Ok(Destination::Path(place))
}

pub fn run(args: &Args, output: Output) -> Result<()> {
    let scheme = args.scheme.audit();
    let leak = args.leaky.as_ref().map(|name| scheme.leak(name.as_deref())).transpose()?;
    let page_file = args.html.as_deref().map(open_page).transpose()?;
    let seed = u32::from_le_bytes(Entropy::from_os()?.bytes());
    let findings = (scheme.run)(seed.into(), leak)?;
    let checks = &findings.checks;
    let failed = checks.iter().filter(|check| !check.passed).count();
    let mut lines = Vec::new();
    for group in checks.chunk_by(|a, b| a.subject == b.subject) {
        lines.push(group[0].subject.clone());
        for check in group {
            let verdict = if check.passed { "ok" } else { "LEAK" };
            lines.push(format!("  {verdict:4}  {}: {}", check.claim, check.finding));
        }
    }
    let summary =
        format!("{} of {} checks hold (seed {seed})", checks.len() - failed, checks.len());
    if let Some(file) = page_file {
        file.write(page::render(&scheme, leak, &summary, &findings).as_bytes())?;
    }
    lines.push(summary);
    let rows: Vec<_> = (checks.iter())
        .map(|c| json!({"subject": c.subject, "claim": c.claim, "finding": c.finding, "passed": c.passed}))
        .collect();
    let json = json!({
        "scheme": scheme.name,
        "leaky": leak.is_some(),
        "planted": leak.map(Leak::name),
        "seed": seed,
        "leak_found": failed > 0,
        "checks": rows,
    });
    output.result(&json, lines.join("\n"))?;
    if failed > 0 { Err(Error::tampered("the audit found a leak")) } else { Ok(()) }
}
