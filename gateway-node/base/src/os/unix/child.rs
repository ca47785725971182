//! Child processes that end when their parent does, even if it is killed.
//!
//! Only the child can ask the kernel for that, so it starts as this program, asks, and then becomes
//! the other.

use std::env;
use std::ffi::OsStr;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command};

use rustix::process::{
    Pid, Signal, kill_current_process_group, kill_process_group, set_parent_process_death_signal,
};

use crate::text::printable;

/// The first argument of such a child. The parent's id follows.
const TIED: &str = "--tied-to";
/// As a shell has it.
const CANNOT_RUN: i32 = 127;

/// This very program, even once an upgrade has replaced its file.
pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("bsfg");
    command
}

/// A program and its arguments. It is killed when the thread that spawns it ends.
pub fn tied(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = this_program();
    command.args([TIED, &process::id().to_string()]).args(words);
    command
}

/// It returns unless this process was started by [`tied`].
pub(super) fn become_tied_program() {
    let mut words = env::args_os().skip(1);
    if words.next().is_none_or(|word| word != TIED) {
        return;
    }
    let is_tied = set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
    let is_alive = words
        .next()
        .is_some_and(|id| id == *parent_id().to_string());
    if let Some(program) = words.next().filter(|_| is_tied && is_alive) {
        let error = Command::new(&program).args(words).exec();
        let why = format!("cannot run {}: {error}", program.display());
        eprintln!("{}", printable(&why));
    }
    process::exit(CANNOT_RUN);
}

/// Kills this process and the rest of its [`Group`].
pub fn kill_own_group() {
    _ = kill_current_process_group(Signal::KILL);
}

/// A child that leads a process group, and whatever it has started. They are killed when this is dropped.
pub struct Group(Option<Pid>);

impl Group {
    /// To be called on the leader's command.
    pub fn prepare(command: &mut tokio::process::Command) -> &mut tokio::process::Command {
        command.process_group(0)
    }

    pub fn of(leader: &tokio::process::Child) -> Self {
        Self(
            leader
                .id()
                .and_then(|id| Pid::from_raw(id.try_into().ok()?)),
        )
    }

    /// Lets them live on.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        _ = self
            .0
            .map(|leader| kill_process_group(leader, Signal::KILL));
    }
}
