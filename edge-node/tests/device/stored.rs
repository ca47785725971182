//! What the first release wrote, which every later one must read. These files are never remade.

use bsfg_edge::Provisioning;
use serde_json::json;

use crate::bench::gateway::Gateway;
use crate::bench::{DEVICE, Device, Flash, KEY, PLANT, Shape, ids, reading};

#[test]
fn a_stored_provisioning_block_is_read() {
    let block = include_bytes!("../stored/v1.provision");
    assert_eq!(
        Provisioning::parse(block),
        Ok(Provisioning::new(DEVICE, PLANT, "Enterprise", KEY))
    );
}

/// It has 60 readings, of which the gateway took the first 40, and three commands, one confirmed.
#[test]
fn a_stored_flash_image_gives_up_its_facts() {
    let (device, mut gateway) = (Device::<4>::new(Shape::SMALL, 1), Gateway::new(KEY));
    device.flash.replace(Flash::holding(
        include_bytes!("../stored/v1.flash").to_vec(),
    ));
    device.boot(|bench| {
        assert_eq!(
            bench.ask(&reading(59)),
            json!({"message_id": "r0000059", "status": "duplicate", "offset": 60})
        );
        assert_eq!(bench.take_commands(), ["second", "third"]);
        bench.drain(&mut gateway);
    });
    assert!(gateway.ids().ends_with(&ids(40..60)));
}
