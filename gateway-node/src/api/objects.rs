//! `PutObject`, `GetObject` and `ListObjects`, for a caller that may make these calls.

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::{Code, Refusal};
use bsfg_core::fact::Digest;
use bsfg_proto::{
    GetObjectRequest, GetObjectResponse, ListObjectsRequest, ListObjectsResponse, ObjectInfo,
    PutObjectRequest, PutObjectResponse,
};
use bsfg_store::artifact::catalog::Name;
use bsfg_store::artifact::download::Download;
use bsfg_store::artifact::read::Fault;
use bsfg_store::artifact::{CHUNK_BYTES, storage_failed};
use bsfg_zone::{Upload, Zone};
use connectrpc::{ConnectError, InboundStream, ServiceStream};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::{Caller, refused, rights};

/// An upload holds its share of the quota, so one whose client has vanished must end.
const SILENCE_MAX: Duration = Duration::from_mins(10);

fn invalid(why: impl Into<String>) -> Refusal {
    Refusal::new(Code::InvalidObject, why)
}

/// Answers once the bytes and their name are durable. An upload that breaks off leaves nothing.
pub async fn put(
    zone: &Arc<Zone>,
    caller: &Caller,
    mut requests: InboundStream<PutObjectRequest>,
) -> Result<PutObjectResponse, ConnectError> {
    let first = requests.try_next().await?;
    let first = first.ok_or_else(|| refused(invalid("the upload has no message")))?;
    let PutObjectRequest {
        bucket, key, size, ..
    } = first.to_owned_message();
    let name = Name::new(&bucket, &key).map_err(refused)?;
    let begin = move |zone: &Zone| {
        let mut upload = Upload::start(zone)?;
        upload.reserve(size.unwrap_or(0)).map(|()| upload)
    };
    let mut upload = zone.blocking(begin).await.map_err(refused)?;
    let wrong_size = |sent: u64| {
        let size = size.unwrap_or_default();
        invalid(format!("size is {size}, but {sent} bytes were sent"))
    };

    let mut requests = stream::iter([Ok(first)]).chain(requests);
    let silent = |_| ConnectError::deadline_exceeded("the upload was silent for 10 minutes");
    while let Some(request) = timeout(SILENCE_MAX, requests.try_next())
        .await
        .map_err(silent)??
    {
        let view = request.view();
        let is_same = |given: &str, first: &str| given.is_empty() || given == first;
        if !is_same(view.bucket, &bucket) || !is_same(view.key, &key) {
            return Err(refused(invalid(
                "one call puts one object, named in its first message",
            )));
        }
        let sent = upload.size() + view.data.len() as u64;
        if size.is_some_and(|size| sent > size) {
            return Err(refused(wrong_size(sent)));
        }
        let write = move |_: &Zone| upload.write(request.view().data).map(|()| upload);
        upload = zone.blocking(write).await.map_err(refused)?;
    }
    if size.is_some_and(|size| upload.size() != size) {
        return Err(refused(wrong_size(upload.size())));
    }

    let client = caller.client().map(String::from);
    let finish = move |zone: &Zone| {
        let pinned = upload.commit(name.as_ref());
        upload.discard();
        let pinned = pinned?;
        client
            .map_or(Ok(()), |client| zone.note_put(&pinned, &client))
            .map(|()| pinned)
    };
    let pinned = zone.blocking(finish).await.map_err(refused)?;
    Ok(PutObjectResponse {
        bucket,
        key,
        digest: pinned.digest.to_string(),
        size: pinned.size,
    })
}

/// A download from the start ends in an error, short of its last bytes, unless all are right.
pub async fn get(
    zone: &Arc<Zone>,
    caller: &Caller,
    request: GetObjectRequest,
) -> Result<ServiceStream<GetObjectResponse>, ConnectError> {
    let digest = match resolve(zone, &request) {
        Ok(digest) if rights::reaches(zone, caller, digest).await => digest,
        Err(refusal) if caller.client().is_none() || refusal.code() != Code::MissingArtifact => {
            return Err(refused(refusal));
        }
        // A client is not told whether it exists.
        _ => {
            let why =
                "this client has put no such artifact, and no fact that it may read lists one";
            return Err(refused(Refusal::new(Code::MissingArtifact, why)));
        }
    };
    let pinned = zone.pin_artifact(digest).ok_or_else(|| {
        let why = format!(
            "this zone has no sound copy of {digest}; `bsfg object list` shows what it has"
        );
        refused(Refusal::new(Code::MissingArtifact, why))
    })?;
    let header = GetObjectResponse {
        digest: digest.to_string(),
        size: pinned.size,
        ..Default::default()
    };
    let download = match request.offset {
        0 => zone.checked_download(pinned),
        offset if offset <= pinned.size => zone.download(pinned, offset),
        _ => {
            let why = format!("the artifact has only {} bytes", pinned.size);
            return Err(refused(Refusal::new(Code::InvalidOffset, why)));
        }
    };
    let zone = zone.clone();
    let chunks = stream::try_unfold(download, move |download| next_chunk(zone.clone(), download));
    Ok(stream::iter([Ok(header)]).chain(chunks).boxed())
}

fn resolve(zone: &Zone, request: &GetObjectRequest) -> Result<Digest, Refusal> {
    match (&*request.digest, Name::new(&request.bucket, &request.key)?) {
        ("", Some(name)) => zone.artifact_named(&name).ok_or_else(|| {
            let why = format!(
                "nothing has {name}; names do not travel, so ask another zone's artifact by digest"
            );
            Refusal::new(Code::MissingArtifact, why)
        }),
        ("", None) | (_, Some(_)) => Err(invalid("give either digest, or bucket and key")),
        (digest, None) => digest
            .parse()
            .map_err(|_| invalid("digest: is `sha256:` and 64 hexadecimal digits")),
    }
}

async fn next_chunk(
    zone: Arc<Zone>,
    mut download: Download,
) -> Result<Option<(GetObjectResponse, Download)>, ConnectError> {
    if download.is_done() {
        return Ok(None);
    }
    let (data, download) = zone
        .blocking(move |_| (download.next(&[], CHUNK_BYTES), download))
        .await;
    let data = data.map_err(|fault| match fault {
        Fault::Damaged(cause) => {
            let digest = download.pinned.digest;
            let why = format!("{digest} is damaged ({cause}); put its file again");
            Refusal::new(Code::MissingArtifact, why)
        }
        Fault::Unreachable(cause) => storage_failed(cause),
    });
    let data = data.map_err(refused)?;
    let chunk = GetObjectResponse {
        data,
        ..Default::default()
    };
    Ok(Some((chunk, download)))
}

/// It may block.
pub fn list(zone: &Zone, request: &ListObjectsRequest) -> Result<ListObjectsResponse, Refusal> {
    let after = hex::decode(&request.after);
    let after = after.map_err(|_| invalid("after: is not the `next` of a response"))?;
    let (listed, next) = zone.list_artifacts(&request.bucket, &after)?;
    let objects = listed.into_iter().map(|artifact| ObjectInfo {
        bucket: artifact.name.bucket,
        key: artifact.name.key,
        digest: artifact.digest.to_string(),
        size: artifact.size,
        listed: artifact.is_listed,
    });
    Ok(ListObjectsResponse {
        objects: objects.collect(),
        next: hex::encode(next),
    })
}
