//! The servers and edge nodes of `tests/equipment`, whose README says how they are driven.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Process, free_address, repository, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Open62541,
    NodeOpcua,
    Asyncua,
    Pymodbus,
    Pysparkplug,
    SparkplugClient,
}

/// Something that `tests/equipment/install` has put in place.
pub fn tool(name: &str) -> PathBuf {
    let path = repository().join("target/tools/equipment").join(name);
    let shown = path.display();
    assert!(
        path.exists(),
        "run `tests/equipment/install` first: {shown} is missing"
    );
    path
}

/// A script of `tests/equipment`, under its interpreter.
pub fn script(name: &str) -> Command {
    let mut command = match name.ends_with(".py") {
        true => Command::new(tool("python/bin/python")),
        false => Command::new("node"),
    };
    command.env("NODE_PATH", tool("npm/node_modules"));
    command.arg(repository().join("tests/equipment").join(name));
    command
}

pub struct Equipment {
    pub address: SocketAddr,
    pub process: Process,
    folder: TempDir,
    commands: usize,
}

impl Equipment {
    pub fn start(program: Program, settings: &[(&str, &str)]) -> Self {
        Self::at(free_address(), program, settings)
    }

    /// A server listens at `address`, and an edge node has its broker there.
    pub fn at(address: SocketAddr, program: Program, settings: &[(&str, &str)]) -> Self {
        assert!(address.ip().is_loopback());
        let mut command = match program {
            Program::Open62541 => Command::new(tool("open62541-server")),
            Program::NodeOpcua => script("opcua_node.cjs"),
            Program::Asyncua => script("opcua_asyncua.py"),
            Program::Pymodbus => script("modbus_device.py"),
            Program::Pysparkplug => script("sparkplug_node.py"),
            Program::SparkplugClient => script("sparkplug_node.cjs"),
        };
        let folder = tempfile::tempdir().unwrap();
        command.args([address.ip().to_string(), address.port().to_string()]);
        // node-opcua keeps files of its own in the home folder.
        command
            .current_dir(&folder)
            .env("XDG_CONFIG_HOME", folder.path());
        let mut equipment = Self {
            address,
            process: Process::spawn(command.envs(settings.iter().copied())),
            folder,
            commands: 0,
        };
        equipment.wait();
        equipment
    }

    /// A file that it has made.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns once it has carried out the command.
    #[track_caller]
    pub fn tell(&mut self, command: &str) {
        writeln!(self.process.stdin(), "{command}").unwrap();
        self.commands += 1;
        self.wait();
    }

    #[track_caller]
    fn wait(&mut self) {
        wait_until("the equipment's `ok`", || {
            assert!(self.process.is_running(), "{}", self.process.stderr());
            self.process
                .stdout()
                .lines()
                .filter(|it| *it == "ok")
                .count()
                > self.commands
        });
    }

    /// Each value that its counter has had, with when, in milliseconds since 1970.
    pub fn journal(&self) -> BTreeMap<u64, u64> {
        let text = self.process.stdout();
        let lines = text
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
        lines
            .filter_map(|(value, time)| value.parse().ok().zip(time.parse().ok()))
            .collect()
    }

    /// The rest of each line that it has printed with this start.
    pub fn said(&self, start: &str) -> Vec<String> {
        let text = self.process.stdout();
        (text
            .lines()
            .filter_map(|line| Some(line.strip_prefix(start)?.into())))
        .collect()
    }
}
