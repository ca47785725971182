//! Every example in `docs/internals/formats.md` is what this release writes, and can read.

use bsfg_core::{
    Offset,
    journal::{Item, Journal, PulledFrom, Stamp},
    peer::{
        Message,
        message::{Body, Reply, Request, Verdict},
        page::{Entries, Entry, PageWriter},
    },
    position::{Gap, GapReason, LogId, Position, Tag},
    route::LogName,
    storage::Geometry,
    zone::{
        Host,
        quarantine::{Held, Outcome, Quarantine, Reason},
        state::{Cursor, Key, Kind, Moved, Pulled},
    },
};
use bsfg_sim::{
    media::{Drive, Machine},
    plan::fact,
};

use crate::sites::{as_is, pair};

const MANUAL: &str = include_str!("../../../../docs/internals/formats.md");
const PEER_MESSAGES: &str = include_str!("../../../fixtures/peer-messages-v1.txt");

const POSITION: Position = Position {
    log: LogId([0x11; 16]),
    offset: Offset(7),
    tag: Tag([0x22; 8]),
};

/// The bytes of a block of the manual. Whatever follows two spaces on a line is a remark.
fn example(name: &str) -> Vec<u8> {
    let block = MANUAL.split(&format!("```hex {name}\n")).nth(1).unwrap();
    let lines = block.lines().take_while(|&line| line != "```");
    let digits = lines.map(|line| line.split("  ").next().unwrap().replace(' ', ""));
    hex::decode(digits.collect::<String>()).unwrap()
}

#[test]
fn a_segment_is_as_the_manual_shows() {
    let (machine, scratch) = (Machine::new(0), &mut [0; 200]);
    let drive = Drive::new(&machine, Geometry::DISK);
    let mut journal = Journal::new(drive.clone(), [0x11; 20].into());
    let via = PulledFrom {
        link: Pulled::link("B"),
        epoch: 1,
        offset: Offset(7),
        is_redelivered: false,
    };
    let stamp = Stamp {
        marks: Default::default(),
        committed_at_unix_ms: Some(1000),
        age_s: 5,
        via: Some(via),
    };
    journal
        .recover(bsfg_core::journal::Witness::NONE, scratch)
        .unwrap();
    journal.begin_segment().unwrap();
    journal.append(stamp, &[b"hi"], scratch).unwrap();
    journal.commit().unwrap();
    let shown = [example("start"), example("start"), example("frames")].concat();
    assert_eq!(hex::encode(&drive.image()[0].1), hex::encode(&shown));

    let mut journal = Journal::new(
        Drive::from_image(&machine, vec![(0, shown)]),
        [0; 20].into(),
    );
    assert_eq!(
        journal.recover(bsfg_core::journal::Witness::NONE, scratch),
        Ok(None)
    );
    let mut reader = journal.read_staged(scratch);
    let Ok(Some(Item::Record(record))) = reader.next_item() else {
        panic!("a record")
    };
    assert_eq!((record.stamp, record.payload), (stamp, &b"hi"[..]));
}

#[test]
fn table_rows_are_as_the_manual_shows() {
    let mut world = pair(as_is);
    let zone = world.zone("A");
    let quarantine = Quarantine {
        stream: "s",
        peer: "B",
    };
    let held = Held {
        reason: Reason::NoRoute,
        outcome: Outcome::Dropped,
        is_outbound: false,
    };
    let keys: [Key; 5] = [
        Cursor::key("s", LogName::Inbox, "mes"),
        Pulled::key("s", "B"),
        Moved::key("s", "B"),
        quarantine.key(Kind::Quarantine, POSITION),
        quarantine.key(Kind::Verdict, POSITION),
    ];
    keys[0].put(zone, &Cursor::at(POSITION)).unwrap();
    keys[1]
        .put(
            zone,
            &Pulled {
                position: POSITION,
                epoch: 1,
            },
        )
        .unwrap();
    keys[2]
        .put(
            zone,
            &Moved {
                after: Offset(2),
                through: POSITION,
            },
        )
        .unwrap();
    keys[3].put(zone, &held).unwrap();
    keys[4].put(zone, &held).unwrap();
    zone.commit().unwrap();

    let mut rows = Vec::new();
    for key in keys {
        let visit = &mut |key: &[u8], value: &[u8]| rows.extend([key, value].concat());
        zone.rows().scan(key.as_bytes(), visit);
    }
    assert_eq!(hex::encode(rows), hex::encode(example("rows")));
}

#[test]
fn stored_peer_messages_open_and_are_written_the_same() {
    let (position, head, reason) = (POSITION, Offset(300), GapReason::Damaged);
    let gap = Gap::between(Offset(2), Offset(7), GapReason::Trimmed);
    let fact = fact("A", "B", "m", "1");
    let verdict = Verdict {
        position,
        reason: Reason::NoRoute,
        outcome: Outcome::Kept,
    };
    let page = [
        Entry::Fact {
            tag: position.tag,
            fact: &fact,
        },
        Entry::Moved { last: Offset(9) },
        Entry::Gap {
            last: Offset(12),
            tag: Tag::UNKNOWN,
            reason,
        },
    ];
    let bodies = [
        ("verdicts", Body::Request(Request::Verdicts { serial: 4 })),
        ("open", Body::Request(Request::Open { position })),
        (
            "fetch",
            Body::Request(Request::Fetch {
                bytes_max: 1024,
                wait_ms: 20_000,
            }),
        ),
        ("confirm", Body::Request(Request::Confirm { position })),
        ("noted", Body::Reply(Reply::Noted { serial: 4 })),
        (
            "opened",
            Body::Reply(Reply::Opened {
                start: position,
                head,
                is_mismatch: true,
                gap,
            }),
        ),
        (
            "page",
            Body::Reply(Reply::Page {
                log: position.log,
                after: Offset(6),
                head,
            }),
        ),
        (
            "confirmed",
            Body::Reply(Reply::Confirmed { cursor: Offset(7) }),
        ),
        ("refused", Body::Reply(Reply::Refused)),
    ];
    assert_eq!(PEER_MESSAGES.lines().count(), bodies.len());
    for ((name, body), line) in bodies.into_iter().zip(PEER_MESSAGES.lines()) {
        let stored = hex::decode(line.strip_prefix(name).unwrap().replace(' ', "")).unwrap();
        let (message, entries) = Message::decode(&stored).unwrap();
        assert_eq!(message, Message { session: 3, body });

        let mut out = vec![0; stored.len()];
        let header = message.encode(&mut out);
        let mut writer = PageWriter::new(&mut out[header..], usize::MAX);
        if name == "page" {
            assert!(Entries::new(entries).eq(page.map(Ok)));
            assert!(page.iter().all(|entry| writer.push(entry)));
            assert_eq!(example("page"), stored);
        } else if !entries.is_empty() {
            assert!(Entries::new(entries).eq([Ok(verdict)]) && writer.push(&verdict));
        }
        assert_eq!(out, stored, "{name}");
    }
}
