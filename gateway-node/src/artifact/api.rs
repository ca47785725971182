//! `PutObject`, `GetObject` and `ListObjects`, for a caller whose rights have been checked.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bsfg_core::fact::Digest;
use connectrpc::{ConnectError, InboundStream, ServiceStream};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::catalog::{self, Name};
use super::draft::Draft;
use super::read::{Download, Fault};
use super::{CHUNK_BYTES, storage_failed, sweep};
use crate::proto::{
    GetObjectRequest, GetObjectResponse, ListObjectsRequest, ListObjectsResponse, ObjectInfo,
    PutObjectRequest, PutObjectResponse,
};
use crate::zone::{Refusal, Zone};

/// Few enough for one message, however long their names are.
const PAGE_OBJECTS_MAX: usize = 2000;
/// An upload holds its share of the quota, so one whose client has vanished must end.
const SILENCE_MAX: Duration = Duration::from_mins(10);

fn invalid(why: impl Into<String>) -> Refusal {
    Refusal::new("invalid_object", why)
}

/// Answers once the bytes and their name are durable. An upload that breaks off leaves nothing.
pub async fn put(
    zone: &Zone,
    mut requests: InboundStream<PutObjectRequest>,
) -> Result<PutObjectResponse, ConnectError> {
    let first = requests.try_next().await?;
    let first = first.ok_or_else(|| invalid("the upload has no message"))?;
    let PutObjectRequest {
        bucket, key, size, ..
    } = first.to_owned_message();
    let name = Name::new(&bucket, &key)?;
    let begin = move |zone: &Zone| {
        let mut draft = Draft::upload(zone)?;
        draft.reserve(size.unwrap_or(0)).map(|()| draft)
    };
    let mut draft = zone.blocking(begin).await?;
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
            return Err(invalid("one call puts one object, named in its first message").into());
        }
        let sent = draft.size() + view.data.len() as u64;
        if size.is_some_and(|size| sent > size) {
            return Err(wrong_size(sent).into());
        }
        let write = move |_: &Zone| draft.write(request.view().data).map(|()| draft);
        draft = zone.blocking(write).await?;
    }
    if size.is_some_and(|size| draft.size() != size) {
        return Err(wrong_size(draft.size()).into());
    }

    let finish = move |_: &Zone| {
        let held = draft.commit(name.as_ref());
        draft.discard();
        held
    };
    let held = zone.blocking(finish).await?;
    Ok(PutObjectResponse {
        bucket,
        key,
        digest: held.digest.to_string(),
        size: held.size,
    })
}

/// A download from the start ends in an error, short of its last bytes, unless all are right.
pub async fn get(
    zone: &Zone,
    request: GetObjectRequest,
) -> Result<ServiceStream<GetObjectResponse>, ConnectError> {
    let digest = resolve(zone, &request)?;
    let held = zone.artifacts.hold(digest).ok_or_else(|| {
        let why = format!(
            "this zone has no sound copy of {digest}; `bsfg object list` shows what it has"
        );
        Refusal::new("missing_artifact", why)
    })?;
    let header = GetObjectResponse {
        digest: digest.to_string(),
        size: held.size,
        ..Default::default()
    };
    let download = match request.offset {
        0 => Download::checked(zone, held),
        offset if offset <= held.size => Download::unchecked(zone, held, offset),
        _ => {
            let why = format!("the artifact has only {} bytes", held.size);
            return Err(Refusal::new("invalid_offset", why).into());
        }
    };
    let zone = zone.clone();
    let chunks = stream::try_unfold(download, move |download| next_chunk(zone.clone(), download));
    Ok(stream::iter([Ok(header)]).chain(chunks).boxed())
}

fn resolve(zone: &Zone, request: &GetObjectRequest) -> Result<Digest, Refusal> {
    match (&*request.digest, Name::new(&request.bucket, &request.key)?) {
        ("", Some(name)) => zone.artifacts.catalog.resolve(&name).ok_or_else(|| {
            let why = format!(
                "nothing has {name}; names do not travel, so ask another zone's artifact by digest"
            );
            Refusal::new("missing_artifact", why)
        }),
        ("", None) | (_, Some(_)) => Err(invalid("give either digest, or bucket and key")),
        (digest, None) => digest
            .parse()
            .map_err(|_| invalid("digest: is `sha256:` and 64 hexadecimal digits")),
    }
}

async fn next_chunk(
    zone: Zone,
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
            let digest = download.held.digest;
            let why = format!("{digest} is damaged ({cause}); put its file again");
            Refusal::new("missing_artifact", why)
        }
        Fault::Unreachable(cause) => storage_failed(cause),
    })?;
    let chunk = GetObjectResponse {
        data,
        ..Default::default()
    };
    Ok(Some((chunk, download)))
}

/// Names in order, and then the artifacts that have none. It may block.
pub fn list(zone: &Zone, request: &ListObjectsRequest) -> Result<ListObjectsResponse, Refusal> {
    let after = hex::decode(&request.after);
    let after = after.map_err(|_| invalid("after: is not the `next` of a response"))?;
    sweep::review(zone, Instant::now())?;

    let (rows, mut named, mut page) = (zone.artifacts.catalog.rows(), HashSet::new(), Vec::new());
    let mut offer = |key: &[u8], digest| {
        if *key > *after && page.len() < PAGE_OBJECTS_MAX {
            page.push((key.to_vec(), digest));
        }
    };
    catalog::each_name(rows, &request.bucket, |key, digest| {
        named.insert(digest);
        offer(key, digest);
    });
    if request.bucket.is_empty() {
        let all = catalog::artifacts(rows).into_iter();
        all.filter(|(digest, _)| !named.contains(digest))
            .for_each(|(digest, _)| offer(&catalog::artifact_key(digest), digest));
    }

    let inventory = zone.artifacts.inventory.lock();
    let objects = page.iter().filter_map(|(key, digest)| {
        let entry = inventory.artifacts.get(digest)?;
        let Name { bucket, key } = Name::of_row(key).unwrap_or_default();
        Some(ObjectInfo {
            bucket,
            key,
            digest: digest.to_string(),
            size: entry.stored.size,
            listed: entry.was_listed && entry.unlisted_since.is_none(),
        })
    });
    let last = page.get(PAGE_OBJECTS_MAX - 1);
    Ok(ListObjectsResponse {
        objects: objects.collect(),
        next: last.map(|(key, _)| hex::encode(key)).unwrap_or_default(),
    })
}
