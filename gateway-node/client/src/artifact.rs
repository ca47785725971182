//! The files that travel with facts, sent and read as streams.

use std::io;
use std::path::Path;

use bsfg_base::Code;
use bsfg_core::fact::Digest;
use bsfg_proto::{CHUNK_BYTES, GetObjectRequest, PutObjectRequest, PutObjectResponse, Refusal};
use futures::{StreamExt, future, stream};
use sha2::{Digest as _, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::{Client, Error, Fact, Gateway};

/// The labels that name a fact's artifact number `index`, from 0.
pub fn file_labels(index: usize, path: &Path) -> [(String, String); 2] {
    let suffix = if index == 0 {
        String::new()
    } else {
        format!(".{}", index + 1)
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let media_type = mime_guess::from_path(path).first_or_octet_stream();
    [
        (format!("file_name{suffix}"), name.into()),
        (format!("file_media_type{suffix}"), media_type.to_string()),
    ]
}

impl Gateway {
    /// Stores a file, lists it in `fact`, and labels that with the file's name and media type.
    pub async fn attach(&self, fact: &mut Fact, path: impl AsRef<Path>) -> Result<(), Error> {
        let digest = self.put_file(&path).await?;
        fact.labels
            .extend(file_labels(fact.artifacts.len(), path.as_ref()));
        fact.artifacts.push(digest);
        Ok(())
    }

    /// Stores a file, and gives the digest for a fact's `artifacts`.
    pub async fn put_file(&self, path: impl AsRef<Path>) -> Result<String, Error> {
        let path = path.as_ref();
        let put = self.call(|client| async move {
            let file = File::open(path).await?;
            let header = PutObjectRequest {
                size: Some(file.metadata().await?.len()),
                ..Default::default()
            };
            client.put(header, file).await
        });
        Ok(put.await?.digest)
    }

    /// As [`put_file`](Self::put_file). What has been read cannot be read again, so it is tried once.
    pub async fn put(&self, bytes: impl AsyncRead + Unpin) -> Result<String, Error> {
        let client = self.call(|client| future::ready(Ok(client))).await?;
        Ok(client.put(PutObjectRequest::default(), bytes).await?.digest)
    }

    /// Writes an artifact to `out`. Only success means that all of it has matched its digest.
    pub async fn get(&self, digest: &str, out: impl AsyncWrite + Unpin) -> Result<(), Error> {
        let request = GetObjectRequest {
            digest: digest.parse::<Digest>()?.to_string(),
            ..Default::default()
        };
        self.download(request, out, |_, _| ()).await
    }

    /// After an outage it goes on where it was. `progress` is told the bytes so far, and in all.
    #[doc(hidden)]
    pub async fn download(
        &self,
        request: GetObjectRequest,
        out: impl AsyncWrite + Unpin,
        progress: impl Fn(u64, u64),
    ) -> Result<(), Error> {
        let mut download = Download {
            request,
            out,
            hasher: Sha256::new(),
        };
        let mut retry = self.retry();
        while let Err(error) = self
            .attempt(|client| download.resume(client, &progress))
            .await
        {
            retry.wait(error).await?;
        }
        retry.succeed(());
        if Digest(download.hasher.finalize().into()).to_string() != download.request.digest {
            let why = format!("what came does not match {}", download.request.digest);
            return Err(Refusal::new(Code::MissingArtifact, why).into());
        }
        Ok(download.out.flush().await?)
    }
}

struct Download<W> {
    request: GetObjectRequest,
    out: W,
    hasher: Sha256,
}

impl<W: AsyncWrite + Unpin> Download<W> {
    async fn resume(&mut self, client: Client, progress: &impl Fn(u64, u64)) -> Result<(), Error> {
        let mut responses = client.boundary().get_object(self.request.clone()).await?;
        let mut size = None;
        while let Some(response) = responses.message().await? {
            let response = response.view();
            if self.request.digest.is_empty() {
                self.request = GetObjectRequest {
                    digest: response.digest.into(),
                    ..Default::default()
                };
            }
            self.hasher.update(response.data);
            self.out.write_all(response.data).await?;
            self.request.offset += response.data.len() as u64;
            progress(self.request.offset, *size.get_or_insert(response.size));
        }
        Ok(())
    }
}

impl Client {
    /// Uploads `bytes` after a `header` that has none.
    pub async fn put(
        &self,
        header: PutObjectRequest,
        mut bytes: impl AsyncRead + Unpin,
    ) -> Result<PutObjectResponse, Error> {
        // An empty chunk ends the upload. Nothing else may, or half a file would pass for a whole one.
        let (sender, mut chunks) = mpsc::channel::<Vec<u8>>(4);
        let chunks = stream::poll_fn(move |context| chunks.poll_recv(context))
            .chain(stream::pending())
            .take_while(|data| future::ready(!data.is_empty()))
            .map(|data| PutObjectRequest {
                data,
                ..Default::default()
            });
        let read = async {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                while chunk.len() < CHUNK_BYTES && bytes.read_buf(&mut chunk).await? > 0 {}
                let is_last = chunk.is_empty();
                if sender.send(chunk).await.is_err() || is_last {
                    return future::pending::<io::Result<std::convert::Infallible>>().await;
                }
            }
        };
        let boundary = self.boundary();
        tokio::select! {
            response = boundary.put_object(stream::iter([header]).chain(chunks)) => Ok(response?.into_owned()),
            Err(error) = read => Err(error.into()),
        }
    }
}
