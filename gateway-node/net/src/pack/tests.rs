use bsfg_core::fact::Draft;
use bsfg_core::peer::message::{Body, HEADER_BYTES_MAX, Message, Reply};
use bsfg_core::peer::page::Entry;
use bsfg_core::position::{LogId, Offset, Tag};

use super::*;

fn page_of<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<u8> {
    let body = Body::Reply(Reply::Page {
        log: LogId([7; 16]),
        after: Offset(41),
        head: Offset(90_000),
    });
    let mut page = vec![0; HEADER_BYTES_MAX];
    let length = Message { session: 3, body }.encode(&mut page);
    page.truncate(length);
    for entry in entries {
        postcard::to_io(&entry, &mut page).unwrap();
    }
    page
}

fn entry(fact: &[u8]) -> Entry<'_> {
    let tag = Tag(bsfg_base::random());
    Entry::Fact { tag, fact }
}

fn reading(number: usize, at_ms: Option<u64>) -> Vec<u8> {
    let (id, object) = (
        format!("r-{number}"),
        format!("{{\"kg\":{}}}", number * 7919 % 1000),
    );
    let mut draft = Draft::new(&id, "scale:PlantA/1", "weighed", &object);
    (draft.from_zone, draft.to_zone) = (Some("PlantA"), Some("Enterprise"));
    draft.produced_at_unix_ms = at_ms;
    draft
        .encode(&mut [0; 256], &mut [])
        .unwrap()
        .as_bytes()
        .into()
}

fn round_trip(message: &[u8]) -> (Form, usize) {
    let (form, packed) = pack(message).unwrap();
    let size = packed.len();
    assert_eq!(unpack(form, packed.into()).unwrap(), message);
    (form, size)
}

#[test]
fn a_page_of_readings_takes_little_more_than_its_tags() {
    let facts = (0..1000).map(|n| reading(n, Some(1_790_000_000_000 + 300_000 * n as u64)));
    let facts: Vec<_> = facts.collect();
    let (form, size) = round_trip(&page_of(facts.iter().map(|fact| entry(fact))));
    assert_eq!(form, Form::Page);
    assert!(size < 14 * 1000, "{size}");
}

#[test]
fn times_come_back_whatever_they_are() {
    let times = [
        Some(5),
        None,
        Some(u64::MAX),
        Some(0),
        Some(1 << 63),
        None,
        Some(4),
    ];
    let facts = times.map(|at_ms| postcard::to_stdvec(&(1u8, at_ms, "rest")).unwrap());
    assert_eq!(
        round_trip(&page_of(facts.iter().map(|fact| entry(fact)))).0,
        Form::Page
    );
}

#[test]
fn whatever_is_not_a_page_of_sound_facts_comes_back_too() {
    let fact = reading(1, None);
    for other in [
        Entry::Moved { last: Offset(50) },
        entry(b""),
        entry(b"\x01\x01\x80\x00"),
    ] {
        assert_eq!(round_trip(&page_of([entry(&fact), other])).0, Form::Packed);
    }
    assert_eq!(round_trip(b"no page").0, Form::Packed);
}

#[test]
fn nothing_expands_past_the_limit() {
    round_trip(&vec![0; FRAME_BYTES_MAX]);
    let large = vec![0; FRAME_BYTES_MAX + 1];
    let without_a_size = zstd::encode_all(&large[..], LEVEL).unwrap();
    let two_frames = pack(&vec![0; FRAME_BYTES_MAX]).unwrap().1.repeat(2);
    for bomb in [pack(&large).unwrap().1, without_a_size, two_frames] {
        assert!(unpack(Form::Packed, bomb.into()).is_err());
    }
    // Its rows are within the limit, and only the tags take it past.
    let (form, bomb) = pack(&page_of(vec![entry(b"\x01\x00"); FRAME_BYTES_MAX / 11])).unwrap();
    assert_eq!(form, Form::Page);
    assert!(unpack(form, bomb.into()).is_err());
}

#[tokio::test(start_paused = true)]
async fn packing_stands_aside_on_a_fast_link_and_for_data_that_does_not_shrink() {
    let text = Bytes::from(b"text ".repeat(1000));
    let noise: Bytes = (0..5000).map(|_| bsfg_base::random::<1>()[0]).collect();
    let mut packer = Packer::default();
    packer.observe(1e6);
    assert_eq!(packer.pack(text.clone()).await.unwrap().0, Form::Packed);
    packer.observe(1e9);
    assert_eq!(packer.pack(text.clone()).await.unwrap().0, Form::Plain);
    tokio::time::sleep(FAST_TIME).await;

    for _ in 0..100 {
        assert_eq!(
            packer.pack(noise.clone()).await.unwrap(),
            (Form::Plain, noise.clone())
        );
    }
    let mut skipped = 0;
    while packer.pack(text.clone()).await.unwrap().0 == Form::Plain {
        skipped += 1;
        assert!(skipped <= SKIPS_MAX);
    }
    assert!(skipped > 0);
}
