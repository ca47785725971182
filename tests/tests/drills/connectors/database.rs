//! What is particular to the `postgres` output and the `sql` input.

use std::io::Write;

use bsfg_tests::postgres::Postgres;
use serde_json::json;

use super::*;

fn output(postgres: &Postgres, table: &str) -> String {
    format!(
        "[[outputs]]\nname = 'db'\nkind = 'postgres'\nurl = '{}'\ntable = {table:?}\n",
        postgres.url()
    )
}

fn wait_for_confirmations(zone: &Zone) {
    wait_until("the confirmations", || {
        zone.status()["logs"][0]["consumers"][0]["unconfirmed"] == 0
    });
}

#[test]
fn text_stays_text_in_a_table_with_a_hypertables_shape() {
    let (postgres, table) = (Postgres::start(), "\"a\"\"; DROP TABLE b; --\"");
    postgres.sql(&format!(
        "CREATE TABLE {table} (time timestamptz NOT NULL, message_id text, from_zone text, object json, labels jsonb, \
            own int DEFAULT 7) PARTITION BY RANGE (time); CREATE TABLE chunk PARTITION OF {table} DEFAULT; \
        GRANT ALL ON {table} TO bsfg"
    ));
    let zone = zone_with(&output(&postgres, "a\"; DROP TABLE b; --"));
    let id = "\\N\t'); --\n\\.";
    let odd = json!({"message_id": id, "to_zone": "PlantA", "subject": "s", "predicate": "p", "labels": {"a\t": "\\"},
        "produced_at_unix_ms": 1_772_344_800_250_u64, "object": {"path": "C:\\temp\\new", "note": "2\" pipe\r\n"}});
    zone.append(lines([odd.clone()]));
    wait_for_confirmations(&zone);
    zone.ok(&["consumer", "rewind", "db"]);
    wait_for_confirmations(&zone);
    let rows = postgres.sql("SET TimeZone = 'UTC'; SELECT json_agg(chunk) FROM chunk");
    assert_eq!(
        serde_json::from_str::<Value>(rows.trim_start_matches("SET")).unwrap(),
        json!([{"time": "2026-03-01T06:00:00.25+00:00", "message_id": id, "from_zone": "PlantA",
            "object": odd["object"], "labels": odd["labels"], "own": 7}])
    );
}

#[test]
fn a_database_that_has_gone_back_is_an_alert_and_a_rewind_fills_only_the_hole() {
    let postgres = Postgres::start();
    let mut zone = zone_with(&output(&postgres, "facts"));
    zone.append(facts("m", 1..=10, "PlantA"));
    wait_for_confirmations(&zone);
    zone.stop();
    postgres.sql("DELETE FROM facts WHERE log_offset > 6; UPDATE bsfg_cursors SET log_offset = 6");
    zone.start();
    zone.append(facts("m", 11..=12, "PlantA"));
    assert!(alert(&zone, "lost_at_edge").contains("offsets 7 to 10"));
    wait_for_confirmations(&zone);
    zone.ok(&["consumer", "rewind", "db"]);
    wait_for_confirmations(&zone);
    assert_eq!(
        postgres.sql("SELECT message_id FROM facts ORDER BY log_offset"),
        numbered("m", 1..=12).join("\n")
    );
}

fn input(postgres: &Postgres, name: &str, mark: &str) -> String {
    format!(
        "[[inputs]]\nname = '{name}'\nkind = 'sql'\nurl = '{}'\nquery = 'SELECT * FROM readings;'\nmark = '{mark}'\n\
        to = 'PlantA'\nid = '{name}-{{tag}}'\nsubject = 's'\npredicate = '{name}'\ntime = 'at'\ninterval = '100ms'\n",
        postgres.url()
    )
}

fn readings() -> Postgres {
    let postgres = Postgres::start();
    postgres.sql(
        "CREATE TABLE readings (id serial, at timestamptz DEFAULT now(), tag text, value numeric); \
        GRANT SELECT ON readings TO bsfg",
    );
    postgres
}

#[test]
fn a_row_that_commits_late_is_not_missed_even_across_a_restart() {
    let postgres = readings();
    let mut zone =
        zone_with(&(input(&postgres, "serial", "id") + &input(&postgres, "clock", "at")));
    let mut slow = postgres.session("");
    let insert = "BEGIN; INSERT INTO readings (tag, value) VALUES ('slow', 1.10);\n";
    slow.stdin().write_all(insert.as_bytes()).unwrap();
    wait_until("the slow insert", || {
        postgres.sql("SELECT is_called FROM readings_id_seq") == "t"
    });
    postgres.sql("INSERT INTO readings (tag) VALUES ('quick')");
    zone.wait_for_facts(2);
    zone.kill_and_restart();
    postgres.sql("INSERT INTO readings (tag) VALUES ('next')");
    zone.wait_for_facts(4);
    slow.stdin().write_all(b"COMMIT;\n").unwrap();
    zone.wait_for_facts(6);
    for name in ["serial", "clock"] {
        let stored = zone.ok(&["tail", "--predicate", name]);
        assert_eq!(
            ids(&stored.json_lines()),
            ["quick", "next", "slow"].map(|tag| format!("{name}-{tag}"))
        );
        assert!(stored.stdout.contains("\"value\":1.10"));
    }
}

#[test]
fn rows_of_one_time_are_all_read_and_a_mark_that_starts_over_is_an_alert() {
    let postgres = readings();
    let insert = |tags: &str| {
        postgres.sql(&format!(
            "INSERT INTO readings (at, tag) SELECT '2026-03-01Z', {tags}"
        ))
    };
    insert("generate_series(1, 4500)");
    let zone = zone_with(&input(&postgres, "clock", "at"));
    zone.wait_for_facts(4500);
    insert("'later'");
    assert_eq!(
        zone.wait_for_facts(4501)[4500]["produced_at_unix_ms"],
        1_772_323_200_000_u64
    );

    postgres
        .sql("TRUNCATE readings; INSERT INTO readings (at, tag) VALUES ('2025-01-01Z', 'anew')");
    assert!(alert(&zone, "connector_stopped").contains("started over"));
    zone.run(&["connector", "forget", "clock"])
        .refused("--force");
    zone.ok(&["connector", "forget", "clock", "--force"]);
    assert_eq!(zone.wait_for_facts(4502)[4501]["message_id"], "clock-anew");
}

#[test]
fn a_renamed_output_repeats_no_row_where_times_are_rounded_and_a_dropped_table_is_a_loss() {
    let postgres = Postgres::start();
    postgres.sql("SET ROLE bsfg; CREATE TABLE t (time timestamptz(0), message_id text, from_zone text, object jsonb)");
    let zone = zone_with(&output(&postgres, "t"));
    let mut late = fact("a", "PlantA");
    late["produced_at_unix_ms"] = 1_772_344_800_750_u64.into();
    zone.append(lines([late]));
    wait_for_confirmations(&zone);
    zone.run(&["consumer", "remove", "db"])
        .refused("would add it again");
    zone.edit_config(|text| text.replace("'db'", "'renamed'"));
    zone.ok(&["reload"]);
    wait_until("the fact", || connector(&zone, "renamed")["facts"] == 1);
    assert_eq!(postgres.sql("SELECT count(*) FROM t"), "1");

    postgres.sql("DROP TABLE t");
    zone.append(facts("m", 2..=2, "PlantA"));
    assert!(alert(&zone, "lost_at_edge").contains("offsets 1 to 1"));
}

#[test]
fn a_mark_that_outlasts_its_query_is_an_alert() {
    let postgres = readings();
    postgres.sql("INSERT INTO readings (tag) VALUES ('a'), ('b')");
    let zone = zone_with(&input(&postgres, "serial", "id"));
    zone.wait_for_facts(2);
    // Once this is stored, the mark of the poll before it is too.
    postgres.sql("INSERT INTO readings (tag) VALUES ('c')");
    zone.wait_for_facts(3);
    zone.edit_config(|text| text.replace("readings;", "readings WHERE true"));
    zone.ok(&["reload"]);
    assert!(alert(&zone, "lost_at_edge").contains("query or its database has changed"));
}

#[test]
fn a_table_that_starts_over_and_passes_the_mark_between_two_polls_is_an_alert() {
    let postgres = readings();
    let zone = zone_with(&input(&postgres, "serial", "id"));
    for count in 1..=3 {
        postgres.sql(&format!("INSERT INTO readings (tag) VALUES ('old{count}')"));
        zone.wait_for_facts(count);
    }
    postgres.sql("TRUNCATE readings RESTART IDENTITY; INSERT INTO readings (tag) SELECT generate_series(1, 9)");
    assert!(alert(&zone, "lost_at_edge").contains("emptied or rewritten"));
    zone.ok(&["connector", "forget", "serial", "--force"]);
    zone.wait_for_facts(12);
}
