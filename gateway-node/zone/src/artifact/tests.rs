//! The store without a network, and with clean-up run by hand at chosen times.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::fact::{self, Digest};
use bsfg_core::route::LogName;
use bsfg_core::zone::{self as rules, Host};
use bsfg_store::artifact::SEGMENT_BYTES;
use bsfg_store::artifact::catalog::Name;
use bsfg_store::artifact::download::Download;
use bsfg_store::{ARTIFACTS, Access};
use sha2::{Digest as _, Sha256};
use tempfile::TempDir;

use super::sweep::{Need, sweep};
use super::upload::Upload;
use super::verify;
use crate::config::Config;
use crate::{Change, ForPeer, StreamHost, Zone};

const DAY: Duration = Duration::from_hours(24);
/// A stream whose inbox keeps only its last few facts.
const BRIEF: &str = "[streams.brief]\ninbox = { max_bytes = '1 MiB', when_full = 'drop_oldest' }";
const PEERS: &str = "[[peers]]\nname = 'B'\ncerts = 'b.crt'\nbehind = 'Far'\n\
    [[peers]]\nname = 'C'\ncerts = 'c.crt'";

fn config(dir: &Path, tables: &str) -> Config {
    Config::parse(dir, &format!("zone = 'A'\n{tables}")).unwrap()
}

fn open(dir: &Path, tables: &str) -> Arc<Zone> {
    let config = config(dir, tables);
    let backend = config.location().open(Access::Write).unwrap();
    Zone::open(config, backend).unwrap()
}

fn new_zone(tables: &str) -> (TempDir, Arc<Zone>) {
    let dir = tempfile::tempdir().unwrap();
    let zone = open(dir.path(), tables);
    (dir, zone)
}

fn put_as(zone: &Zone, key: &str, bytes: &[u8]) -> Result<Digest, Refusal> {
    let name = Name::new(if key.is_empty() { "" } else { "b" }, key)?;
    let mut draft = Upload::start(zone)?;
    let held = draft
        .write(bytes)
        .and_then(|()| draft.commit(name.as_ref()));
    draft.discard();
    Ok(held?.digest)
}

fn put(zone: &Zone, bytes: &[u8]) -> Digest {
    put_as(zone, "", bytes).unwrap()
}

fn is_readable(zone: &Zone, digest: Digest) -> bool {
    let held = zone.artifacts.pin(digest);
    held.is_some_and(|held| {
        Download::checked(&zone.artifacts, held)
            .skip_to(u64::MAX)
            .is_ok()
    })
}

fn stage(
    host: &mut StreamHost<'_>,
    to: &str,
    object: &str,
    artifacts: &[Digest],
) -> Result<(), Refusal> {
    let id = hex::encode(bsfg_base::random::<8>());
    let mut draft = fact::Draft::new(&id, "s", "p", object);
    (draft.from_zone, draft.to_zone, draft.artifacts) = (Some("A"), Some(to), artifacts);
    let [mut out, mut scratch] = [(); 2].map(|()| vec![0; object.len() + 2000]);
    let (fact, routes) = (draft.encode(&mut out, &mut scratch)?, host.routes());
    Ok(rules::append(host, &routes, &fact).map(drop)?)
}

fn append(zone: &Zone, stream: &str, to: &str, artifacts: &[Digest]) -> Result<(), Refusal> {
    zone.on_stream(stream, |host| {
        stage(host, to, "1", artifacts)?;
        Ok(host.commit()?)
    })
}

/// Pushes every earlier fact out of the inbox of [`BRIEF`].
fn flood(zone: &Zone) {
    let object = format!("\"{}\"", "x".repeat(100_000));
    let flood = |host: &mut StreamHost<'_>| {
        (0..15).try_for_each(|_| stage(host, "A", &object, &[]))?;
        Ok(host.commit()?)
    };
    zone.on_stream("brief", flood).unwrap();
}

/// Sweeps now, and again once `time` has passed.
fn pass(zone: &Zone, time: Duration) {
    let now = Instant::now();
    sweep(zone, Need::Routine, now);
    sweep(zone, Need::Routine, now + time);
}

fn alerts(zone: &Zone) -> Vec<String> {
    let codes = zone
        .alerts()
        .into_iter()
        .map(|alert| alert.code.to_string());
    codes.filter(|code| code.starts_with("artifact")).collect()
}

fn media(zone: &Zone) -> usize {
    let names = zone.backend.names().unwrap().into_iter();
    names.filter(|name| name.starts_with(ARTIFACTS)).count()
}

fn noise(bytes: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes as usize];
    fastrand::Rng::with_seed(bytes).fill(&mut noise);
    noise
}

#[test]
fn sizes_around_a_segment_are_stored_once_and_survive_a_restart() {
    let (dir, zone) = new_zone("");
    let sizes = [0, 1, SEGMENT_BYTES - 1, SEGMENT_BYTES, SEGMENT_BYTES + 1];
    let digests = sizes.map(|size| {
        let bytes = noise(size);
        assert_eq!(put(&zone, &bytes).0, *Sha256::digest(&bytes));
        put(&zone, &bytes)
    });
    drop(zone);
    let zone = open(dir.path(), "");
    assert!(digests.iter().all(|digest| is_readable(&zone, *digest)));
    assert_eq!(zone.artifacts.usage().bytes, sizes.iter().sum::<u64>());
    assert_eq!(media(&zone), 4);
    assert_eq!(verify(&*zone.backend, &|_| {}).unwrap(), [""; 0]);
}

#[test]
fn an_artifact_that_no_fact_lists_alerts_and_then_goes_with_its_name() {
    let (dir, zone) = new_zone("");
    let digest = put_as(&zone, "k", b"forgotten").unwrap();
    pass(&zone, Duration::from_mins(1));
    assert_eq!(alerts(&zone), [""; 0]);
    pass(&zone, DAY / 2);
    assert_eq!(alerts(&zone), ["artifact_unlisted"]);
    assert!(is_readable(&zone, digest));
    pass(&zone, DAY);
    assert_eq!(alerts(&zone), ["artifact_expired"]);
    let refusal = append(&zone, "documents", "A", &[digest]).unwrap_err();
    assert_eq!(refusal.code(), Code::MissingArtifact);

    drop(zone);
    let zone = open(dir.path(), "");
    let name = Name::new("b", "k").unwrap().unwrap();
    assert_eq!(zone.artifacts.catalog.resolve(&name), None);
    assert_eq!((media(&zone), zone.artifacts.usage().count), (0, 0));
}

#[test]
fn an_artifact_outlives_its_last_fact_and_then_goes_quietly() {
    let (dir, zone) = new_zone(BRIEF);
    let [kept, released] = [b"a", b"b"].map(|bytes| put(&zone, bytes));
    append(&zone, "brief", "A", &[kept, released]).unwrap();
    append(&zone, "documents", "A", &[kept]).unwrap();
    pass(&zone, 1000 * DAY);
    drop(zone);
    let zone = open(dir.path(), BRIEF);
    flood(&zone);
    pass(&zone, DAY / 2);
    assert!(is_readable(&zone, released));
    pass(&zone, DAY);
    assert!(is_readable(&zone, kept) && !is_readable(&zone, released));
    assert_eq!((alerts(&zone), media(&zone)), (vec![], 1));
}

#[test]
fn a_key_is_immutable_only_while_a_fact_lists_its_bytes() {
    let (_dir, zone) = new_zone(BRIEF);
    put_as(&zone, "k", b"draft").unwrap();
    let digest = put_as(&zone, "k", b"signed").unwrap();
    append(&zone, "brief", "A", &[digest]).unwrap();
    let refusal = put_as(&zone, "k", b"altered").unwrap_err();
    assert_eq!((refusal.code(), media(&zone)), (Code::ArtifactImmutable, 2));
    assert_eq!(put_as(&zone, "k", b"signed"), Ok(digest));
    flood(&zone);
    put_as(&zone, "k", b"altered").unwrap();
}

#[test]
fn a_claim_keeps_an_artifact_until_its_fact_is_committed() {
    let (_dir, zone) = new_zone("");
    let digest = put(&zone, b"late");
    let layout = zone.layout();
    let mut host = StreamHost::new(&zone, &layout, layout.stream("documents").unwrap());
    stage(&mut host, "A", "1", &[digest]).unwrap();
    // Ends the turn at the log, and commits nothing.
    host.read(LogName::Inbox, |_| Ok(())).unwrap();
    pass(&zone, 2 * DAY);
    assert!(is_readable(&zone, digest));
    // The fact is still staged, and any later commit would bring it to light.
    drop(host);
    pass(&zone, 2 * DAY);
    assert!(is_readable(&zone, digest));
}

#[test]
fn clean_up_racing_appends_leaves_no_fact_without_its_artifact() {
    let (_dir, zone) = new_zone("[artifacts]\ngrace = '0s'");
    let (is_done, mut appended) = (AtomicBool::new(false), Vec::new());
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                sweep(&zone, Need::Routine, Instant::now());
            }
        });
        let race = |round: u32| {
            let mut draft = Upload::start(&zone)?;
            draft.write(&round.to_be_bytes())?;
            let pinned = draft.commit(None)?;
            // Held at first in every other round, so that some appends are sure to win.
            let (digest, _held) = (pinned.digest, round.is_multiple_of(2).then_some(pinned));
            append(&zone, "documents", "A", &[digest]).map(|()| digest)
        };
        let outcomes = (0..200).map(race).collect();
        is_done.store(true, Ordering::Relaxed);
        outcomes
    });
    for outcome in outcomes {
        match outcome {
            Ok(digest) => appended.push(digest),
            Err(refusal) => assert_eq!(refusal.code(), Code::MissingArtifact),
        }
    }
    pass(&zone, DAY);
    assert!(appended.len() >= 100 && appended.iter().all(|digest| is_readable(&zone, *digest)));
    assert_eq!(media(&zone), appended.len());
}

#[test]
fn rerouted_facts_and_unconfigured_streams_keep_their_artifacts() {
    let (_dir, zone) = new_zone(&format!("{BRIEF}\n{PEERS}"));
    let [moved, unserved] = [b"a", b"b"].map(|bytes| put(&zone, bytes));
    append(&zone, "documents", "Far", &[moved]).unwrap();
    append(&zone, "brief", "A", &[unserved]).unwrap();
    pass(&zone, DAY);
    let only_c = "[[peers]]\nname = 'C'\ncerts = 'c.crt'\nbehind = 'Far'";
    let change = Change {
        force: true,
        ..Change::default()
    };
    let config = config(&zone.layout().config.dir, only_c);
    zone.reconfigure(config, &change).unwrap();
    pass(&zone, 2 * DAY);
    assert!(is_readable(&zone, moved) && is_readable(&zone, unserved));
}

#[test]
fn a_peer_reads_only_what_a_fact_in_its_own_outbox_lists() {
    let (_dir, zone) = new_zone(PEERS);
    let [for_b, for_c, local] = [b"b", b"c", b"a"].map(|bytes| put(&zone, bytes));
    for (to, digest) in [("Far", for_b), ("C", for_c), ("A", local)] {
        append(&zone, "documents", to, &[digest]).unwrap();
    }
    let may_read = |peer, stream, offset, digest| match zone
        .artifact_for_peer(stream, peer, Offset(offset), digest)
        .unwrap()
    {
        ForPeer::Found(pinned) => pinned.digest == digest,
        ForPeer::NotListed => false,
        ForPeer::Lost => panic!("that tells the peer too much"),
    };
    assert!(may_read("B", "documents", 1, for_b) && may_read("C", "documents", 1, for_c));
    for digest in [for_c, local, Digest([0; 32])] {
        assert!(!may_read("B", "documents", 1, digest));
    }
    for (peer, stream, offset) in [
        ("B", "documents", 0),
        ("B", "documents", 2),
        ("B", "documents", u64::MAX),
        ("B", "audit", 1),
        ("B", "nonesuch", 1),
        ("Stranger", "documents", 1),
    ] {
        assert!(!may_read(peer, stream, offset, for_b));
    }
    let rerouted = PEERS.replace("behind = 'Far'", "") + "\nbehind = 'Far'";
    let config = config(&zone.layout().config.dir, &rerouted);
    zone.reconfigure(config, &Change::default()).unwrap();
    assert!(!may_read("B", "documents", 1, for_b) && may_read("C", "documents", 2, for_b));
}

#[test]
fn at_the_quota_only_artifacts_whose_facts_may_go_make_way() {
    let (_dir, zone) = new_zone(&format!("{BRIEF}\n[artifacts]\nquota_bytes = '30 B'"));
    let [listed, released, promised] = [1, 2, 3].map(|byte| put(&zone, &[byte; 10]));
    append(&zone, "documents", "A", &[listed]).unwrap();
    append(&zone, "brief", "A", &[released]).unwrap();
    put(&zone, &[4; 10]);
    let refusal = put_as(&zone, "", &[5; 10]).unwrap_err();
    assert_eq!(refusal.code(), Code::StreamFull);
    assert_eq!(alerts(&zone), ["artifacts_nearly_full"]);
    let readable = [listed, released, promised].map(|digest| is_readable(&zone, digest));
    assert_eq!(readable, [true, false, true]);
}

#[test]
fn a_pull_resumes_exactly_after_a_lost_link_and_by_the_segment_after_a_restart() {
    let (dir, zone) = new_zone("");
    let bytes = noise(2 * SEGMENT_BYTES + 1000);
    let digest = Digest(Sha256::digest(&bytes).into());
    let pull = |zone: &Zone| Upload::pull(zone, ("documents", "B"), digest).unwrap();
    let mut draft = pull(&zone).unwrap();
    draft.write(&bytes[..bytes.len() - 1]).unwrap();
    assert!(pull(&zone).is_none());
    drop(draft);
    pass(&zone, DAY / 2);
    assert_eq!(pull(&zone).unwrap().size(), bytes.len() as u64 - 1);

    drop(zone);
    let zone = open(dir.path(), "");
    let mut draft = pull(&zone).unwrap();
    assert_eq!(draft.size(), 2 * SEGMENT_BYTES);
    draft.write(&bytes[bytes.len() - 1000..]).unwrap();
    assert_eq!(draft.commit(None).unwrap().digest, digest);
    assert!(is_readable(&zone, digest));
}

#[test]
fn an_abandoned_pull_goes_after_the_grace_period() {
    let (_dir, zone) = new_zone("");
    let draft = Upload::pull(&zone, ("documents", "B"), Digest([0; 32]));
    draft.unwrap().unwrap().write(b"a start").unwrap();
    assert_eq!(media(&zone), 1);
    pass(&zone, DAY);
    assert_eq!((media(&zone), zone.artifacts.usage().bytes), (0, 0));
}

#[test]
fn a_long_list_comes_in_pages() {
    let (_dir, zone) = new_zone("");
    let [named, unnamed] = [b"a", b"b"].map(|bytes| put(&zone, bytes));
    let keys: Vec<_> = (0..2500).map(|index| format!("{index:04}")).collect();
    let mut change = zone.artifacts.catalog.change();
    for key in &keys {
        let name = Name::new("b", key).unwrap().unwrap();
        change.bind(&name, named).unwrap();
    }
    change.commit().unwrap();
    let (mut objects, next) = zone.list_artifacts("", &[]).unwrap();
    let (rest, next) = zone.list_artifacts("", &next).unwrap();
    objects.extend(rest);
    assert_eq!(objects.pop().unwrap().digest, unnamed);
    assert!(next.is_empty() && objects.iter().map(|object| &object.name.key).eq(&keys));
}
