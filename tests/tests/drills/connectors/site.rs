//! From a plant's broker to the enterprise's table, with no code.

use std::io::Write;

use serde_json::json;

use super::*;

#[test]
fn real_readings_reach_the_table_once_each_while_every_process_is_killed() {
    let (mut broker, mut server) = (LastingBroker::start(""), Server::start());
    let mut zones = three_zones();
    zones[0].configure(&format!(
        "[[inputs]]\nname = 'machine'\nkind = 'mqtt'\nbroker = '{}'\nclient_id = 'plant'\ntopic = 'plant/+/temperature'\n\
        to = 'Enterprise'\nid = '{{topic.2}}-{{payload.time}}'\nsubject = 'sensor:PlantA/{{topic.2}}'\n\
        predicate = 'measured'\ntime = 'payload.time'\ntime_zone = 'UTC'",
        broker.0.url()
    ));
    zones[2].configure(&format!(
        "[[outputs]]\nname = 'warehouse'\nkind = 'postgres'\n{}\ntable = 'facts'\nfilter = {{ predicate = 'measured' }}",
        server.url_key()
    ));
    zones.iter_mut().for_each(Zone::start);
    wait_for_state(&zones[0], "machine", "running");
    wait_for_state(&zones[2], "warehouse", "running");

    let file = fs::read_to_string(readings_file()).unwrap();
    let rows: Vec<_> = file
        .lines()
        .skip(1)
        .map(|row| row.split_once(',').unwrap())
        .collect();
    for (round, rows) in rows.chunks(1500).enumerate() {
        let mut publisher = Process::spawn(
            broker
                .0
                .tool("mosquitto_pub", "plant/m1/temperature")
                .arg("-l"),
        );
        let messages: String = rows
            .iter()
            .map(|(time, value)| format!("{{\"time\":{},\"value\":{value}}}\n", json!(time)))
            .collect();
        publisher.stdin().write_all(messages.as_bytes()).unwrap();
        match round % 7 {
            index @ 0..3 => zones[index].kill_and_restart(),
            3 => kill_connector(&zones[0], "machine"),
            4 => kill_connector(&zones[2], "warehouse"),
            5 => [false, true]
                .into_iter()
                .for_each(|is_up| server.set_up(is_up)),
            _ => {}
        }
        publisher.finish().success();
        if round % 7 == 6 {
            [false, true]
                .into_iter()
                .for_each(|is_up| broker.set_up(is_up));
        }
    }

    let count = || {
        server
            .0
            .sql("SELECT count(*) FROM facts")
            .parse::<usize>()
            .unwrap()
    };
    wait_until("every row", || count() >= rows.len());
    let stored = "SELECT to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS') || ',' || (object -> 'value') FROM facts";
    let stored = server.0.sql(stored);
    let [mut stored, mut sent] = [
        stored.lines().collect::<Vec<_>>(),
        file.lines().skip(1).collect(),
    ];
    stored.sort_unstable();
    sent.sort_unstable();
    assert!(stored == sent, "{} rows of {}", stored.len(), sent.len());
}
