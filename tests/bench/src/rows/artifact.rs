//! A large file is stored, then carried to the next zone, beside a plain copy that does the least of either.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use bsfg_client::Batch;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::facts::Fact;
use crate::gateway::{Zone, draft};
use crate::machine::output;
use crate::server::{Server, append_new, arrival};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, medians};

const MIB: usize = 1 << 20;

pub async fn run(bench: &Bench) -> Result<()> {
    let (folder, mibs) = (bench.folder()?, bench.scaled(512));
    let path = folder.path().join("record");
    let (mut file, mut chunk) = (File::create(&path)?, vec![0; MIB]);
    for seed in 0..mibs {
        fastrand::Rng::with_seed(seed).fill(&mut chunk);
        file.write_all(&chunk)?;
    }

    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        let (digest, copy) = plain_copy(bench, &path)?;
        let [put, transfer] = carry(bench, &path, &digest).await?;
        rounds.push([copy, put, transfer].map(|seconds| mibs as f64 / seconds));
    }
    let [copy, put, transfer] = medians(&rounds);
    for (work, rate) in [
        (format!("`bsfg object put` of {mibs} MiB"), put),
        (
            format!("An artifact of {mibs} MiB to the next zone"),
            transfer,
        ),
    ] {
        Row::new(work, Unit::MibPerSecond, rate)
            .beside("a copy with sync and SHA-256", copy)
            .print(Target::AtLeast(0.6));
    }
    Ok(())
}

/// The file's digest, and the seconds taken.
fn plain_copy(bench: &Bench, path: &Path) -> Result<(String, f64)> {
    let folder = bench.folder()?;
    let watch = bench.time("plain copy", &[])?;
    let mut copy = File::create(folder.path().join("copy"))?;
    let digest = copy_and_hash(path, &mut copy)?;
    copy.sync_all()?;
    Ok((digest, watch.stop()?))
}

fn copy_and_hash(path: &Path, to: &mut impl Write) -> Result<String> {
    let (mut file, mut hash, mut chunk) = (File::open(path)?, Sha256::new(), vec![0; MIB]);
    loop {
        let length = file.read(&mut chunk)?;
        if length == 0 {
            return Ok(format!("sha256:{}", hex::encode(hash.finalize())));
        }
        hash.update(&chunk[..length]);
        to.write_all(&chunk[..length])?;
    }
}

/// The seconds to store the file, and those from appending its fact until the next zone shows it.
async fn carry(bench: &Bench, path: &Path, digest: &str) -> Result<[f64; 2]> {
    let (source, receiver) = Zone::pair(bench)?;
    let (source, receiver) = (source.start().await?, receiver.start().await?);
    // Once this has arrived, the link is up.
    append_new(&source, &Fact::numbered(0)).await?;
    arrival(&receiver, 1).await?;

    let watch = bench.time("bsfg object put", &[source.process()])?;
    let args = ["object", "put", "--bucket", "records", "--key", "B1042"];
    let stored = output(source.zone.command(&args).arg(path))?;
    let put = watch.stop()?;
    let stored: Value = serde_json::from_str(&stored)?;
    ensure!(stored["digest"] == digest, "stored as {stored}");

    let (fact, artifacts, mut batch) = (Fact::numbered(1), [digest.parse()?], Batch::default());
    let mut draft = draft(&fact);
    draft.artifacts = &artifacts;
    batch.push(&draft);
    let watch = bench.time("carry it", &[receiver.process(), source.process()])?;
    source.send(batch).await?;
    arrival(&receiver, 2).await?;
    let transfer = watch.stop()?;
    ensure!(
        !receiver.log().contains("link closed"),
        "the link broke on the way"
    );

    let folder = bench.folder()?;
    let arrived = folder.path().join("arrived");
    let args = ["object", "get", "--digest", digest, "--out"];
    output(receiver.zone.command(&args).arg(&arrived))?;
    let intact = copy_and_hash(&arrived, &mut std::io::sink())? == digest;
    ensure!(intact, "the artifact arrived with other bytes");
    Ok([put, transfer])
}
