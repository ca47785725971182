//! Messages that go in and come out again.

use super::*;

#[test]
fn a_bridge_keeps_topic_bytes_retain_flag_and_properties() {
    let (near, far) = (Broker::open(), Broker::open());
    let (mut plant, mut office) = (Zone::new("PlantA"), Zone::listening("Office"));
    link(&plant, &office);
    plant.configure(&format!(
        "[[inputs]]\nname = 'in'\nkind = 'mqtt'\nbroker = '{}'\nclient_id = 'bridge'\n\
         topic = ['plant/#']\nto = 'Office'\nbridge = true",
        near.url()
    ));
    office.configure(&format!(
        "[[outputs]]\nname = 'out'\nkind = 'mqtt'\nbroker = '{}'\nbridge = true",
        far.url()
    ));
    office.start();
    plant.start();
    near.process.wait_for_stderr("plant/#");
    let watch = [
        "-V",
        "5",
        "--retain-as-published",
        "-C",
        "5",
        "-F",
        "%t|%x|%r|%C|%R|%D|%P",
    ];
    let subscribers = [&near, &far].map(|broker| broker.subscribe("plant/+/#", &watch));

    let properties = "-V 5 -s -D publish content-type image/raw -D publish response-topic plant/reply \
        -D publish correlation-data c7 -D publish user-property line 3";
    for (topic, payload, flags) in [
        ("plant/camera/é 1", &b"\xff\0\x01"[..], properties),
        ("plant/filler", b" { \"a\" : 1.10 }\n\0", "-s"),
        ("plant/valve", b"open", "-s -r"),
        ("plant/door", b"shut", "-s -r"),
        ("plant/door", b"", "-n -r"),
    ] {
        run(
            near.tool("mosquitto_pub", topic).args(flags.split(' ')),
            payload,
        )
        .success();
    }
    let [sent, arrived] = subscribers.map(|it| it.finish().success().stdout);
    assert!(
        sent.starts_with("plant/camera/é 1|ff0001|0|image/raw|plant/reply|c7|line:3\n"),
        "{sent}"
    );
    // The zones that a message has been through are one more user property.
    let without_zones = arrived
        .replace("bsfg_via:PlantA bsfg_via:Office", "")
        .replace(" \n", "\n");
    assert_eq!(without_zones, sent);
    let late = far.subscribe("plant/valve", &["-C", "1"]);
    assert_eq!(late.finish().stdout, "open\n");
}

#[test]
fn in_and_out_on_one_broker_do_not_loop() {
    let (zone, broker) = (running(), Broker::open());
    let adapter = subscribed(&mut inbound(&zone, &broker.url(), FRESH_IDS));
    let _publisher = Process::spawn(&mut outbound(
        &zone,
        &broker.url(),
        &["--topic", "plant/echo"],
    ));
    broker.publish("plant/filler", "7");
    adapter.wait_for_stderr("loop");
    assert_eq!(
        objects_until_now(&zone, &broker, "plant/filler"),
        json!([7])
    );
}
