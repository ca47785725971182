//! Sites of several plants.

use bsfg_tests::harness::Zone;

#[test]
fn reload_names_the_line_of_a_mistake() {
    let mut zone = Zone::new("PlantA");
    zone.start();
    zone.set("lisen = 1");
    zone.run(&["reload"]).refused("line 1");
}
