//! `bsfg evidence`: proof from origin to destination, and for an auditor after that.

mod export;
mod page;
#[cfg(unix)]
mod settings;
mod words;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use bsfg_base::text::{printable, printable_json};
use bsfg_base::tls::signature::PublicKey;
use bsfg_gateway::evidence::check::{self, Verdict};
use bsfg_proto::CloseBatchRequest;
use tokio::io::AsyncWriteExt;

#[cfg(windows)]
use super::linux_only::evidence as settings;
use super::object::write_whole;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// At the origin: sign all that this zone and its devices send to a destination
    Sign(settings::Sign),
    /// At the destination: take only proven facts in an origin's name
    Trust(settings::Trust),
    /// At the origin: state that a batch has no facts but those that have been appended
    Close {
        /// The correlation_id of its facts
        #[arg(long, value_name = "ID")]
        correlation: String,
    },
    /// At the destination: write proven facts to a file, with their artifacts and proofs
    Export(export::Args),
    /// Anywhere: say what an exported file proves; it needs no zone and no network
    #[command(
        after_help = "It exits 0 only if every fact is proven, and every batch that was closed is complete."
    )]
    Check(Check),
}

#[derive(clap::Args)]
struct Check {
    /// What `bsfg evidence export` wrote
    file: PathBuf,
    /// The origin's zone.crt, as the origin gave it to you; repeat it for further keys or origins
    #[arg(long, value_name = "FILE", required = true)]
    cert: Vec<PathBuf>,
    /// Print JSON, with every fact
    #[arg(long)]
    json: bool,
    /// Also write one printable page, with every fact
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    match args.command {
        Command::Sign(args) => settings::sign(args, context).await?,
        Command::Trust(args) => settings::trust(args, context).await?,
        Command::Close { correlation } => close(correlation, context).await?,
        Command::Export(args) => export::run(args, context).await?,
        Command::Check(args) => return check(args).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn close(correlation_id: String, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    client.require("this command").await?;
    let request = CloseBatchRequest {
        correlation_id: correlation_id.clone(),
    };
    for batch in client
        .operator()
        .close_batch(request)
        .await?
        .into_owned()
        .batches
    {
        let already = if batch.duplicate { " already" } else { "" };
        let facts = words::count(batch.facts, "fact");
        eprintln!(
            "{correlation_id:?} is{already} closed with {facts} for {:?}",
            batch.to_zone
        );
        if batch.since_unix_ms > 0 && !batch.duplicate {
            eprintln!("{}", words::unknown_before(batch.since_unix_ms));
        }
    }
    Ok(())
}

async fn check(args: Check) -> Result<ExitCode> {
    let verdict = judge(&args.file, &args.cert)?;
    if let Some(out) = &args.html {
        let is_input = |input: &PathBuf| {
            out.canonicalize()
                .is_ok_and(|out| input.canonicalize().ok() == Some(out))
        };
        anyhow::ensure!(
            !args.cert.iter().chain([&args.file]).any(is_input),
            "--html names a file that is being checked; give another name"
        );
        let page = page::render(&args.file.to_string_lossy(), &verdict)?;
        write_whole(out, async |file| {
            Ok(file.write_all(page.as_bytes()).await?)
        })
        .await?;
    }
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", printable_json(&serde_json::to_string(&verdict)?))?;
    } else {
        writeln!(out, "{}", words::headline(&verdict))?;
        for (title, lines) in words::sections(&verdict) {
            writeln!(out, "\n{title}")?;
            lines
                .iter()
                .try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
        }
    }
    Ok(ExitCode::from(u8::from(!verdict.proven)))
}

fn judge(path: &Path, certificates: &[PathBuf]) -> Result<Verdict> {
    let mut keys = Vec::new();
    for path in certificates {
        let named = |key| (path.display().to_string(), key);
        keys.extend(PublicKey::read_all(path)?.into_iter().map(named));
    }
    anyhow::ensure!(
        !path.is_dir(),
        "{} is a folder; name the file that `bsfg evidence export` wrote",
        path.display()
    );
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    check::check(BufReader::with_capacity(1 << 18, file), &keys).with_context(|| {
        format!(
            "{} proves nothing, since it is not a whole evidence file",
            path.display()
        )
    })
}
