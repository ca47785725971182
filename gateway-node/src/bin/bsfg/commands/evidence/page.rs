//! A verdict as one page to print, which has no script and loads nothing.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use bsfg_base::text::printable;
use bsfg_gateway::evidence::check::{CheckedFact, Verdict};
use serde_json::value::RawValue;

use super::words;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Evidence check</title>
<style>
body { font: 10pt/1.4 system-ui, sans-serif; max-width: 70em; margin: 2em auto; overflow-wrap: anywhere }
h1 { font-size: 14pt; border: 2pt solid; padding: .5em }
h2 { font-size: 11pt; break-after: avoid }
table { border-collapse: collapse; width: 100%; table-layout: fixed }
th, td { border: .5pt solid #888; padding: .2em .4em; text-align: left; vertical-align: top }
th:first-child { width: 5em }
th:last-child { width: 40% }
tr { break-inside: avoid }
</style>
"#;

pub fn render(file: &str, verdict: &Verdict) -> Result<String> {
    let mut page = String::from(HEAD);
    writeln!(page, "<h1>{}</h1>", text(&words::headline(verdict)))?;
    writeln!(
        page,
        "<p>{} was checked at {} by bsfg {}. This page only reports that check; the evidence is the file.</p>",
        text(file),
        words::time(bsfg_base::unix_ms()),
        env!("CARGO_PKG_VERSION")
    )?;
    for (title, lines) in words::sections(verdict) {
        writeln!(page, "<h2>{title}</h2>\n<ul>")?;
        lines
            .iter()
            .try_for_each(|line| writeln!(page, "<li>{}</li>", text(line)))?;
        writeln!(page, "</ul>")?;
    }
    page += "<h2>Facts</h2>\n<table>\n<thead><tr><th>Proven<th>Id<th>Produced<th>Subject<th>Predicate<th>Object, and other fields</thead>\n";
    for fact in &verdict.facts {
        writeln!(page, "<tr><td>{}", row(fact)?.join("<td>"))?;
    }
    Ok(page + "</table>\n</html>\n")
}

fn row(checked: &CheckedFact) -> Result<[String; 6]> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(checked.fact.get())?;
    let mut take = |name| fields.remove(name).map_or("", RawValue::get);
    let [id, subject, predicate] = ["message_id", "subject", "predicate"]
        .map(|name| text(&serde_json::from_str::<String>(take(name)).unwrap_or_default()));
    let produced = take("produced_at_unix_ms")
        .parse()
        .map_or(String::new(), words::time);
    let mut rest = format!("<code>{}</code>", text(take("object")));
    for (name, value) in fields {
        write!(rest, "<br><small>{name}: {}</small>", text(value.get()))?;
    }
    let proven = if checked.proven { "yes" } else { "<b>NO</b>" };
    Ok([proven.into(), id, produced, subject, predicate, rest])
}

/// It is only ever put between tags.
fn text(raw: &str) -> String {
    printable(raw).replace('&', "&amp;").replace('<', "&lt;")
}
