//! `bsfg object`, and the uploads of `bsfg append --attach`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::os::access;
use bsfg_base::os::files::sync_name;
use bsfg_base::text::{printable, printable_json};
use bsfg_client::{Client, Error, Gateway};
use bsfg_core::fact::{ARTIFACTS_MAX, Digest};
use bsfg_proto::{
    GetObjectRequest, ListObjectsRequest, ObjectInfo, PutObjectRequest, PutObjectResponse,
};
use bytesize::ByteSize;
use serde_json::json;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::block_in_place;

use crate::context::Context;
use crate::output::{byte_progress, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a file, and print the digest for a fact's `artifacts`
    Put {
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        name: Name,
    },
    /// Write an artifact to a file, once it has matched its digest
    Get {
        /// As a fact lists it
        #[arg(long, value_name = "sha256:HEX")]
        #[arg(required_unless_present = "key", conflicts_with = "key")]
        digest: Option<Digest>,
        #[command(flatten)]
        name: Name,
        /// The file, or - for standard output
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// List this zone's artifacts
    List {
        /// Only those with a key in this bucket
        #[arg(long)]
        bucket: Option<String>,
        /// Print a JSON line for each
        #[arg(long)]
        json: bool,
    },
}

#[derive(Default, clap::Args)]
struct Name {
    /// With --key, a name for it in this zone
    #[arg(long, requires = "key")]
    bucket: Option<String>,
    /// Any text; it is never used as a path
    #[arg(long, requires = "bucket")]
    key: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let gateway = context.gateway().patience(Duration::ZERO);
    let client = gateway.connect().await?;
    match args.command {
        Command::Put { file, name } => {
            let PutObjectResponse {
                bucket,
                key,
                digest,
                size,
            } = put(client, &file, name)
                .await
                .map_err(|error| unput(error, &file))?;
            print_json(&json!({ "bucket": bucket, "key": key, "digest": digest, "size": size }))?;
        }
        Command::Get { digest, name, out } => {
            let request = GetObjectRequest {
                digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
                bucket: name.bucket.unwrap_or_default(),
                key: name.key.unwrap_or_default(),
                offset: 0,
            };
            get(&gateway, request, &out).await?;
        }
        Command::List { bucket, json } => list(&client, bucket.unwrap_or_default(), json).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_json(&value.to_string()))
}

/// Puts files under no name, since tomorrow's `report.pdf` is not today's.
pub async fn attach(gateway: &Gateway, files: &[PathBuf]) -> Result<Vec<Digest>> {
    ensure!(
        files.len() <= ARTIFACTS_MAX,
        "a fact lists at most {ARTIFACTS_MAX} artifacts"
    );
    let mut digests = Vec::new();
    for file in files {
        let put = |client| put(client, file, Name::default());
        // What a pipe has given cannot be read again.
        let stored = match file.is_file() {
            true => gateway.call(put).await,
            false => put(gateway.connect().await?).await,
        };
        let stored = stored.map_err(|error| unput(error, file))?;
        digests.push(stored.digest.parse()?);
    }
    Ok(digests)
}

async fn put(client: Client, path: &Path, name: Name) -> Result<PutObjectResponse, Error> {
    let (input, size) = open(path).await?;
    let progress =
        byte_progress(size).with_message(printable(&path.to_string_lossy()).into_owned());
    let header = PutObjectRequest {
        bucket: name.bucket.unwrap_or_default(),
        key: name.key.unwrap_or_default(),
        size,
        ..Default::default()
    };
    client.put(header, progress.wrap_async_read(input)).await
}

fn unput(error: Error, path: &Path) -> anyhow::Error {
    let verb = if matches!(error, Error::Io(_)) {
        "read"
    } else {
        "put"
    };
    anyhow::Error::from(error).context(format!("cannot {verb} {}", path.display()))
}

/// The input, and its size if it is a file that tells.
async fn open(path: &Path) -> io::Result<(Box<dyn AsyncRead + Unpin>, Option<u64>)> {
    if path.as_os_str() == "-" {
        return Ok((Box::new(tokio::io::stdin()), None));
    }
    let file = File::open(path).await?;
    let metadata = file.metadata().await?;
    let size = Some(metadata.len()).filter(|size| metadata.is_file() && *size > 0);
    Ok((Box::new(file), size))
}

/// A file appears whole and durable, or not at all. A pipe or a device is written as it comes.
async fn get(gateway: &Gateway, request: GetObjectRequest, out: &Path) -> Result<()> {
    let unwritable = || format!("cannot write {}", out.display());
    if out.as_os_str() == "-" {
        return download(gateway, request, tokio::io::stdout()).await;
    }
    if fs::metadata(out).is_ok_and(|metadata| !metadata.is_file()) {
        let device = File::create(out).await.with_context(unwritable)?;
        return download(gateway, request, device).await;
    }
    write_whole(out, async |file| download(gateway, request, file).await).await
}

/// Has `write` fill a new file, which then takes the place of `out`, whole and durable.
pub async fn write_whole(
    out: &Path,
    write: impl AsyncFnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let unwritable = || format!("cannot write {}", out.display());
    // A link is written through, and a file that is replaced stays as private as it was.
    let out = fs::canonicalize(out).or_else(|_| std::path::absolute(out))?;
    let folder = out.parent().with_context(unwritable)?;
    let partial = access::draft_in(folder, fs::metadata(&out).ok());
    let partial = partial.with_context(unwritable)?;
    let mut file = File::from(partial.as_file().try_clone()?);
    write(&mut file).await?;
    file.flush().await.with_context(unwritable)?;
    drop(file);
    let keep = || {
        partial.as_file().sync_all()?;
        partial.persist(&out)?;
        sync_name(&out)
    };
    block_in_place(keep).with_context(unwritable)
}

pub async fn download(
    gateway: &Gateway,
    request: GetObjectRequest,
    out: impl AsyncWrite + Unpin,
) -> Result<()> {
    let bar = byte_progress(Some(0));
    let progress = |bytes, size| {
        bar.set_length(size);
        bar.set_position(bytes);
    };
    match gateway.download(request, out, progress).await {
        Err(Error::Io(error)) => Err(error.into()),
        outcome => Ok(outcome?),
    }
}

async fn list(client: &Client, bucket: String, json: bool) -> Result<()> {
    let (mut objects, mut after) = (Vec::new(), String::new());
    loop {
        let bucket = bucket.clone();
        let request = ListObjectsRequest { bucket, after };
        let page = client.operator().list_objects(request).await?.into_owned();
        objects.extend(page.objects);
        after = page.next;
        if after.is_empty() {
            break;
        }
    }
    if json {
        for ObjectInfo {
            bucket,
            key,
            digest,
            size,
            listed,
        } in objects
        {
            print_json(
                &json!({ "bucket": bucket, "key": key, "digest": digest, "size": size, "listed": listed }),
            )?;
        }
        return Ok(());
    }
    let rows = objects.into_iter().map(|object| {
        let size = ByteSize(object.size).to_string();
        let listed = if object.listed { "yes" } else { "no" };
        [
            object.digest,
            size,
            listed.into(),
            object.bucket,
            object.key,
        ]
    });
    Ok(table(["DIGEST", "SIZE", "LISTED", "BUCKET", "KEY"], rows)?)
}
