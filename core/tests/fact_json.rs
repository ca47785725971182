//! The object's canonical form.

use std::{fs, path::Path};

use bsfg_core::fact::{Draft, FACT_BYTES_MAX, Fact, FactError};
use fastrand::Rng;
use serde_json::Value;

fn stored_with(object: &str, scratch_bytes: usize) -> Result<String, FactError> {
    let mut draft = Draft::new("m", "s", "p", object);
    (draft.from_zone, draft.to_zone) = (Some("A"), Some("B"));
    let mut out = vec![0; (object.len() + 32).min(FACT_BYTES_MAX)];
    let fact = draft.encode(&mut out, &mut vec![0; scratch_bytes])?;
    assert_eq!(
        Fact::decode(fact.as_bytes()),
        Ok(fact),
        "what we write must pass our own check"
    );
    Ok(fact.object_json().to_owned())
}

/// The stored form, which must not depend on how much scratch there is.
fn stored(object: &str) -> Result<String, FactError> {
    let result = stored_with(object, 2 * object.len());
    assert_eq!(result, stored_with(object, 0));
    result
}

fn refusal(object: &str) -> String {
    stored(object).expect_err(object).to_string()
}

#[test]
#[ignore = "needs ../shared/data"]
fn rfc_8785_vectors_are_met_but_for_the_spelling_of_numbers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/rfc8785");
    for name in [
        "arrays",
        "french",
        "structures",
        "unicode",
        "values",
        "weird",
    ] {
        let read = |kind| fs::read_to_string(folder.join(format!("{kind}/{name}.json"))).unwrap();
        let output = read("output");
        assert_eq!(stored(&output).unwrap(), output, "{name}");
        let with_numbers_as_written = match name {
            "structures" => output.replace(":56,", ":56.0,"),
            "values" => output.replace(
                "333333333.3333333,1e+30,4.5,0.002,1e-27",
                "333333333.33333329,1E30,4.50,2e-3,0.000000000000000000000000001",
            ),
            _ => output,
        };
        assert_eq!(
            stored(&read("input")).unwrap(),
            with_numbers_as_written,
            "{name}"
        );
    }
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = "[1.10,-0,1E400,1700000000123456789,0.1e-07,123456789012345678901234567890]";
    assert_eq!(stored(numbers).unwrap(), numbers);
}

#[test]
fn keys_sort_by_utf16_code_units() {
    let object = r#"{"\uff21":1,"😀":2,"a b":3,"a":4,"\n":5,"a\"":6,"é":7,"":8}"#;
    assert_eq!(
        stored(object).unwrap(),
        r#"{"":8,"\n":5,"a":4,"a b":3,"a\"":6,"é":7,"😀":2,"Ａ":1}"#
    );
}

#[test]
fn a_repeated_key_is_refused_however_it_is_spelt_or_placed() {
    for object in [
        r#"{"a":1,"a":1}"#,
        r#"{"a":1,"b":2,"\u0061":3}"#,
        r#"[{"z":{"b":0,"a":1,"c":0,"a":1}}]"#,
    ] {
        assert_eq!(refusal(object), "object: `a` is given twice");
    }
}

#[test]
fn what_is_not_json_is_refused_with_its_place() {
    assert_eq!(
        refusal(r#"{"a":1,}"#),
        "object: invalid JSON at byte 8: expected a key in double quotes"
    );
    let bad = [
        " ",
        "01",
        "1.",
        ".5",
        "+1",
        "1e",
        "-",
        "NaN",
        "tru",
        "[1,]",
        "[1}",
        "{\"a\"}",
        "1 2",
        "'a'",
        "\"a",
        "\"\t\"",
        r#""\x""#,
        r#""\u12""#,
        r#""\ud800""#,
        r#""\udc00\ud800""#,
        r#""\u+123""#,
    ];
    for object in bad {
        assert!(
            refusal(object).starts_with("object: invalid JSON at byte "),
            "{object}"
        );
    }
}

#[test]
fn nesting_stops_at_64_levels() {
    let nested = |levels| {
        format!(
            "{}0{}",
            r#"{"b":"#.repeat(levels),
            r#","a":1}"#.repeat(levels)
        )
    };
    assert!(
        stored(&nested(64))
            .unwrap()
            .starts_with(r#"{"a":1,"b":{"a":1,"#)
    );
    assert_eq!(
        refusal(&nested(65)),
        "object: exceeds the limit of 64 levels of nesting"
    );
    assert!(stored(&"[".repeat(100_000)).unwrap_err().is_too_large());
}

#[test]
fn the_largest_object_is_sorted() {
    let object = |keys: Vec<u32>| {
        format!(
            "{{{}}}",
            keys.iter()
                .map(|key| format!("\"{key:05}\":0"))
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    let reversed = object((0..26_000).rev().collect());
    assert_eq!(
        stored_with(&reversed, 2 * reversed.len()).unwrap(),
        object((0..26_000).collect())
    );
}

#[test]
fn any_layout_of_a_value_is_stored_alike() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..2_000 {
        let value = random_value(rng, 4);
        // With no character above U+FFFF beside one above U+DFFF, serde_json's order is ours.
        assert_eq!(
            stored(&random_layout(rng, &value)).unwrap(),
            value.to_string()
        );
    }
}

#[test]
fn mutated_text_is_json_to_us_only_if_it_is_to_another_parser() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..10_000 {
        let value = random_value(rng, 3);
        let mut text: Vec<char> = random_layout(rng, &value).chars().collect();
        let at = rng.usize(..text.len());
        text[at] = rng
            .choice("{}[],:\"\\ 0-.\n".chars().collect::<Vec<_>>())
            .unwrap();
        let text: String = text.into_iter().collect();
        match (stored(&text), serde_json::from_str::<Value>(&text)) {
            (Ok(ours), Ok(theirs)) => {
                assert_eq!(serde_json::from_str::<Value>(&ours).unwrap(), theirs)
            }
            (Err(ours), Ok(_)) => assert!(ours.to_string().contains("twice"), "{text}: {ours}"),
            (ours, Err(theirs)) => assert!(ours.is_err(), "{text}: {theirs}"),
        }
    }
}

fn random_text(rng: &mut Rng) -> String {
    let alphabet: Vec<char> = "ab \"\\/,:{]\n\u{1}\u{7f}é€😀".chars().collect();
    (0..rng.usize(..12))
        .map(|_| alphabet[rng.usize(..alphabet.len())])
        .collect()
}

fn random_value(rng: &mut Rng, depth: u32) -> Value {
    match rng.u32(..if depth == 0 { 4 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i32(..).into(),
        3 => random_text(rng).into(),
        4 => (0..rng.usize(..4))
            .map(|_| random_value(rng, depth - 1))
            .collect(),
        _ => (0..rng.usize(..6))
            .map(|_| (random_text(rng), random_value(rng, depth - 1)))
            .collect(),
    }
}

fn random_layout(rng: &mut Rng, value: &Value) -> String {
    let text = match value {
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| random_layout(rng, item)).collect();
            format!("[{} ]", items.join(","))
        }
        Value::Object(members) => {
            let mut layout = |value: &Value| random_layout(rng, value);
            let mut members: Vec<_> = members
                .iter()
                .map(|(key, value)| layout(&key.as_str().into()) + ":" + &layout(value))
                .collect();
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        Value::String(text) if rng.bool() => {
            format!(
                "\"{}\"",
                text.encode_utf16()
                    .map(|unit| format!("\\u{unit:04X}"))
                    .collect::<String>()
            )
        }
        _ => value.to_string(),
    };
    let mut space = || ["", "", " ", "\r\n\t"][rng.usize(..4)];
    format!("{}{text}{}", space(), space())
}
