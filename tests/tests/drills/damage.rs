//! One file of a stopped zone is damaged, and the site is started with no operator. Either nothing is
//! lost or `verify` and an alert say so, and what a neighbour still has comes back.
//!
//! This runs a sample. `tests/long/damage` runs every file with every kind of damage.

mod site;
mod trial;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fmt, fs, panic, thread};

use self::Damage::*;
use self::Role::*;
use self::site::Site;

/// Cases mostly wait, for a link or for a segment to be set aside.
const CASES_AT_ONCE: usize = 3;
const BLOCK_BYTES: usize = 4096;

/// Each is a zone, a folder under its `data/`, text that the file holds, and the damage. Of the
/// files that match, the newest is taken. `site.rs` says where each fact is.
const SAMPLE: [(Role, &str, &str, Damage); 17] = [
    (Source, "logs/operational/to-", "reading-210", GarbleEnd),
    (Source, "logs/operational/to-", "reading-190", Unreadable),
    (Source, "logs/operational/inbox", "order-35", Empty),
    (Source, "artifacts", "record-4", Halve),
    (Source, "state", "", Zero),
    (Relay, "logs/operational/to-Ent", "reading-185", Delete),
    (Relay, "logs/operational/to-Ent", "reading-170", Unreadable),
    (Relay, "logs/operational/inbox", "note-150", Garble),
    (Relay, "artifacts", "record-3", Zero),
    (Relay, "state", "", Delete),
    (Relay, "index", "", Garble),
    (Destination, "logs/operational/inbox", "reading-160", Halve),
    (Destination, "logs/operational/inbox", "reading-140", Delete),
    (Destination, "artifacts", "record-2", GarbleEnd),
    (Destination, "catalog", "", Empty),
    (Destination, "state", "", Unreadable),
    (Destination, "mirror", "", Garble),
];

#[test]
fn damage_to_any_one_file_is_healed_or_reported() {
    let site = Site::prepare();
    // The oracle must find nothing wrong with a site that has no damage.
    trial::run(&site, None);

    let (cases, mut failures) = match env::var("BSFG_DAMAGE_CASES") {
        Ok(words) => (matrix(&site, &words), Vec::new()),
        Err(_) => sample(&site),
    };
    assert!(!cases.is_empty(), "no case matches");
    let queue = Mutex::new(cases.iter());
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        let work = || -> Vec<_> {
            let cases = std::iter::from_fn(next);
            cases.filter_map(|case| failure(&site, case)).collect()
        };
        for worker in [(); CASES_AT_ONCE].map(|()| scope.spawn(work)) {
            failures.extend(worker.join().unwrap());
        }
    });
    failures.sort();
    assert!(
        failures.is_empty(),
        "{} failures in {} cases:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

fn failure(site: &Site, case: &Case) -> Option<String> {
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| trial::run(site, Some(case))));
    println!("{case}: {}", if outcome.is_ok() { "ok" } else { "FAILED" });
    let panic = outcome.err()?;
    let why = panic.downcast_ref::<String>().map(String::as_str);
    let why = why.or(panic.downcast_ref::<&str>().copied());
    Some(format!("{case}: {}", why.unwrap_or_default().trim_end()))
}

/// Every case whose name has all of `words`.
fn matrix(site: &Site, words: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    for role in [Source, Relay, Destination] {
        for file in site.files(role) {
            let kinds = [Delete, Empty, Zero, Garble, Halve, GarbleEnd, Unreadable];
            cases.extend(kinds.map(|damage| Case {
                role,
                file: file.clone(),
                damage,
            }));
        }
    }
    cases.retain(|case| {
        let name = case.to_string();
        words.split_whitespace().all(|word| name.contains(word))
    });
    cases
}

/// The cases of [`SAMPLE`], and a failure for each whose file is not there.
fn sample(site: &Site) -> (Vec<Case>, Vec<String>) {
    let (mut cases, mut failures) = (Vec::new(), Vec::new());
    for (role, folder, held, damage) in SAMPLE {
        let matches = |file: &PathBuf| {
            let bytes = || fs::read(site.data(role).join(file)).unwrap();
            file.to_str().unwrap().starts_with(folder)
                && String::from_utf8_lossy(&bytes()).contains(held)
        };
        match site.files(role).into_iter().rfind(matches) {
            Some(file) => cases.push(Case { role, file, damage }),
            None => failures.push(format!("{role:?} has no file {folder}* with {held:?}")),
        }
    }
    (cases, failures)
}

/// In the order of `three_zones`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Source,
    Relay,
    Destination,
}

struct Case {
    role: Role,
    /// Under the zone's `data/`.
    file: PathBuf,
    damage: Damage,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, file, damage } = self;
        write!(f, "{role:?} {} {damage:?}", file.display())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Damage {
    Delete,
    Empty,
    Zero,
    Garble,
    /// Cuts it in the middle of what is used.
    Halve,
    /// Garbles the last block that is used.
    GarbleEnd,
    Unreadable,
}

impl Damage {
    fn apply(self, path: &Path) {
        let (mut bytes, mut random) = (fs::read(path).unwrap(), fastrand::Rng::with_seed(1));
        // Zeros are written ahead of a file's end, often for more than half its size.
        let last_used = bytes.iter().rposition(|&byte| byte != 0);
        let used_bytes = last_used.map_or(bytes.len(), |last| last + 1);
        match self {
            Delete => return fs::remove_file(path).unwrap(),
            Unreadable => {
                return fs::set_permissions(path, PermissionsExt::from_mode(0o000)).unwrap();
            }
            Empty => bytes.clear(),
            Zero => bytes.fill(0),
            Garble => random.fill(&mut bytes),
            Halve => bytes.truncate(used_bytes / 2),
            GarbleEnd => {
                let start = used_bytes.saturating_sub(1) / BLOCK_BYTES * BLOCK_BYTES;
                let end = bytes.len().min(start + BLOCK_BYTES);
                random.fill(&mut bytes[start..end]);
            }
        }
        fs::write(path, bytes).unwrap();
    }
}
