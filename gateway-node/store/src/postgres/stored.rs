//! What a database says of the zone in it.

use anyhow::{Result, ensure};

use super::session::Session;
use super::sql;

/// What the database says of its zone.
pub(super) struct Stored {
    pub holder: Option<String>,
    pub has_data: bool,
}

pub(super) async fn read_zone(ours: &str, session: &Session) -> Result<Option<Stored>> {
    let client = &session.client;
    let exists = client.query_typed_one("SELECT to_regclass('bsfg.zone') IS NOT NULL", &[]);
    if !exists.await?.try_get(0)? {
        return Ok(None);
    }
    let Some(zone) = client
        .query_typed_opt("SELECT * FROM bsfg.zone", &[])
        .await?
    else {
        return Ok(Some(Stored {
            holder: None,
            has_data: has_data(session).await?,
        }));
    };
    let version: i32 = zone.try_get("version")?;
    ensure!(
        version <= sql::VERSION,
        "the database was written by a newer release (schema version {version}); upgrade bsfg"
    );
    let name: &str = zone.try_get("name")?;
    ensure!(
        name == ours,
        "the database belongs to the zone {name:?}, not {:?}; each zone needs one of its own",
        ours
    );
    let holder = zone.try_get("holder")?;
    let has_data = has_data(session).await?;
    Ok(Some(Stored { holder, has_data }))
}

async fn has_data(session: &Session) -> Result<bool> {
    let asked = "SELECT EXISTS (SELECT FROM bsfg.segments)";
    Ok(session
        .client
        .query_typed_one(asked, &[])
        .await?
        .try_get(0)?)
}
