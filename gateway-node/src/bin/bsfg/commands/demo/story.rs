//! What the demo does. Every count that it prints was read from a gateway, and is checked.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::device;
use super::site::Site;
use super::zone::{Zone, wait_for};

const BATCH: &str = "batch:PlantA/B1042";
const RELEASE: &str = "B1042-release";
const STEPS: [&str; 6] = ["weigh", "mix", "sterile_filter", "fill", "inspect", "pack"];
const RECORD: &str = "Batch record B1042: 1,200 vials, no deviations.\n";
/// Long enough for facts to have arrived, had the link not been cut.
const OUTAGE: Duration = Duration::from_secs(1);

fn step_id(index: usize) -> String {
    format!("B1042-step-{}", index + 1)
}

fn steps() -> Vec<Value> {
    let step = |(index, name): (usize, _)| {
        json!({
            "message_id": step_id(index), "to_zone": "Enterprise",
            "subject": BATCH, "predicate": "step_completed", "object": {"step": name, "result": "ok"},
            "correlation_id": RELEASE, "causation_id": index.checked_sub(1).map(step_id),
        })
    };
    STEPS.into_iter().enumerate().map(step).collect()
}

pub async fn tell(site: &mut Site, keep: bool) -> Result<()> {
    println!("Three gateways and a device are running on this machine. Neither PlantA nor");
    println!("Enterprise listens on a port.\n");
    println!(
        "    PlantA/{} <── PlantA ──> IDMZ <── Enterprise    (arrows show who dials)",
        device::NAME
    );
    let mut steps = steps();

    println!(
        "\n1. A scale's instrument hands its device the first step of batch B1042, for Enterprise."
    );
    let reply = site.device.ask(&steps[0]).await?;
    ensure!(reply["status"] == "appended", "the device answered {reply}");
    show_delivered(site, 1).await?;

    println!(
        "\n2. The link from PlantA to IDMZ is cut. The plant works on: it appends {} more steps,",
        steps.len() - 1
    );
    println!("   the last with the batch record as a file.");
    site.cable.set_cut(true);
    let put = [
        "object",
        "put",
        &scratch_file(&site.plant),
        "--bucket",
        "batch-records",
        "--key",
        "B1042.txt",
    ];
    tokio::fs::write(scratch_file(&site.plant), RECORD).await?;
    let stored: Value = serde_json::from_str(&site.plant.run(&put, "").await?)?;
    steps[STEPS.len() - 1]["artifacts"] = json!([stored["digest"]]);
    let later = &steps[1..];
    site.plant.json(&["append"], later).await?;
    tokio::time::sleep(OUTAGE).await;
    show_counts(site, 1, later.len()).await?;

    println!("\n3. The link heals. Nobody does anything.");
    site.cable.set_cut(false);
    show_delivered(site, steps.len()).await?;

    println!(
        "\n4. An unsure producer appends those {} again.",
        later.len()
    );
    let results = site.plant.json(&["append", "--json"], later).await?;
    let duplicates = results
        .iter()
        .filter(|result| result["status"] == "duplicate")
        .count();
    ensure!(
        duplicates == later.len(),
        "only {duplicates} were known as duplicates"
    );
    println!("   PlantA      {duplicates} duplicates, nothing sent");

    println!("\n5. Every step is committed, which only means that it is safely stored.");
    ensure!(
        site.plant.inbox(0).await?.is_empty(),
        "PlantA has an outcome that nobody gave"
    );
    println!("   PlantA      no outcome recorded: nobody has accepted the batch");

    println!(
        "\n6. Enterprise's release engine fetches the steps, appends its decision, and confirms."
    );
    release(site, &steps).await?;
    let outcomes = site.plant.inbox(1).await?;
    ensure!(
        outcomes.len() == 1 && outcomes[0]["predicate"] == "accepted_by",
        "PlantA got {outcomes:?}"
    );
    let (from, by) = (
        text(&outcomes[0]["from_zone"]),
        text(&outcomes[0]["object"]["by"]),
    );
    println!("   PlantA      {BATCH} accepted_by {by}, a fact from {from}");

    println!(
        "\n7. All {} steps arrived once and in order. PlantA can tell the whole story:\n",
        steps.len()
    );
    println!("$ bsfg trace --correlation {RELEASE}");
    print!(
        "{}",
        site.plant
            .run(&["trace", "--correlation", RELEASE], "")
            .await?
    );
    super::forgery::tell(site).await?;
    if keep {
        println!(
            "\nThe zones run until Ctrl-C. PlantA's console:\n{}#by=correlation_id&value={RELEASE}",
            site.open_console().await?
        );
        println!("Or try: bsfg status --dir {}", site.plant.dir.display());
    }
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn scratch_file(zone: &Zone) -> String {
    zone.dir.join("record.txt").display().to_string()
}

async fn show_delivered(site: &Site, count: usize) -> Result<()> {
    site.enterprise.inbox(count).await?;
    let confirmed = async || Ok((site.plant.sent_to(&site.dmz).await?.1 == 0).then_some(()));
    wait_for("IDMZ's confirmation", confirmed).await?;
    show_counts(site, count, 0).await
}

async fn show_counts(site: &Site, delivered: usize, held_up: usize) -> Result<()> {
    let (committed, waiting) = site.plant.sent_to(&site.dmz).await?;
    let arrived = site.enterprise.inbox(0).await?.len() as u64;
    println!("   PlantA      {committed} committed in IDMZ, {waiting} waiting");
    println!("   Enterprise  {arrived} in its inbox");
    let expected = [delivered, held_up, delivered].map(|count| count as u64);
    ensure!(
        [committed, waiting, arrived] == expected,
        "those counts should have been {expected:?}"
    );
    Ok(())
}

/// What any consumer does: fetch, act, and only then confirm.
async fn release(site: &Site, sent: &[Value]) -> Result<()> {
    let fetched = site
        .enterprise
        .json(&["fetch", "--consumer", "release-engine"], &[])
        .await?;
    let content = |fact: &Value| [&fact["message_id"], &fact["object"]].map(Value::clone);
    ensure!(
        fetched.iter().map(content).eq(sent.iter().map(content)),
        "Enterprise got {fetched:?}"
    );
    let passed = fetched
        .iter()
        .filter(|step| step["object"]["result"] == "ok")
        .count();

    let last = &fetched[fetched.len() - 1];
    let file = scratch_file(&site.enterprise);
    site.enterprise
        .run(
            &[
                "object",
                "get",
                "--digest",
                text(&last["artifacts"][0]),
                "--out",
                &file,
            ],
            "",
        )
        .await?;
    ensure!(
        tokio::fs::read(&file).await? == RECORD.as_bytes(),
        "the batch record changed on the way"
    );
    println!(
        "   Enterprise  {passed} of {} steps passed, and the batch record is intact",
        fetched.len()
    );

    let decision = json!({
        "message_id": "B1042-decision", "to_zone": last["from_zone"],
        "subject": BATCH, "predicate": if passed == STEPS.len() { "accepted_by" } else { "rejected_by" },
        "object": {"by": "release-engine"},
        "correlation_id": RELEASE, "causation_id": last["message_id"],
    });
    site.enterprise.json(&["append"], &[decision]).await?;
    site.enterprise
        .run(
            &[
                "confirm",
                "--consumer",
                "release-engine",
                &last["offset"].to_string(),
            ],
            "",
        )
        .await?;
    Ok(())
}
