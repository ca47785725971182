//! The fact's one binary encoding, and its limits.

use bsfg_core::fact::line::{self, Defaults};
use bsfg_core::fact::{Digest, Draft, FACT_BYTES_MAX, Fact, FactError};

fn draft<'a>() -> Draft<'a> {
    let mut draft = Draft::new("m", "s", "p", "1");
    (draft.from_zone, draft.to_zone) = (Some("A"), Some("B"));
    draft
}

fn encode(draft: &Draft<'_>) -> Result<Vec<u8>, FactError> {
    Ok(draft
        .encode(&mut vec![0; FACT_BYTES_MAX + 1], &mut [])?
        .as_bytes()
        .to_vec())
}

fn changed<'a>(change: impl FnOnce(&mut Draft<'a>)) -> Result<Vec<u8>, FactError> {
    let mut draft = draft();
    change(&mut draft);
    encode(&draft)
}

fn full() -> Vec<u8> {
    changed(|draft| {
        draft.object_json = r#"{"a":[1,"é\n"],"b":null}"#;
        draft.produced_at_unix_ms = Some(u64::MAX);
        draft.appended_by = Some("ann");
        draft.correlation_id = Some("correlation");
        draft.causation_id = Some("cause");
        draft.object_schema = Some("schema");
        draft.object_media_type = Some("type");
        draft.labels = &[("line", "3"), ("area", "")];
        draft.artifacts = &[Digest([9; 32]), Digest([1; 32])];
    })
    .unwrap()
}

#[test]
fn the_manuals_example_encodes_to_the_bytes_shown() {
    let page = include_str!("../../docs/reference/fact-format.md");
    let block = |kind: &str| {
        page.split(&format!("```{kind}\n"))
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
    };
    let digits: String = block("hex")
        .lines()
        .map(|row| row.split('#').next().unwrap().replace(' ', ""))
        .collect();
    let mut out = [0; 256];
    let fact = line::parse(
        block("json").as_bytes(),
        &Defaults::new("PlantA"),
        &mut out,
        &mut [],
    )
    .unwrap();
    assert_eq!(hex::encode(fact.as_bytes()), digits);
}

#[test]
fn every_field_comes_back() {
    let bytes = full();
    let fact = Fact::decode(&bytes).unwrap();
    assert_eq!(
        [
            fact.from_zone(),
            fact.to_zone(),
            fact.message_id(),
            fact.subject(),
            fact.predicate()
        ],
        ["A", "B", "m", "s", "p"]
    );
    assert_eq!(fact.produced_at_unix_ms(), Some(u64::MAX));
    assert_eq!(
        [
            fact.appended_by(),
            fact.correlation_id(),
            fact.causation_id(),
            fact.object_schema(),
            fact.object_media_type()
        ],
        ["ann", "correlation", "cause", "schema", "type"].map(Some)
    );
    assert!(fact.labels().eq([("area", ""), ("line", "3")]));
    assert!(fact.artifacts().eq([Digest([9; 32]), Digest([1; 32])]));
    assert_eq!(fact.key(), b"\x01A\x01B\x01m");
}

#[test]
fn only_the_time_and_the_appender_are_not_content() {
    let plain = encode(&draft()).unwrap();
    let same = |change: fn(&mut Draft<'_>)| {
        Fact::decode(&changed(change).unwrap())
            .unwrap()
            .same_content(&Fact::decode(&plain).unwrap())
    };
    assert!(same(|draft| draft.produced_at_unix_ms = Some(5)));
    assert!(same(|draft| draft.appended_by = Some("ann")));
    assert!(same(|draft| draft.causation_id = Some("")));
    assert!(!same(|draft| draft.object_json = "1.0"));
    assert!(!same(|draft| draft.causation_id = Some("c")));
    assert!(!same(|draft| draft.labels = &[("a", "b")]));
}

#[test]
fn an_unknown_extension_is_carried_and_is_content() {
    let known = full();
    let later = [&known[..], &[0xc8, 0x01, 3, 0xff, 0, 0xfe]].concat();
    let fact = Fact::decode(&later).unwrap();
    assert_eq!(fact.as_bytes(), later);
    assert_eq!(fact.causation_id(), Some("cause"));
    assert!(!fact.same_content(&Fact::decode(&known).unwrap()));
}

#[test]
fn a_second_spelling_is_refused() {
    let cases: [(&[u8], &str); 10] = [
        (b"\x81\x001", "object"),
        (b"\x021 ", "object"),
        (b"\x0d{\"b\":1,\"a\":1}", "object"),
        (b"\x04\"\\/\"", "object"),
        (b"\x011\x00", "extensions"),
        (b"\x011\x02\x01c\x01\x01c", "extensions"),
        (b"\x011\x01\x01c\x01\x01c", "extensions"),
        (b"\x011\x01\x00", "correlation_id"),
        (b"\x011\x05\x06\x01b\x00\x01a\x00", "labels"),
        (b"\x011\x06\x00", "artifacts"),
    ];
    for (tail, field) in cases {
        let bytes = [b"\x01\x00\x00\x01A\x01B\x01m\x01s\x01p", tail].concat();
        assert_eq!(Fact::decode(&bytes).unwrap_err().field(), field, "{tail:?}");
    }
}

#[test]
fn whatever_survives_damage_encodes_to_the_same_bytes() {
    let (original, rng) = (full(), &mut fastrand::Rng::with_seed(3));
    let mut survivors = 0;
    for _ in 0..20_000 {
        let mut bytes = original.clone();
        bytes[rng.usize(..original.len())] ^= 1 << rng.u32(..8);
        bytes.truncate(rng.usize(..2 * original.len()));
        let Ok(fact) = Fact::decode(&bytes) else {
            continue;
        };
        let text = format!("{fact:?}");
        let mut defaults = Defaults::new("unused");
        defaults.appended_by = fact.appended_by();
        let mut out = [0; 512];
        let again = line::parse(text.as_bytes(), &defaults, &mut out, &mut [0; 512]).unwrap();
        // A line leaves out unknown extensions, which come last.
        assert!(bytes.starts_with(again.as_bytes()), "{text}");
        survivors += 1;
    }
    assert!(survivors > 1_000);
}

#[test]
fn each_limit_admits_its_value_and_names_itself_past_it() {
    let check =
        |limit: usize, message: &str, encode: &dyn Fn(usize) -> Result<Vec<u8>, FactError>| {
            Fact::decode(&encode(limit).unwrap()).unwrap();
            let error = encode(limit + 1).unwrap_err();
            assert!(error.is_too_large());
            assert_eq!(error.to_string(), message);
        };
    let text = &"1".repeat(FACT_BYTES_MAX);
    let names: Vec<_> = (1..40).map(|len| (&text[..len], "")).collect();
    let digests = [Digest([0; 32]); 40];
    check(512, "message_id: exceeds the limit of 512 bytes", &|n| {
        changed(|d| d.message_id = &text[..n])
    });
    check(512, "subject: exceeds the limit of 512 bytes", &|n| {
        changed(|d| d.subject = &text[..n])
    });
    check(512, "predicate: exceeds the limit of 512 bytes", &|n| {
        changed(|d| d.predicate = &text[..n])
    });
    check(512, "causation_id: exceeds the limit of 512 bytes", &|n| {
        changed(|d| d.causation_id = Some(&text[..n]))
    });
    check(128, "to_zone: exceeds the limit of 128 bytes", &|n| {
        changed(|d| d.to_zone = Some(&text[..n]))
    });
    check(32, "labels: exceeds the limit of 32 labels", &|n| {
        changed(|d| d.labels = &names[..n])
    });
    check(32, "artifacts: exceeds the limit of 32 artifacts", &|n| {
        changed(|d| d.artifacts = &digests[..n])
    });
    check(
        FACT_BYTES_MAX,
        "fact: exceeds the limit of 262144 bytes",
        &|n| changed(|d| d.object_json = &text[..n - 16]),
    );
}

#[test]
fn a_small_buffer_is_a_smaller_limit() {
    let len = encode(&draft()).unwrap().len();
    assert!(draft().encode(&mut vec![0; len], &mut []).is_ok());
    for limit in 0..len {
        let error = draft().encode(&mut vec![0; limit], &mut []).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("fact: exceeds the limit of {limit} bytes")
        );
    }
}
