//! What Linux says about this machine and its processes.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// `USER_HZ`, the unit of the times in /proc.
const TICKS_PER_SECOND: f64 = 100.0;

/// Runs a command that must succeed, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

pub fn describe(disk: &Path) -> Result<String> {
    Ok(format!(
        "{} cores of {}, {:.0} GiB, Linux {}, {}, load average {} at the start",
        std::thread::available_parallelism()?,
        field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into()),
        number("/proc/meminfo", "MemTotal")? / (1 << 20) as f64,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        file_system(disk)?,
        fs::read_to_string("/proc/loadavg")?
            .split(' ')
            .next()
            .unwrap_or_default(),
    ))
}

pub fn file_system(path: &Path) -> Result<String> {
    let listing = output(Command::new("df").arg("--output=fstype").arg(path))?;
    Ok(listing.lines().last().unwrap_or_default().trim().into())
}

/// The space that a folder's files take on disk.
pub fn disk_bytes(path: &Path) -> Result<f64> {
    let listing = output(Command::new("du").arg("-sB1").arg(path))?;
    Ok(listing.split('\t').next().unwrap_or_default().parse()?)
}

/// Resident memory, in MiB.
#[derive(Clone, Copy)]
pub struct Memory {
    pub anonymous: f64,
    /// With the pages of mapped files, the program's own included.
    pub total: f64,
}

pub fn memory(pid: u32) -> Result<Memory> {
    let status = format!("/proc/{pid}/status");
    Ok(Memory {
        anonymous: number(&status, "RssAnon")? / 1024.0,
        total: number(&status, "VmRSS")? / 1024.0,
    })
}

/// The most resident memory that a running process has had, in MiB.
pub fn peak_memory(pid: u32) -> Result<f64> {
    Ok(number(&format!("/proc/{pid}/status"), "VmHWM")? / 1024.0)
}

/// Runs a program to its end, and gives its peak resident memory in MiB too.
///
/// GNU time starts it, since Linux would count this process's memory in the peak of a direct child.
pub fn run_with_peak(command: &Command) -> Result<(Output, f64)> {
    let report = tempfile::NamedTempFile::new()?;
    let variables = command.get_envs();
    let output = Command::new("/usr/bin/time")
        .env_clear()
        .envs(variables.filter_map(|(name, value)| Some((name, value?))))
        .args(["--quiet", "--format=%M", "--output"])
        .arg(report.path())
        .arg(command.get_program())
        .args(command.get_args())
        .output()
        .context("cannot run /usr/bin/time; install the package `time`")?;
    let kib: f64 = fs::read_to_string(report.path())?.trim().parse()?;
    Ok((output, kib / 1024.0))
}

pub fn threads(pid: u32) -> Result<f64> {
    number(&format!("/proc/{pid}/status"), "Threads")
}

pub fn bytes_written(pid: u32) -> Result<f64> {
    number(&format!("/proc/{pid}/io"), "write_bytes")
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let found = fields.find(|(key, _)| key.trim() == name);
    let (_, value) = found.with_context(|| format!("no {name} in {path}"))?;
    Ok(value.trim().into())
}

fn number(path: &str, name: &str) -> Result<f64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse()?)
}

/// User and system seconds of a process, then those of the children that it has waited for.
pub fn cpu_seconds(pid: u32) -> Result<[f64; 4]> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("unreadable process times")?;
    let mut seconds = [0.0; 4];
    for (seconds, ticks) in seconds.iter_mut().zip(after_name.split(' ').skip(11)) {
        *seconds = ticks.parse::<f64>()? / TICKS_PER_SECOND;
    }
    Ok(seconds)
}

/// Elapsed time, and where the CPU went meanwhile.
pub struct Stopwatch {
    what: String,
    verbose: bool,
    before: Vec<(&'static str, u32, [f64; 4])>,
    start: Instant,
}

impl Stopwatch {
    pub fn start(what: &str, processes: &[(&'static str, u32)], verbose: bool) -> Result<Self> {
        let mut before = Vec::new();
        for &(name, pid) in processes.iter().chain(&[("client", std::process::id())]) {
            before.push((name, pid, cpu_seconds(pid)?));
        }
        Ok(Self {
            what: what.into(),
            verbose,
            before,
            start: Instant::now(),
        })
    }

    /// Adds a process that was started after the clock.
    pub fn include(&mut self, (name, pid): (&'static str, u32)) {
        self.before.insert(0, (name, pid, [0.0; 4]));
    }

    /// The seconds since the start.
    pub fn stop(self) -> Result<f64> {
        let seconds = self.start.elapsed().as_secs_f64();
        if self.verbose {
            let mut line = format!("  {}: {seconds:.3} s", self.what);
            for (name, pid, before) in self.before {
                let now = cpu_seconds(pid)?;
                let [user, system, child_user, child_system] =
                    std::array::from_fn(|at| now[at] - before[at]);
                line += &format!("; {name} {user:.2} user {system:.2} sys");
                if child_user + child_system > 0.0 {
                    line += &format!("; its children {child_user:.2} user {child_system:.2} sys");
                }
            }
            eprintln!("{line}");
        }
        Ok(seconds)
    }
}
