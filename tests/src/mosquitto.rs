//! A Mosquitto broker on loopback, and its command-line clients.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Process, free_address, run, wait_until};

const OPENSSL_FILE: &str = "openssl.cnf";

pub struct Broker {
    pub address: SocketAddr,
    pub process: Process,
    pub folder: TempDir,
}

impl Broker {
    pub fn start(settings: &str) -> Self {
        let (address, folder) = (free_address(), tempfile::tempdir().unwrap());
        // Run as root, it would otherwise become a user who cannot read the test's files.
        let common = "user root\nmax_queued_messages 0\nmax_inflight_messages 200\nset_tcp_nodelay true\n\
            log_type error\nlog_type subscribe\nlog_dest stderr";
        let config = format!(
            "{common}\nlistener {} {}\n{settings}\n",
            address.port(),
            address.ip()
        );
        fs::write(folder.path().join("mosquitto.conf"), config).unwrap();
        Self {
            address,
            process: Self::launch(&folder, address),
            folder,
        }
    }

    pub fn open() -> Self {
        Self::start("allow_anonymous true")
    }

    pub fn launch(folder: &TempDir, address: SocketAddr) -> Process {
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut mosquitto = Command::new("mosquitto");
        let openssl = folder.path().join(OPENSSL_FILE);
        mosquitto.envs(openssl.exists().then_some(("OPENSSL_CONF", openssl)));
        let process = Process::spawn(
            mosquitto
                .env("PATH", path)
                .arg("-c")
                .arg(folder.path().join("mosquitto.conf")),
        );
        wait_until("the broker", || TcpStream::connect(address).is_ok());
        process
    }

    pub fn restart(self) -> Self {
        self.process.kill();
        Self {
            process: Self::launch(&self.folder, self.address),
            ..self
        }
    }

    /// Restarts it. Mosquitto's own `tls_version` sets only the oldest version.
    pub fn with_only_tls_1_2(self) -> Self {
        let config = "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n[c]\nMaxProtocol = TLSv1.2\n";
        fs::write(self.folder.path().join(OPENSSL_FILE), config).unwrap();
        self.restart()
    }

    pub fn url(&self) -> String {
        format!("mqtt://{}", self.address)
    }

    pub fn tool(&self, name: &str, topic: &str) -> Command {
        let mut command = Command::new(name);
        command.args([
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ]);
        command.args(["-q", "1", "-t", topic]);
        command
    }

    pub fn publish(&self, topic: &str, payload: impl AsRef<[u8]>) {
        run(self.tool("mosquitto_pub", topic).arg("-s"), payload).success();
    }

    pub fn subscribe(&self, filter: &str, flags: &[&str]) -> Process {
        let subscriber = Process::spawn(self.tool("mosquitto_sub", filter).args(flags));
        self.process.wait_for_stderr(filter);
        subscriber
    }
}
