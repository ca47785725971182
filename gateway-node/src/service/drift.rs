//! Raises `config_differs` while `bsfg.toml` is not what is in force.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_base::names::CONFIG_FILE;
use bsfg_base::{Alert, AlertCode};
use bsfg_zone::Zone;
use bsfg_zone::config::{Config, edit};
use itertools::Itertools;

pub const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// A file is left alone for this long, so that an editor can finish, and a script can reload.
const SETTLE_TIME: Duration = Duration::from_secs(2);
const KEYS_SHOWN_MAX: usize = 5;
const REASON_BYTES_MAX: usize = 600;

/// Tells one state of the file from the next without reading it: its inode, size and time of change.
type Stamp = Option<(u64, u64, i64, i64)>;

/// What is known of the file. Reviews and reloads must not overlap.
pub struct Drift {
    stamp: Stamp,
    stamped_at: Instant,
    /// Whether the file with this stamp was found to be in force.
    is_in_force: bool,
    failure: Option<Failure>,
}

/// The last reload, if it failed on a file that could be loaded.
#[derive(Clone)]
struct Failure {
    tried: Arc<Config>,
    reason: String,
}

impl Drift {
    pub fn new() -> Self {
        Self {
            stamp: None,
            stamped_at: Instant::now(),
            is_in_force: false,
            failure: None,
        }
    }

    pub async fn note_reload(&mut self, zone: &Zone, failure: Option<String>) {
        self.is_in_force = false;
        let Some(reason) = failure else {
            self.failure = None;
            return show(zone, None);
        };
        // A command whose own edit is refused says why, and takes the edit back.
        let load = |zone: &Zone| {
            let dir = &zone.layout().config.dir;
            edit::between_edits(dir, || Config::load(dir).ok().map(Arc::new))
        };
        if let Some(tried) = zone.blocking(load).await {
            show(zone, Some(cannot_be_used(&reason)));
            self.failure = tried.map(|tried| Failure { tried, reason });
        }
    }

    pub async fn review(&mut self, zone: &Zone) {
        let now = zone.blocking(stamp).await;
        if now != self.stamp {
            (self.stamp, self.stamped_at, self.is_in_force) = (now, Instant::now(), false);
        }
        if self.is_in_force || self.stamped_at.elapsed() < SETTLE_TIME {
            return;
        }
        let failure = self.failure.clone();
        let judge = move |zone: &Zone| {
            let in_force = &zone.layout().config;
            edit::between_edits(&in_force.dir, || problem(in_force, failure))
                .filter(|_| stamp(zone) == now)
        };
        if let Some(problem) = zone.blocking(judge).await {
            self.is_in_force = problem.is_none();
            self.failure.take_if(|_| problem.is_none());
            show(zone, problem);
        }
    }
}

fn problem(in_force: &Config, failure: Option<Failure>) -> Option<String> {
    let written = match Config::load(&in_force.dir) {
        Ok(written) => written,
        Err(mistake) => return Some(cannot_be_used(&mistake.to_string())),
    };
    // This holds for an unchanged file too, if one that it names is bad, such as a revocation list.
    if let Some(Failure { tried, reason }) = failure
        && tried.differences(&written).is_empty()
    {
        return Some(cannot_be_used(&reason));
    }
    // Only keys are named, since alerts go to other zones and a value may be secret.
    let differences = in_force.differences(&written);
    let mut keys = differences.iter().map(|difference| &difference.key);
    let shown = keys.by_ref().take(KEYS_SHOWN_MAX).join(", ");
    let more = match keys.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!differences.is_empty()).then(|| {
        format!(
            "bsfg.toml differs from what is in force, in {shown}{more}; run `bsfg reload`, or undo the edit"
        )
    })
}

fn cannot_be_used(reason: &str) -> String {
    let reason = &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)];
    format!(
        "the gateway keeps its earlier settings, since bsfg.toml cannot be put in force ({reason}); correct that, and run `bsfg reload`"
    )
}

fn show(zone: &Zone, problem: Option<String>) {
    let alert = |message| Alert::condition(AlertCode::ConfigDiffers, "", None, message);
    zone.set_conditions(CONFIG_FILE, problem.map(alert));
}

fn stamp(zone: &Zone) -> Stamp {
    let file = fs::metadata(zone.layout().config.dir.join(CONFIG_FILE)).ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
