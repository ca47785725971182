//! Real gateways on loopback, each in a temporary folder, driven as a user drives them.
//!
//! Everything here panics on failure, and a failing test shows the logs of what it started.

mod facts;
mod process;
mod python;
mod readings;
mod zone;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use facts::{fact, facts, ids, lines, list, numbered, text};
pub use process::{Outcome, Process, Signal, run};
pub use python::Python;
pub use readings::readings_file;
pub use zone::{Zone, link, link_via, three_zones};

/// How long anything may take before a test gives up. Only a hang should reach it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The checkout's root.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A file of the outside data. Tests that need it are `#[ignore]`d, and `tests/run` includes them if it is there.
pub fn outside_data(name: &str) -> PathBuf {
    let path = repository().join("../shared/data").join(name);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// One of the workspace's binaries, built with the same profile as the running program.
pub fn binary(name: &str) -> PathBuf {
    if let Some(path) = env::var_os("BSFG_BINARY").filter(|_| name == "bsfg") {
        return path.into();
    }
    let me = env::current_exe().unwrap();
    let folder = me.parent().unwrap();
    let folder = if folder.ends_with("deps") {
        folder.parent().unwrap()
    } else {
        folder
    };
    let path = folder.join(name);
    assert!(
        path.exists(),
        "run `cargo build --workspace` first: {} is missing",
        path.display()
    );
    path
}

/// The `bsfg` command, untouched by the settings of whoever runs the tests.
pub fn bsfg() -> Command {
    let mut command = Command::new(binary("bsfg"));
    for variable in ["BSFG_DIR", "BSFG_REMOTE", "BSFG_CREDENTIALS"] {
        command.env_remove(variable);
    }
    command
}

/// A loopback address that nothing else is given, over TCP or UDP, even while its server is down.
///
/// Each test process has an IP address of its own, and the ports lie below the ephemeral range.
pub fn free_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let ip = Ipv4Addr::new(127, 64 + high, middle, low);
    (ip, NEXT_PORT.fetch_add(1, Ordering::Relaxed)).into()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "gave up waiting for {what}");
        thread::sleep((waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
