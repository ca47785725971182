//! The flags, and what all rows of a run share.

use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::machine::{self, Stopwatch, output};
use crate::modes::Modes;
use crate::rows::Group;
use crate::table::grouped;

const NATS_VERSION_MIN: [u32; 2] = [2, 15];

/// Compares BSFG with NATS JetStream. Exits 1 if a row cannot be measured or a fact goes missing.
#[derive(clap::Parser)]
pub struct Options {
    /// The groups of rows to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub rows: Vec<Group>,
    /// How often each side is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Multiplies every amount of work; the targets are meant for 1
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// The bsfg binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    bsfg: Option<PathBuf>,
    /// The nats-server binary
    #[arg(long, value_name = "FILE", default_value = "nats-server")]
    pub nats: PathBuf,
    /// A folder on the disk to measure
    #[arg(long, default_value = "/var/tmp")]
    dir: PathBuf,
    /// Print every measurement, with each process's CPU seconds, to standard error
    #[arg(short, long)]
    pub verbose: bool,
}

pub struct Bench {
    pub options: Options,
    pub bsfg: PathBuf,
    pub modes: Modes,
    work: TempDir,
}

impl Bench {
    pub fn new(options: Options) -> Result<Self> {
        ensure!(
            options.scale > 0.0 && options.scale <= 10.0,
            "--scale must be above 0 and at most 10"
        );
        let bsfg = match &options.bsfg {
            Some(path) => path.clone(),
            None => std::env::current_exe()?.with_file_name("bsfg"),
        };
        let dir = std::path::absolute(&options.dir)?;
        // PostgreSQL's user has to pass through.
        let work = tempfile::Builder::new()
            .prefix("bsfg-bench-")
            .permissions(Permissions::from_mode(0o711))
            .tempdir_in(&dir)?;
        ensure!(
            machine::file_system(work.path())? != "tmpfs",
            "{} is in memory, where a sync costs nothing; choose another --dir",
            dir.display()
        );
        // So that the harness, too, keeps its database and its logs on the disk being measured.
        tempfile::env::override_temp_dir(work.path()).expect("set only here");
        Ok(Self {
            options,
            bsfg,
            modes: Modes::default(),
            work,
        })
    }

    /// The line above the table: versions, hardware and settings.
    pub fn describe(&self) -> Result<String> {
        let bsfg = output(Command::new(&self.bsfg).arg("--version"))?;
        let nats = output(Command::new(&self.options.nats).arg("--version"))?;
        let (_, nats) = nats.trim().split_once(": v").context("not a nats-server")?;
        let version = nats.split('.').map_while(|part| part.parse::<u32>().ok());
        ensure!(version.ge(NATS_VERSION_MIN), "NATS {nats} is too old");
        Ok(format!(
            "{} and NATS {nats} on {}. Rounds: {}. Scale: {}.{}",
            bsfg.trim(),
            machine::describe(self.work.path())?,
            self.options.rounds,
            self.options.scale,
            if cfg!(debug_assertions) {
                " A debug build: these figures mean nothing."
            } else {
                ""
            }
        ))
    }

    pub fn rounds(&self) -> Range<u32> {
        0..self.options.rounds
    }

    pub fn scaled(&self, amount: u64) -> u64 {
        ((amount as f64 * self.options.scale).round() as u64).max(2)
    }

    /// An empty folder, which is removed when dropped.
    pub fn folder(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(self.work.path())?)
    }

    /// Starts timing `what`, which `processes` (by name and id) take part in.
    pub fn time(&self, what: &str, processes: &[(&'static str, u32)]) -> Result<Stopwatch> {
        // Otherwise this measurement pays for what the one before it left unwritten.
        rustix::fs::syncfs(std::fs::File::open(self.work.path())?)?;
        Stopwatch::start(what, processes, self.options.verbose)
    }

    pub fn note_rate(&self, what: &str, rate: f64) {
        if self.options.verbose {
            eprintln!("  {what}: {}/s", grouped(rate));
        }
    }
}
