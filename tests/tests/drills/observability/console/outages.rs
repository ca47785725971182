//! Nothing that is out of date looks live, and the page recovers by itself.

use bsfg_tests::harness::*;
use bsfg_tests::postgres::Postgres;

use super::super::browser::Browser;
use super::super::started;
use super::{open, paste, serve, wait_until_green};
use crate::postgres::is_active;

#[track_caller]
fn wait_until_stale(page: &Browser) {
    page.wait_in_view("#stale", "Out of date");
    let looks = "const sign = getComputedStyle(document.querySelector(selector), '::before').content;
        return `${document.title} ${sign} ${getComputedStyle(document.querySelector('main')).filter}`";
    let looks = page.script(".verdict b", looks).to_string();
    let is_marked = looks.contains("Out of date") && looks.contains("grayscale(1)");
    assert!(is_marked && !looks.contains('✓'), "{looks}");
}

#[test]
fn a_frozen_console_or_gateway_is_not_left_looking_well() {
    let mut zone = started("Lab");
    let (mut console, page) = open(&zone);
    wait_until_green(&page);
    for process in [&mut console, zone.gateway()] {
        process.signal(Signal::STOP);
        wait_until_stale(&page);
        process.signal(Signal::CONT);
        wait_until_green(&page);
    }
    console.kill();
    page.wait_for_text("#stale", "bsfg console has stopped");
}

#[test]
fn under_remote_the_page_follows_a_standbys_takeover_and_draws_no_line_across_it() {
    let (postgres, plant) = (Postgres::start(), Zone::listening("PlantA"));
    let mut first = Zone::init("Enterprise", None, &["--postgres", &postgres.url()]);
    let mut second = Zone::without_folder("Enterprise", None);
    let addresses = [(); 2].map(|()| free_address().to_string());
    first.configure(&format!("[api]\nlisten = '{}'", addresses[0]));
    link(&first, &plant);
    let credentials = first.scratch("watcher.pem");
    let rights = ["--operate", "--consume", "--outbox", "PlantA"];
    first.ok(&[
        &["client", "add", "watcher", "--out", &credentials][..],
        &rights,
    ]
    .concat());
    first.copy_to(&second.dir);
    second.edit_config(|text| text.replace(&addresses[0], &addresses[1]));
    first.start();
    wait_until("the first gateway", || is_active(&first));
    second.start();
    first.append(facts("before", 1..=3, "PlantA"));

    let mut command = bsfg();
    command.args(["console", "--remote", &addresses.join(",")]);
    let (_console, url) = serve(command.args(["--credentials", &credentials]));
    let page = Browser::open(&url);
    page.wait_for_text("#backlog .legend", "PlantA 3");
    page.wait_for_text("#recent", "before-3");

    // The standby is held back, so that the page is seen between the two.
    second.gateway().signal(Signal::STOP);
    first.kill();
    wait_until_stale(&page);
    page.wait_for_text("#stale", &addresses[0]);
    second.gateway().signal(Signal::CONT);
    wait_until("the takeover", || is_active(&second));
    second.append(facts("after", 1..=2, "PlantA"));
    page.wait_for_text("body:not(.stale) #backlog .legend", "PlantA 5");
    page.wait_for_text("#recent", "after-2");

    page.wait_for_text("#backlog .legend", "the gateway was not heard");
    let crossings = "const boxes = (all) => [...document.querySelectorAll(all)].map((node) => node.getBBox());
        const middle = boxes('.outage').map((box) => box.x + box.width / 2).at(-1);
        return boxes(selector).map((box) => Math.sign(box.x - middle) + Math.sign(box.x + box.width - middle))";
    let sides = page.script(".chart .line", crossings);
    let has = |side: i32| list(&sides).contains(&side.into());
    assert!(has(-2) && has(2) && !has(0), "{sides}");
    let ping = paste(&page, " ping ");
    assert!(ping.stdout.contains("is down"), "{ping:?}");
}

/// The answer is changed on its way, since the drills have no gateway of that release.
#[test]
fn a_gateway_of_the_first_release_is_not_taken_to_say_that_all_is_well() {
    let zone = started("Lab");
    let (_console, page) = open(&zone);
    wait_until_green(&page);
    let age = r#"const ask = fetch;
        window.fetch = async (...all) => new Response((await (await ask(...all)).text())
            .replace('"release":"current"', '"release":"first"'))"#;
    page.script("", age);
    page.wait_for_text(".verdict.plain", "too old to tell more");
    page.click("nav [data-view=zones]");
    page.wait_for_text("#zones", "tells nothing of zones beyond");
}
