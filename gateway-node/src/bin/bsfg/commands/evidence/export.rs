//! `bsfg evidence export`: puts a gateway's pages and the artifacts that they list into one file.

use std::collections::BTreeSet;
use std::io::SeekFrom;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::text::printable;
use bsfg_client::Gateway;
use bsfg_gateway::evidence::file::{self, BYTES_MAX, FACTS_MAX};
use bsfg_proto::{ExportEvidenceRequest, GetObjectRequest};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::words::count;
use crate::commands::object::{download, write_whole};
use crate::commands::select;
use crate::context::Context;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("facts").required(true).multiple(true))]
pub struct Args {
    /// The facts with this correlation_id, and the batch's closing
    #[arg(long, value_name = "ID", group = "facts", conflicts_with_all = ["subject", "since", "until"])]
    correlation: Option<String>,
    /// The facts with this subject
    #[arg(long, group = "facts")]
    subject: Option<String>,
    /// The facts that this zone committed at this time or later
    #[arg(long, value_name = "TIME", group = "facts", value_parser = select::time)]
    since: Option<u64>,
    /// The facts that it committed before this time
    #[arg(long, value_name = "TIME", group = "facts", value_parser = select::time)]
    until: Option<u64>,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

#[derive(Default)]
struct Exported {
    facts: u64,
    unproven: u64,
    artifacts: BTreeSet<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let is_file =
        args.out.as_os_str() != "-" && args.out.metadata().ok().is_none_or(|it| it.is_file());
    ensure!(is_file, "--out must name a file");
    let request = ExportEvidenceRequest {
        correlation_id: args.correlation.unwrap_or_default(),
        subject: args.subject.unwrap_or_default(),
        since_unix_ms: args.since,
        until_unix_ms: args.until,
        after: String::new(),
    };
    let mut exported = Exported::default();
    write_whole(&args.out, async |out| {
        out.write_all(file::MAGIC).await?;
        exported = write_facts(context, request, out).await?;
        let gateway = context.gateway().patience(std::time::Duration::ZERO);
        for digest in &exported.artifacts {
            let written = write_artifact(&gateway, digest, out).await;
            written.with_context(|| format!("cannot export the artifact {digest}"))?;
        }
        Ok(out.write_all(&file::header(file::END, 0)).await?)
    })
    .await?;
    let (facts, artifacts) = (
        count(exported.facts, "proven fact"),
        count(exported.artifacts.len() as u64, "artifact"),
    );
    eprintln!(
        "{}: {facts} and {artifacts}",
        printable(&args.out.to_string_lossy())
    );
    if exported.unproven > 0 {
        eprintln!(
            "Left out: {} that came while no evidence was required of the sender.",
            count(exported.unproven, "further fact")
        );
    }
    Ok(())
}

async fn write_facts(
    context: &Context,
    mut request: ExportEvidenceRequest,
    out: &mut File,
) -> Result<Exported> {
    let client = context.connect().await?;
    client.require("this command").await?;
    let (mut exported, mut bytes) = (Exported::default(), 0);
    loop {
        let page = client
            .operator()
            .export_evidence(request.clone())
            .await?
            .into_owned();
        exported.facts += page.facts;
        exported.unproven += page.unproven;
        exported.artifacts.extend(page.artifacts);
        bytes += page.records.len() as u64;
        // There is room left for closings, and for the headers of artifacts.
        ensure!(
            exported.facts < FACTS_MAX
                && bytes + 16 * (exported.artifacts.len() as u64 + 1) <= BYTES_MAX,
            "an export holds fewer than {FACTS_MAX} facts, and {} MiB of facts and proofs; choose fewer",
            BYTES_MAX >> 20
        );
        out.write_all(&page.records).await?;
        request.after = page.next;
        if request.after.is_empty() {
            break;
        }
    }
    ensure!(
        exported.facts > 0 || exported.unproven == 0,
        "{} match, but none is proven; facts are proven from `bsfg evidence trust` on",
        count(exported.unproven, "fact")
    );
    ensure!(
        exported.facts > 0,
        "no proven fact matches; evidence is exported at its destination, for as long as that retains the facts"
    );
    Ok(exported)
}

/// Its length is filled in once it is known.
async fn write_artifact(gateway: &Gateway, digest: &str, out: &mut File) -> Result<()> {
    out.flush().await?;
    let (start, header) = (
        out.stream_position().await?,
        file::header(file::ARTIFACT, 0),
    );
    out.write_all(&header).await?;
    let request = GetObjectRequest {
        digest: digest.into(),
        ..Default::default()
    };
    download(gateway, request, &mut *out).await?;
    let size = out.stream_position().await? - start - header.len() as u64;
    out.seek(SeekFrom::Start(start)).await?;
    out.write_all(&file::header(file::ARTIFACT, size)).await?;
    out.flush().await?;
    out.seek(SeekFrom::End(0)).await?;
    Ok(())
}
