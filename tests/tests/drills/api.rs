//! The API as an application with no generated code sees it: JSON, through curl.

use std::os::unix::net::UnixStream;
use std::process::Command;

use bsfg_client::{Batch, connect_local};
use bsfg_core::fact::Draft;
use bsfg_tests::harness::*;
use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};

pub fn call(zone: &Zone, method: &str, request: &Value) -> Value {
    call_with(zone, method, request, &[])
}

pub fn call_with(zone: &Zone, method: &str, request: &Value, flags: &[&str]) -> Value {
    let mut curl = Command::new("curl");
    curl.args(flags);
    curl.args(["-sS", "--noproxy", "*", "--unix-socket"])
        .arg(zone.dir.join("bsfg.sock"));
    curl.args([
        "--json",
        "@-",
        &format!("http://localhost/bsfg.v1.BoundaryService/{method}"),
    ]);
    run(&mut curl, request.to_string()).success().json()
}

fn code(reply: &Value) -> &str {
    reply["details"][0]["debug"]["code"]
        .as_str()
        .unwrap_or_else(|| panic!("not a refusal: {reply}"))
}

pub fn new_fact(id: &str, object_json: &str) -> Value {
    json!({
        "envelope": {"message_id": id, "to_zone": "PlantA"},
        "fact": {"subject": "s", "predicate": "p", "object_json": object_json},
    })
}

fn running() -> Zone {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone
}

#[test]
fn append_fetch_and_confirm_work_in_json() {
    let zone = running();
    let mut fact = new_fact("m", r#"{ "b": 1.10, "a": 1 }"#);
    fact["envelope"]["appended_by"] = json!("somebody else");
    assert_eq!(call(&zone, "AppendFact", &fact), json!({"offset": "1"}));
    assert_eq!(
        call(&zone, "AppendFact", &fact),
        json!({"offset": "1", "duplicate": true})
    );

    let page = call(&zone, "FetchFacts", &json!({"consumer_name": "c"}));
    let stored = &page["facts"][0];
    assert_eq!(stored["fact"]["objectJson"], r#"{"a":1,"b":1.10}"#);
    assert_eq!(stored["envelope"]["fromZone"], "PlantA");
    assert_eq!(
        stored["envelope"]["appendedBy"],
        run(Command::new("id").arg("-un"), "").stdout.trim()
    );
    assert!(stored["envelope"]["producedAtUnixMs"].is_string());

    let receipt = json!({"consumer_name": "c", "position": page["position"]});
    assert_eq!(
        call(&zone, "ConfirmReceipt", &receipt),
        json!({"cursor": "1", "added": true})
    );
    let page = call(
        &zone,
        "FetchFacts",
        &json!({"consumer_name": "c", "wait_ms": 10}),
    );
    assert_eq!(
        (page.get("facts"), &page["position"]),
        (None, &receipt["position"])
    );

    let elsewhere = running();
    call(&elsewhere, "AppendFact", &fact);
    assert_eq!(
        code(&call(&elsewhere, "ConfirmReceipt", &receipt)),
        "history_mismatch"
    );
}

#[test]
fn a_batch_has_a_result_for_each_fact_in_order() {
    let zone = running();
    let facts = [
        new_fact("a", "1"),
        new_fact("b", "{"),
        new_fact("a", "1"),
        new_fact("a", "2"),
        json!({}),
        new_fact("c", "3"),
    ];
    let results = &call(&zone, "AppendFacts", &json!({"facts": facts}))["results"];
    assert_eq!(
        [&results[0], &results[2], &results[5]],
        [
            &json!({"offset": "1"}),
            &json!({"offset": "1", "duplicate": true}),
            &json!({"offset": "2"})
        ]
    );
    assert_eq!(
        [1, 3, 4].map(|index| &results[index]["refusal"]["code"]),
        ["invalid_fact", "conflicting_duplicate", "invalid_fact"]
    );
}

#[test]
fn refusals_carry_their_stable_code() {
    let zone = running();
    let many: Vec<_> = (0..10_001).map(|n| new_fact(&n.to_string(), "1")).collect();
    let large = |count| {
        (0..count)
            .map(|n: u32| new_fact(&n.to_string(), &"1".repeat(250_000)))
            .collect::<Vec<_>>()
    };
    for (method, request, expected) in [
        ("AppendFact", new_fact("", "1"), "invalid_fact"),
        ("AppendFacts", json!({"facts": many}), "too_large"),
        ("AppendFacts", json!({"facts": large(17)}), "too_large"),
        ("AppendFacts", json!({"facts": large(70)}), "too_large"),
        ("FetchFacts", json!({"limit": 10_001}), "too_large"),
        ("FetchFacts", json!({"stream": "lab"}), "unknown_stream"),
        (
            "ConfirmReceipt",
            json!({"consumer_name": "c", "offset": 1}),
            "invalid_offset",
        ),
        (
            "ConfirmReceipt",
            json!({"consumer_name": "c"}),
            "invalid_offset",
        ),
        (
            "ConfirmReceipt",
            json!({"consumer_name": "c", "position": "?"}),
            "invalid_offset",
        ),
    ] {
        assert_eq!(code(&call(&zone, method, &request)), expected, "{method}");
    }
    let mut misspelt = new_fact("m", "1");
    misspelt["envelope"]["causation"] = json!("x");
    assert!(
        call(&zone, "AppendFact", &misspelt)["message"]
            .as_str()
            .unwrap()
            .contains("`causation`")
    );
    assert!(zone.tail(&[]).is_empty());
}

#[test]
fn a_page_ends_at_four_mebibytes() {
    let zone = running();
    let large = |id: &String| json!({"message_id": id, "to_zone": "PlantA", "subject": "s", "predicate": "p", "object": "x".repeat(250_000)});
    zone.append(lines(numbered("m", 1..=20).iter().map(large)));
    let page = call(&zone, "FetchFacts", &json!({"limit": 20}));
    assert!((1..=16).contains(&page["facts"].as_array().unwrap().len()));
    assert_eq!(ids(&zone.tail(&[])), numbered("m", 1..=20));
}

#[test]
fn the_thousand_and_first_consumer_is_refused() {
    let zone = running();
    let mut curl = Command::new("curl");
    for n in 0..1_001 {
        let request = json!({"consumer_name": format!("c{n}"), "offset": 0}).to_string();
        curl.args((n > 0).then_some("--next"))
            .args(["-sS", "-w", "\\n", "--noproxy", "*", "--unix-socket"])
            .arg(zone.dir.join("bsfg.sock"));
        curl.args([
            "--json",
            &request,
            "http://localhost/bsfg.v1.BoundaryService/ConfirmReceipt",
        ]);
    }
    let replies = run(&mut curl, "").success().json_lines();
    assert!(
        replies[..1_000]
            .iter()
            .all(|reply| reply.get("code").is_none()),
        "{:?}",
        replies[0]
    );
    assert_eq!(code(&replies[1_000]), "too_large");
}

fn batch_of(id: &str) -> Batch {
    let (mut draft, mut batch) = (Draft::new(id, "s", "p", "1"), Batch::default());
    draft.to_zone = Some("PlantA");
    batch.push(&draft);
    batch
}

#[tokio::test]
async fn numbered_batches_are_stored_in_order_however_they_arrive() {
    let zone = running();
    let client = connect_local(&zone.dir).await.unwrap();
    let batches: Vec<_> = numbered("m", 1..=20)
        .iter()
        .map(|id| batch_of(id))
        .collect();
    let last_first = (1..21u32).zip(&batches).rev();
    let calls =
        last_first.map(|(number, batch)| client.append("operational", batch, Some(number.into())));
    tokio::time::timeout(PATIENCE, try_join_all(calls))
        .await
        .unwrap()
        .unwrap();
    assert_eq!(ids(&zone.wait_for_facts(20)), numbered("m", 1..=20));

    let mut again = Batch::default();
    again.push(&Draft::new("m", "s", "p", "1"));
    let refusal = client
        .append("operational", &again, Some(1))
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("next batch is number 21"),
        "{refusal}"
    );
}

#[tokio::test]
async fn more_connections_than_have_threads_each_append_once_and_in_order() {
    let zone = running();
    let produce = async |name: String| {
        let (client, mut offsets) = (connect_local(&zone.dir).await.unwrap(), Vec::new());
        for id in numbered(&name, 1..=25) {
            let results = client
                .append("operational", &batch_of(&id), None)
                .await
                .unwrap();
            offsets.push((results[0].as_ref().unwrap().offset, id));
        }
        assert!(offsets.is_sorted());
        offsets
    };
    let producers = join_all(numbered("p", 1..=20).into_iter().map(produce));
    let mut told = tokio::time::timeout(PATIENCE, producers)
        .await
        .unwrap()
        .concat();
    told.sort();
    let (offsets, told): (Vec<_>, Vec<_>) = told.into_iter().unzip();
    assert_eq!(offsets, Vec::from_iter(1..=500));
    assert_eq!(ids(&zone.tail(&[])), told);
}

#[tokio::test]
async fn leaked_connections_leave_the_logs_their_files() {
    let mut zone = Zone::new("PlantA");
    let mut limited = Command::new("prlimit");
    limited.arg("--nofile=160").arg(binary("bsfg"));
    zone.start_with(limited.args(["run", "--dir"]).arg(zone.dir.clone()));
    let client = connect_local(&zone.dir).await.unwrap();
    client
        .append("operational", &batch_of("m"), None)
        .await
        .unwrap();
    let leak = |_| UnixStream::connect(zone.dir.join("bsfg.sock")).unwrap();
    let _leaked: Vec<_> = (0..200).map(leak).collect();
    zone.wait_for_log("the socket has too many connections");
    zone.ok(&["status"]);

    // The first fact of a stream needs a new file.
    let results = client
        .append("documents", &batch_of("m"), None)
        .await
        .unwrap();
    assert_eq!(results[0].as_ref().unwrap().offset, 1);
}
