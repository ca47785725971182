//! Facts as JSON lines.

use bsfg_core::fact::line::{self, Defaults};
use bsfg_core::fact::{Fact, FactError};

const REQUIRED: &str = r#""message_id":"m","subject":"s","predicate":"p""#;

fn parse(text: impl AsRef<[u8]>) -> Result<Vec<u8>, FactError> {
    let mut defaults = Defaults::new("PlantA");
    defaults.to_zone = Some("Enterprise");
    defaults.now_unix_ms = Some(7);
    defaults.appended_by = Some("ann");
    let mut out = [0; 4096];
    Ok(
        line::parse(text.as_ref(), &defaults, &mut out, &mut [0; 4096])?
            .as_bytes()
            .to_vec(),
    )
}

fn with(fields: &str) -> String {
    format!("{{{REQUIRED},{fields}}}")
}

fn written(bytes: &[u8]) -> String {
    let mut text = String::new();
    line::write(&mut text, &Fact::decode(bytes).unwrap(), Some(3), Some(9)).unwrap();
    text
}

#[test]
fn defaults_fill_what_a_line_leaves_out() {
    assert_eq!(
        written(
            &parse(with(
                r#""object":null,"labels":null,"to_zone":null,"appended_by":"mallory""#
            ))
            .unwrap()
        ),
        concat!(
            r#"{"offset":3,"message_id":"m","from_zone":"PlantA","to_zone":"Enterprise","subject":"s","#,
            r#""predicate":"p","object":null,"produced_at_unix_ms":7,"appended_by":"ann","committed_at_unix_ms":9}"#
        )
    );
}

#[test]
fn a_fetched_line_appends_as_the_same_fact() {
    let fields = format!(
        r#""object":{{"b":1.10,"a":"x"}},"to_zone":"Lab\u0020\"2\"\u001b","produced_at_unix_ms":1,
        "correlation_id":"c\n","causation_id":"😀","object_schema":"s","object_media_type":"t",
        "labels":{{"z":"1","\\":"2","gone":null}},"artifacts":["sha256:{}"]"#,
        "aB".repeat(32)
    );
    let fact = parse(with(&fields)).unwrap();
    let text = written(&fact);
    assert_eq!(parse(&text).unwrap(), fact);
    let value: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(value["to_zone"], "Lab \"2\"\u{1b}");
    assert_eq!(value["labels"], serde_json::json!({"\\": "2", "z": "1"}));
    assert_eq!(value["artifacts"][0], format!("sha256:{}", "ab".repeat(32)));
}

#[test]
fn the_object_may_be_given_as_text() {
    assert_eq!(
        parse(with(r#""object_json":"{\"b\": 1, \"a\": 2}""#)),
        parse(with(r#""object":{"a":2,"b":1}"#))
    );
}

#[test]
fn a_byte_order_mark_and_line_endings_change_nothing() {
    let plain = with(r#""object":1"#);
    assert_eq!(
        parse(format!("\u{feff} {plain}\r\n")).unwrap(),
        parse(&plain).unwrap()
    );
    assert!(
        ["", " \t\r\n", "\u{feff}\r"]
            .iter()
            .all(|text| line::is_blank(text.as_bytes()))
    );
    assert!(!line::is_blank(b"{}"));
}

#[test]
fn a_draft_leaves_the_zones_open() {
    let text = with(r#""object":[1, 2],"labels":{"a":"\t"}"#);
    let mut scratch = [0; 8];
    let parsed = line::parse_draft(text.as_bytes(), &mut scratch).unwrap();
    let draft = parsed.draft();
    assert_eq!(
        (draft.from_zone, draft.to_zone, draft.object_json),
        (None, None, "[1, 2]")
    );
    assert_eq!(draft.labels, [("a", "\t")]);
}

#[test]
fn a_bad_field_is_named_with_its_reason() {
    let cases = [
        (
            r#""object":1,"causation":"c""#,
            "line: unknown field `causation`",
        ),
        (
            r#""object":1,"\u001b[2J":1"#,
            "line: unknown field `\u{fffd}[2J`",
        ),
        (
            r#""object":1,"subject":"t""#,
            "line: `subject` is given twice",
        ),
        (
            r#""object":1,"object_json":"1""#,
            "object: cannot be given with `object_json`",
        ),
        (
            r#""to_zone":"B""#,
            "object: is required and cannot be empty",
        ),
        (
            r#""object":1,"to_zone":5"#,
            "to_zone: must be text in double quotes",
        ),
        (
            r#""object":1,"labels":{"a":1}"#,
            "labels: must be text in double quotes",
        ),
        (
            r#""object":1,"labels":{"a":"1","a":"1"}"#,
            "labels: `a` is given twice",
        ),
        (
            r#""object":1,"labels":[]"#,
            "labels: must be an object whose values are text",
        ),
        (
            r#""object":1,"artifacts":["abc"]"#,
            "artifacts: a digest is `sha256:` and 64 hexadecimal digits",
        ),
        (
            r#""object":1,"produced_at_unix_ms":1.5"#,
            "produced_at_unix_ms: must be a whole number, not negative, without quotes",
        ),
        (
            r#""object":{"a":}"#,
            "object: invalid JSON at byte 63: expected a value",
        ),
        (
            r#""object":1,"#,
            "line: invalid JSON at byte 60: expected a name in double quotes",
        ),
    ];
    for (fields, message) in cases {
        assert_eq!(parse(with(fields)).unwrap_err().to_string(), message);
    }
}

#[test]
fn other_shapes_of_file_are_told_what_to_do() {
    let advice = |text: &[u8]| parse(text).unwrap_err().to_string();
    assert!(advice(b"[{}]").contains("jq -c '.[]'"));
    assert!(advice(b"{\r\n").contains("jq -c ."));
    assert!(advice(b"{\"message_id\":\"m").contains("ends before its object does"));
    assert!(advice(b"\xff\xfe{\0").contains("is not UTF-8"));
    assert!(advice(b"a,b,c").contains("each line is one JSON object"));
}

#[test]
fn no_part_of_a_line_is_a_fact() {
    let text = with(r#""labels":{"a":"\u00e9"},"artifacts":[],"object":{"é":[10]}"#);
    assert!(parse(&text).is_ok());
    assert!((0..text.len()).all(|len| parse(&text.as_bytes()[..len]).is_err()));
}
