//! The `folder` input: when each file is read, and what then becomes of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::Code;
use bsfg_base::os::files::{make_folder, sync_name};
use bsfg_base::os::{open, writers};
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::blocking;
use super::ledger::{Entry, Ledger, Progress, identify};
use super::listing::{self, Listed, Listing, Selection, Stamp};
use super::reading::{Format, Labels, Reading};
use crate::formats;
use crate::formats::writers::{REST, UNSEEN_REST};
use crate::keys::{self, Keys};
use crate::runtime::{Link, OrOutage, Source, Trouble};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Listing takes one part in so many of the time, while nothing changes and while something does.
const IDLE_SHARE: u32 = 100;
const BUSY_SHARE: u32 = 10;
/// A file that is still being written is read after this long, so that a quick copy is read once.
const GROWING_DELAY: Duration = Duration::from_secs(3);
/// How long a workbook or a whole file must rest where its writer would not be seen.
const UNSEEN_COPY_REST: Duration = Duration::from_mins(1);
/// How far a share's clock may be behind ours.
const SKEW_MAX: Duration = Duration::from_hours(24);
const RETRY_DELAY: Duration = Duration::from_secs(10);
/// How long another program may keep a file from being read, as a copy does, before that is trouble.
const HELD_TIME_MAX: Duration = Duration::from_mins(1);
const NAMED_MAX: usize = 3;

#[derive(clap::Args)]
#[group(id = "watch")]
struct Options<F: clap::Args> {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: F,
}

#[derive(clap::Args)]
struct Place {
    #[arg(long)]
    path: PathBuf,
    #[arg(long = "match", default_value = "*")]
    patterns: Vec<String>,
    #[arg(long)]
    to: String,
    /// How long a file must be unchanged before it counts as finished
    #[arg(long, value_parser = keys::duration)]
    settle: Option<Duration>,
    #[arg(long)]
    move_to: Option<PathBuf>,
    #[arg(long, conflicts_with = "move_to")]
    delete: bool,
}

pub struct Watch {
    place: Place,
    selection: Selection,
    format: Format,
    /// A digest of the keys, so that a file in trouble is read again once they change.
    keys: u32,
}

impl Watch {
    pub fn new(keys: &mut Keys) -> Result<Self> {
        let digest = bsfg_core::checksum::crc32(keys.table.to_string().as_bytes());
        let name: String = keys
            .take("format")?
            .context("it needs `format`: csv, xlsx, jsonl or file")?;
        ensure!(
            !keys.table.contains_key("finished"),
            "a folder's files are finished once they have rested; see `settle`"
        );
        if ["csv", "xlsx"].contains(&&*name) {
            keys.table.insert("csv".into(), true.into());
        }
        let mut parse = |make: fn(formats::Options) -> Format| {
            keys.parse::<Options<formats::Options>>()
                .map(|it| (it.place, make(it.format)))
        };
        let (place, format) = match &*name {
            "csv" | "jsonl" => parse(Format::Text)?,
            "xlsx" => parse(Format::Workbook)?,
            "file" => keys
                .parse::<Options<Labels>>()
                .map(|it| (it.place, Format::Whole(it.format)))?,
            _ => bail!("`format` is csv, xlsx, jsonl or file"),
        };
        if let Format::Text(options) | Format::Workbook(options) = &format
            && let Some(id) = &options.table.id
        {
            ensure!(
                id.fields().any(|name| name != "row"),
                "--id would give each file the same ids; put {{file}} in it"
            );
        }
        ensure!(
            !place
                .patterns
                .iter()
                .any(|it| it.contains(std::path::is_separator)),
            "--match is for names; folders within are not read"
        );
        Ok(Self {
            selection: Selection::new(&place.patterns, matches!(format, Format::Text(_))),
            place,
            format,
            keys: digest,
        })
    }
}

impl Source for Watch {
    /// A bad line stays in its file, so nothing goes to quarantine.
    type Message = ();

    fn push(&self, (): &(), _: &mut Batch) -> Result<(), Refusal> {
        Err(Refusal::new(Code::InvalidFact, "it is another kind's"))
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        let mut watcher = Watcher {
            watch: self,
            link,
            ledger: Ledger::load(link).await?,
            waits: HashMap::new(),
        };
        loop {
            let (began, before) = (Instant::now(), self.folder_stamp().await);
            link.busy();
            let (selection, folder) = (self.selection.clone(), self.place.path.clone());
            let listed = blocking(move || {
                io::Result::Ok((
                    selection.list(&folder)?,
                    writers::is_shared_folder(&folder)?,
                ))
            });
            let (listing, is_shared) = listed
                .await
                .or_outage(format!("cannot read {}", self.place.path.display()))?;
            link.running();
            if link.is_check() {
                link.set_notice(&format!("{} files match", listing.len()));
            }
            let due = watcher.survey(&listing, is_shared).await;
            let cost = began.elapsed();
            // Once a rotation has overtaken the listing, newer files wait, so that rows stay in order.
            let mut rotating = HashSet::new();
            for (name, is_finished) in due {
                let base = self.selection.base(&name);
                if !rotating.contains(&base) && !watcher.visit(&name, is_finished, &listing).await?
                {
                    rotating.insert(base);
                }
            }
            watcher.ledger.save(link).await?;
            link.set_unread(&watcher.unread(&listing));
            drop(listing);
            let ended = Instant::now();
            sleep(POLL_INTERVAL.max(cost * BUSY_SHARE)).await;
            while watcher.waits.is_empty()
                && ended.elapsed() < cost * IDLE_SHARE
                && self.folder_stamp().await == before
            {
                sleep(POLL_INTERVAL).await;
            }
        }
    }
}

impl Watch {
    /// It changes when a file comes, goes or is renamed.
    async fn folder_stamp(&self) -> Option<SystemTime> {
        let folder = self.place.path.clone();
        blocking(move || folder.metadata().ok()?.modified().ok()).await
    }

    fn removes(&self) -> bool {
        self.place.delete || self.place.move_to.is_some()
    }

    /// Whether there is nothing more to do for a file as it is now.
    fn is_done(&self, entry: &Entry, stamp: Stamp) -> bool {
        (entry.stamp, entry.progress) == (stamp, Progress::Whole)
            && if entry.trouble().is_some() {
                entry.keys == self.keys
            } else {
                !self.removes()
            }
    }

    fn rest(&self, file: &Listed, is_shared: bool) -> Duration {
        self.place.settle.unwrap_or(match self.format {
            _ if !is_shared && writers::sees_processes_of(file.owner) => REST,
            Format::Text(_) => UNSEEN_REST,
            _ => UNSEEN_COPY_REST,
        })
    }
}

/// A file for which there is something to do.
struct Wait {
    stamp: Stamp,
    unchanged_since: Instant,
    /// When it may be read though it is unfinished.
    next_reading: Instant,
    /// Why it could not be opened or removed, and when.
    failure: Option<(String, Instant)>,
    held_since: Option<Instant>,
}

struct Watcher<'a> {
    watch: &'a Watch,
    link: &'a Link<'a>,
    ledger: Ledger,
    waits: HashMap<OsString, Wait>,
}

impl Watcher<'_> {
    /// The files to visit now, the oldest first, each with whether it is finished.
    async fn survey(&mut self, listing: &Listing, is_shared: bool) -> Vec<(OsString, bool)> {
        let (watch, now, mut old) = (self.watch, Instant::now(), std::mem::take(&mut self.waits));
        self.ledger.review(listing);
        for (name, &Listed { stamp, .. }) in listing {
            if !self
                .ledger
                .named(name)
                .is_some_and(|(_, entry)| watch.is_done(entry, stamp))
            {
                let mut wait = old.remove(name).unwrap_or(Wait {
                    stamp,
                    unchanged_since: now,
                    next_reading: now + GROWING_DELAY,
                    failure: None,
                    held_since: None,
                });
                if std::mem::replace(&mut wait.stamp, stamp) != stamp {
                    wait.unchanged_since = now;
                }
                self.waits.insert(name.clone(), wait);
            }
        }
        let has_rested = |name: &OsString, wait: &Wait| {
            let (rest, time) = (
                watch.rest(&listing[name], is_shared),
                wait.unchanged_since.elapsed(),
            );
            time >= rest || (time >= REST && listing[name].age() >= rest + SKEW_MAX)
        };
        let path = |name| watch.place.path.join(name);
        let rested = self
            .waits
            .iter()
            .filter(|(name, wait)| has_rested(name, wait));
        let rested: HashSet<_> = rested.map(|(name, _)| name).collect();
        let files: Vec<_> = rested
            .iter()
            .map(|&name| (path(name), listing[name].id))
            .collect();
        let written = match files.is_empty() {
            true => HashSet::new(),
            false => blocking(|| writers::being_written(files)).await,
        };
        let (mut possible, mut due_bases) = (Vec::new(), HashSet::new());
        for (name, wait) in &self.waits {
            let is_finished = rested.contains(name) && !written.contains(&path(name));
            let is_read = (self.ledger.named(name))
                .is_some_and(|(_, it)| it.stamp == wait.stamp && it.progress != Progress::Begun);
            let has_news =
                matches!(watch.format, Format::Text(_)) && !is_read && wait.stamp.size > 0;
            if (is_finished || has_news)
                && wait
                    .failure
                    .as_ref()
                    .is_none_or(|(_, at)| at.elapsed() >= RETRY_DELAY)
            {
                let base = watch.selection.base(name);
                due_bases.extend((is_finished || now >= wait.next_reading).then(|| base.clone()));
                possible.push((
                    wait.stamp.modified,
                    std::cmp::Reverse(name),
                    base,
                    is_finished,
                ));
            }
        }
        // A rotated file goes with its successor, so that their rows stay in order.
        let due = possible
            .into_iter()
            .filter(|(.., base, _)| due_bases.contains(base))
            .sorted();
        due.map(|(_, name, _, is_finished)| (name.0.clone(), is_finished))
            .collect()
    }

    /// Says whether the file was still the one in the listing.
    async fn visit(
        &mut self,
        name: &OsStr,
        is_finished: bool,
        listing: &Listing,
    ) -> Result<bool, Trouble> {
        let began = Instant::now();
        let outcome = match self.read(name, is_finished, listing).await? {
            Ok(Some((id, entry))) if self.watch.removes() && !self.link.is_check() => {
                self.remove(id, entry).await
            }
            outcome => outcome.map(drop),
        };
        let wait = self.waits.get_mut(name).expect("it was due");
        // A growing file is read from its start each time, so a long one is read less often.
        wait.next_reading = Instant::now() + began.elapsed() * BUSY_SHARE;
        let has_gone = matches!(&outcome, Err(error) if error.kind() == io::ErrorKind::NotFound);
        let is_held = outcome.as_ref().is_err_and(open::is_held);
        wait.held_since = is_held.then(|| wait.held_since.unwrap_or(began));
        let may_pass = wait
            .held_since
            .is_some_and(|since| since.elapsed() < HELD_TIME_MAX);
        let failure = outcome.err().filter(|_| !has_gone && !may_pass);
        wait.failure = failure.map(|error| (error.to_string(), Instant::now()));
        Ok(!has_gone)
    }

    /// Gives the file's entry if all of it is durable now.
    async fn read(
        &mut self,
        name: &OsStr,
        is_finished: bool,
        listing: &Listing,
    ) -> Result<io::Result<Option<(u64, Entry)>>, Trouble> {
        let (watch, listed) = (self.watch, listing[name].stamp);
        let (path, base) = (watch.place.path.join(name), watch.selection.base(name));
        let candidates = self.ledger.candidates((name, &base), listed, listing);
        let original = (listing.get(OsStr::new(&base)))
            .filter(|_| name != &*base && !self.ledger.has_read(listed))
            .map(|it| (watch.place.path.join(&base), it.stamp));
        let has_lines = matches!(watch.format, Format::Text(_));
        let identified = blocking(move || {
            let (file, stamp) = listing::open(&path, listed)?;
            // Until a log is truncated, its copy would look like another file with the same rows.
            if let Some((path, original)) = original
                && listing::is_start_of((&file, stamp.size), &path, original)?
            {
                return Ok(None);
            }
            let is_growing = has_lines && !(is_finished && stamp == listed);
            let found = identify((&file, stamp.size), is_growing, candidates)?;
            Ok(Some((found, file, stamp)))
        });
        let ((found, prefix), file, stamp) = match identified.await {
            Ok(Some(identified)) => identified,
            Ok(None) => return Ok(Ok(None)),
            Err(error) => return Ok(Err(error)),
        };
        let is_finished = is_finished && stamp == listed;
        if !is_finished && !has_lines {
            return Ok(Ok(None));
        }
        let is_new = found.is_none();
        let (id, mut entry) = found.unwrap_or_else(|| self.ledger.new_entry(base));
        let is_unchanged = (entry.prefix, entry.stamp.size, entry.progress)
            == (prefix, stamp.size, Progress::Whole);
        if entry.trouble().is_some() && entry.keys != watch.keys {
            (entry.line, entry.refused) = (0, None);
        }
        let is_read = is_unchanged && entry.trouble().is_none() && entry.line > 0;
        (entry.name, entry.stamp, entry.prefix, entry.keys) =
            (name.into(), stamp, prefix, watch.keys);
        if is_new {
            // Its name and generation go into ids, so they must outlast a crash.
            self.ledger.put(id, entry.clone());
            self.ledger.save(self.link).await?;
        }
        if !is_read && (stamp.size > 0 || matches!(watch.format, Format::Whole(_))) {
            let mut reading = Reading {
                link: self.link,
                to: &watch.place.to,
                entry: &mut entry,
            };
            reading.read(&watch.format, file, is_finished).await?;
        }
        entry.progress = if is_finished {
            Progress::Whole
        } else {
            Progress::Growing
        };
        self.ledger.put(id, entry.clone());
        Ok(Ok(
            (is_finished && entry.trouble().is_none()).then_some((id, entry))
        ))
    }

    async fn remove(&mut self, id: u64, mut entry: Entry) -> io::Result<()> {
        let (path, stamp) = (self.watch.place.path.join(&entry.name), entry.stamp);
        let destination = self.watch.place.move_to.clone();
        let removed = blocking(move || remove(&path, stamp, destination.as_deref())).await;
        if let Ok(true) = removed {
            (entry.name, entry.stamp) = Default::default();
            self.ledger.put(id, entry);
        }
        removed.map(drop).map_err(|error| {
            io::Error::other(format!("it is stored, but cannot be removed: {error}"))
        })
    }

    /// For the alert about the files that are in trouble now.
    fn unread(&self, listing: &Listing) -> String {
        let trouble = |name: &OsString| {
            let failure = self
                .waits
                .get(name)
                .and_then(|wait| Some(wait.failure.as_ref()?.0.clone()));
            failure.or_else(|| self.ledger.named(name)?.1.trouble())
        };
        let all: BTreeMap<_, _> = listing
            .keys()
            .filter_map(|name| Some((name, trouble(name)?)))
            .collect();
        let named = all
            .iter()
            .take(NAMED_MAX)
            .map(|(name, why)| format!("{name:?} ({why})"))
            .join(", ");
        match all.len() {
            0 => String::new(),
            1..=NAMED_MAX => format!("cannot read all of {named}"),
            count => format!("cannot read all of {count} files, such as {named}"),
        }
    }
}

/// Deletes or moves a file, and says whether it has: one that has changed is left.
fn remove(path: &Path, stamp: Stamp, destination: Option<&Path>) -> io::Result<bool> {
    if Stamp::from(open::details_at(path)?) != stamp {
        return Ok(false);
    }
    match destination {
        None => fs::remove_file(path)?,
        Some(folder) => {
            make_folder(folder)?;
            if folder.canonicalize()? == path.with_file_name("").canonicalize()? {
                return Err(io::Error::other("--move-to is the folder that is watched"));
            }
            let first = folder.join(path.file_name().unwrap_or_default());
            let numbered = (2..).map(|number: u64| first.with_added_extension(number.to_string()));
            let free = [first.clone()]
                .into_iter()
                .chain(numbered)
                .find(|it| it.symlink_metadata().is_err());
            let free = free.expect("there are enough numbers");
            fs::rename(path, &free)?;
            sync_name(&free)?;
        }
    }
    sync_name(path).map(|()| true)
}
