//! The Python package, built as a wheel and installed outside the checkout.

use std::process::Command;

use tempfile::TempDir;

use super::{repository, run};

pub struct Python(TempDir);

/// A program of the environment that `tests/run` makes, which has `flit_core` and `grpcio`.
fn tool(name: &str) -> Command {
    let path = repository().join("target/tools/python/bin").join(name);
    assert!(
        path.exists(),
        "run `tests/run` once: {} is missing",
        path.display()
    );
    Command::new(path)
}

impl Python {
    pub fn install() -> Self {
        let site = tempfile::tempdir().unwrap();
        let mut pip = tool("pip");
        pip.args([
            "install",
            "-q",
            "--no-index",
            "--no-build-isolation",
            "--no-cache-dir",
            "--target",
        ]);
        run(pip.arg(site.path()).arg(repository().join("python")), "").success();
        assert!(site.path().join("bsfg/py.typed").exists());
        Self(site)
    }

    /// The interpreter, which can import `bsfg` only from there.
    pub fn command(&self) -> Command {
        let mut python = tool("python");
        python
            .arg("-u")
            .env("PYTHONPATH", self.0.path())
            .current_dir(self.0.path());
        python.env_remove("BSFG_REMOTE");
        python
    }

    pub fn script(&self, source: &str) -> Command {
        let mut python = self.command();
        python.args(["-c", source]);
        python
    }
}
