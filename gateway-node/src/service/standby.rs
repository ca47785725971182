//! A gateway of a zone in PostgreSQL: it stands by, serves while it has the lease, and stands by again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bsfg_store::postgres::{Candidate, Database, Elsewhere, is_transient};
use bsfg_store::{Backend, InUse, warm};
use bsfg_zone::config::Config;
use bsfg_zone::{Zone, index_dir};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::responder::StandbyResponder;
use super::{Gateway, Reloading, Service};

const RETRY_DELAY: Duration = Duration::from_millis(200);

pub async fn run(
    mut config: Config,
    was_wiped: bool,
    reloading: Reloading,
    stop: CancellationToken,
) -> Result<()> {
    let mut candidate = block_in_place(|| Candidate::for_gateway(&config.location(), was_wiped))?;
    let mut gateway = Gateway::start(&config, reloading).await;
    let mut responder = StandbyResponder::new(&config.dir, gateway.state.clone());
    // What is wrong from the start is the operator's to hear of. Later it is waited out.
    let mut claimed = match stop.run_until_cancelled(candidate.claim()).await {
        None => return Ok(()),
        Some(Err(error))
            if error.is::<Elsewhere>() && block_in_place(|| candidate.has_files())? =>
        {
            return Err(error.context(still_in_files(&config)));
        }
        Some(Err(error)) if !error.is::<InUse>() && !is_transient(&error) => return Err(error),
        Some(claimed) => claimed,
    };
    loop {
        let database = match claimed {
            Ok(database) => Arc::new(database),
            Err(why) => {
                match stand_by(&config, &mut candidate, &mut responder, why, &stop).await? {
                    Some(database) => Arc::new(database),
                    None => return Ok(()),
                }
            }
        };
        config = block_in_place(|| latest(config));
        let served = async {
            let zone = block_in_place(|| open(&config, &candidate, &database))?;
            let service = Service::start(zone, stop.child_token()).await?;
            serve(&mut gateway, service, &database, &mut responder).await
        };
        let served = served.await;
        let has_failed = database.has_failed();
        database.close();
        claimed = Err(match served {
            _ if stop.is_cancelled() => return served,
            _ if has_failed => anyhow::Error::msg(database.failure().await),
            _ => return served,
        });
    }
}

/// Waits for the lease, or for `stop`.
async fn stand_by(
    config: &Config,
    candidate: &mut Candidate,
    responder: &mut StandbyResponder,
    mut why: anyhow::Error,
    stop: &CancellationToken,
) -> Result<Option<Database>> {
    let (server, indexes, warm_enough) =
        (candidate.server(), index_dir(config), stop.child_token());
    let stop_warming = warm_enough.clone().drop_guard();
    let warming = spawn_blocking(move || warm::keep_warm(&server, &indexes, &warm_enough));
    let claim = async {
        loop {
            responder.show(&why)?;
            sleep(RETRY_DELAY).await;
            match candidate.claim().await {
                Ok(database) => return anyhow::Ok(database),
                Err(error) => why = error,
            }
        }
    };
    let database = stop.run_until_cancelled(claim).await.transpose()?;
    if database.is_some() {
        responder.show_taking_over();
    }
    // The indexes pass to the zone.
    drop(stop_warming);
    warming.await?;
    Ok(database)
}

/// `bsfg.toml` as it is now, since it may have been edited or replaced during the wait.
fn latest(config: Config) -> Config {
    let reason = match Config::load(&config.dir) {
        Ok(new) if (&new.zone, &new.postgres) == (&config.zone, &config.postgres) => return new,
        Ok(_) => "a change of zone or of database takes a restart".into(),
        Err(error) => error.to_string(),
    };
    tracing::error!(?reason, "kept the old configuration");
    config
}

fn open(config: &Config, candidate: &Candidate, database: &Arc<Database>) -> Result<Arc<Zone>> {
    if candidate.has_files()? && database.names()?.is_empty() {
        bail!("the database is empty, but {}", still_in_files(config));
    }
    let zone = Zone::open(config.clone(), database.clone())?;
    // On a full disk there may be nothing yet that could go missing.
    if !database.names()?.is_empty() {
        candidate.note_run();
    }
    Ok(zone)
}

fn still_in_files(config: &Config) -> String {
    format!(
        "{} holds a zone in files; move it with `bsfg backup` and `bsfg restore`",
        config.data_dir().display()
    )
}

/// Serves until the service is stopped or the database fails. Then the ports close, since another
/// gateway may be active by now, and peers and clients must go and look for it.
async fn serve(
    gateway: &mut Gateway,
    service: Service,
    database: &Database,
    responder: &mut StandbyResponder,
) -> Result<()> {
    responder.take_down();
    let step_down = service.stop.clone();
    let watch = async {
        responder.show(&anyhow::Error::msg(database.failure().await))?;
        step_down.cancel();
        std::future::pending().await
    };
    tokio::select! {
        served = gateway.serve(service) => served,
        failed = watch => failed,
    }
}
