//! The demo's second part: the DMZ forges a step of a batch, and is caught.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::site::Site;
use super::zone::{Zone, wait_for};

const BATCH: &str = "B1043";

fn step(name: &str) -> Value {
    json!({
        "message_id": format!("{BATCH}-{name}"), "to_zone": "Enterprise",
        "subject": format!("batch:PlantA/{BATCH}"), "predicate": "step_completed",
        "object": {"step": name, "result": "ok"}, "correlation_id": BATCH,
    })
}

pub async fn tell(site: &mut Site) -> Result<()> {
    println!(
        "\n8. Nobody need trust the DMZ. PlantA begins to sign, and Enterprise to require that."
    );
    let (cert, before) = (
        site.plant.dir.join("zone.crt"),
        site.enterprise.inbox(0).await?.len(),
    );
    let cert = &*cert.to_string_lossy();
    site.plant
        .run(&["evidence", "sign", "--for", "Enterprise"], "")
        .await?;
    let trust = async || {
        Ok(site
            .enterprise
            .run(&["evidence", "trust", "PlantA", "--cert", cert], "")
            .await
            .ok())
    };
    wait_for("the first manifest", trust).await?;
    site.plant
        .json(&["append"], &[step("weigh"), step("mix")])
        .await?;
    let arrived = site.enterprise.inbox(before + 2).await?;
    let proven = arrived.iter().filter(|fact| fact["proven"] == true).count();
    println!("   Enterprise  {proven} steps of batch {BATCH} in its inbox, each proven");

    println!(
        "\n9. Whoever runs the DMZ adds a step that never took place, in the name of a scale in PlantA."
    );
    let forger = Zone {
        name: "PlantA/scale-2",
        dir: site.dmz.dir.with_file_name("forger"),
    };
    site.join_dmz(&forger).await?;
    forger.json(&["append"], &[step("sterile_filter")]).await?;
    let caught = async || {
        let evidence = site.enterprise.status().await?.evidence;
        Ok(Some(evidence.iter().map(|it| it.unproven).sum::<u64>()).filter(|&it| it > 0))
    };
    let unproven = wait_for("the forged step", caught).await?;
    ensure!(
        site.enterprise.inbox(0).await? == arrived && proven == 2,
        "a forged step has got through"
    );
    println!(
        "   Enterprise  {unproven} fact unproven and in quarantine, which no application is given"
    );

    println!(
        "\n10. PlantA closes the batch, and Enterprise exports it. An auditor needs only PlantA's certificate:\n"
    );
    site.plant
        .run(&["evidence", "close", "--correlation", BATCH], "")
        .await?;
    let file = site.enterprise.dir.join(format!("{BATCH}.evidence"));
    let file = &*file.to_string_lossy();
    let check = async || {
        site.enterprise
            .run(
                &["evidence", "export", "--correlation", BATCH, "--out", file],
                "",
            )
            .await?;
        let verdict = site
            .enterprise
            .run(&["evidence", "check", file, "--cert", cert], "")
            .await?;
        Ok(verdict
            .lines()
            .next()
            .filter(|it| it.contains("COMPLETE"))
            .map(String::from))
    };
    println!("$ bsfg evidence check {BATCH}.evidence --cert planta.crt");
    println!("{}", wait_for("the closing", check).await?);
    Ok(())
}
