//! `bsfg object`, and the uploads of `bsfg append --attach`.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::text::{printable, printable_json};
use bsfg_client::Client;
use bsfg_core::fact::{ARTIFACTS_MAX, Digest};
use bsfg_proto::{
    CHUNK_BYTES, GetObjectRequest, ListObjectsRequest, ObjectInfo, PutObjectRequest,
    PutObjectResponse,
};
use bytesize::ByteSize;
use futures::future::{self, Either};
use futures::{StreamExt, stream};
use serde_json::json;
use sha2::{Digest as _, Sha256};
use tokio::sync::mpsc;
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
    let client = context.connect().await?;
    match args.command {
        Command::Put { file, name } => {
            let PutObjectResponse {
                bucket,
                key,
                digest,
                size,
            } = put(&client, &file, name).await?;
            print_json(&json!({ "bucket": bucket, "key": key, "digest": digest, "size": size }))?;
        }
        Command::Get { digest, name, out } => {
            let request = GetObjectRequest {
                digest: digest.map(|digest| digest.to_string()).unwrap_or_default(),
                bucket: name.bucket.unwrap_or_default(),
                key: name.key.unwrap_or_default(),
                offset: 0,
            };
            get(&client, request, &out).await?;
        }
        Command::List { bucket, json } => list(&client, bucket.unwrap_or_default(), json).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable_json(&value.to_string()))
}

/// Puts files under no name, since tomorrow's `report.pdf` is not today's.
pub async fn attach(client: &Client, files: &[PathBuf]) -> Result<Vec<Digest>> {
    ensure!(
        files.len() <= ARTIFACTS_MAX,
        "a fact lists at most {ARTIFACTS_MAX} artifacts"
    );
    let mut digests = Vec::new();
    for file in files {
        digests.push(put(client, file, Name::default()).await?.digest.parse()?);
    }
    Ok(digests)
}

async fn put(client: &Client, path: &Path, name: Name) -> Result<PutObjectResponse> {
    let unreadable = || format!("cannot read {}", path.display());
    let (input, size) = open(path).with_context(unreadable)?;
    let progress =
        byte_progress(size).with_message(printable(&path.to_string_lossy()).into_owned());
    let (sender, mut chunks) = mpsc::channel(4);
    let input = progress.wrap_read(input);
    thread::spawn(move || read_chunks(input, &sender));

    let header = PutObjectRequest {
        bucket: name.bucket.unwrap_or_default(),
        key: name.key.unwrap_or_default(),
        size,
        ..Default::default()
    };
    let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
    let (failure, mut failures) = mpsc::unbounded_channel();
    let chunks = chunks.then(move |chunk| match chunk {
        Ok(data) => Either::Left(future::ready(PutObjectRequest {
            data,
            ..Default::default()
        })),
        // The stream must not end, since that would pass for the end of the file.
        Err(error) => {
            let _ = failure.send(error);
            Either::Right(future::pending())
        }
    });
    let boundary = client.boundary();
    tokio::select! {
        response = boundary.put_object(stream::iter([header]).chain(chunks)) => {
            Ok(response.with_context(|| format!("cannot put {}", path.display()))?.into_owned())
        }
        Some(error) = failures.recv() => Err(error).with_context(unreadable),
    }
}

/// The input, and its size if it is a file that tells.
fn open(path: &Path) -> io::Result<(Box<dyn Read + Send>, Option<u64>)> {
    if path.as_os_str() == "-" {
        return Ok((Box::new(io::stdin()), None));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let size = Some(metadata.len()).filter(|size| metadata.is_file() && *size > 0);
    Ok((Box::new(file), size))
}

fn read_chunks(mut input: impl Read, chunks: &mpsc::Sender<io::Result<Vec<u8>>>) {
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let read = (&mut input)
            .take(CHUNK_BYTES as u64)
            .read_to_end(&mut chunk);
        if matches!(read, Ok(0)) || chunks.blocking_send(read.map(|_| chunk)).is_err() {
            return;
        }
    }
}

/// A file appears whole and durable, or not at all. A pipe or a device is written as it comes.
async fn get(client: &Client, request: GetObjectRequest, out: &Path) -> Result<()> {
    let unwritable = || format!("cannot write {}", out.display());
    if out.as_os_str() == "-" {
        return download(client, request, &mut io::stdout()).await;
    }
    if fs::metadata(out).is_ok_and(|metadata| !metadata.is_file()) {
        let mut device = File::create(out).with_context(unwritable)?;
        return download(client, request, &mut device).await;
    }
    // A link is written through, and a file that is replaced stays as private as it was.
    let out = fs::canonicalize(out).or_else(|_| std::path::absolute(out))?;
    let mode = fs::metadata(&out).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let folder = out.parent().with_context(unwritable)?;
    let mut builder = tempfile::Builder::new();
    let partial = builder
        .prefix(".bsfg-")
        .permissions(mode)
        .tempfile_in(folder);
    let mut partial = partial.with_context(unwritable)?;
    download(client, request, &mut partial).await?;
    let keep = || {
        partial.as_file().sync_all()?;
        partial.persist(&out)?;
        File::open(folder)?.sync_all()
    };
    block_in_place(keep).with_context(unwritable)
}

async fn download(client: &Client, request: GetObjectRequest, out: &mut impl Write) -> Result<()> {
    let mut expected = request.digest.clone();
    let mut responses = client.boundary().get_object(request).await?;
    let (mut hasher, mut progress) = (Sha256::new(), None);
    while let Some(response) = responses.message().await? {
        let response = response.view();
        if expected.is_empty() {
            expected = response.digest.into();
        }
        let progress = progress.get_or_insert_with(|| byte_progress(Some(response.size)));
        hasher.update(response.data);
        block_in_place(|| out.write_all(response.data))?;
        progress.inc(response.data.len() as u64);
    }
    let digest = Digest(hasher.finalize().into()).to_string();
    ensure!(digest == expected, "what came does not match {expected}");
    Ok(out.flush()?)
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
