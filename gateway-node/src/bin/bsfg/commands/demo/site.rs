//! The demo's zones: processes of this same binary, set up and asked with its own commands.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bsfg_client::connect_local;
use bsfg_proto::StatusRequest;
use bsfg_proto::status::Status;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::cable::Cable;
use super::device::Device;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Site {
    pub plant: Zone,
    pub dmz: Zone,
    pub enterprise: Zone,
    pub device: Device,
    /// Between the plant and the DMZ.
    pub cable: Cable,
    processes: Vec<Child>,
}

impl Site {
    pub async fn start(folder: &Path) -> Result<Self> {
        let [plant, dmz, enterprise] = ["PlantA", "IDMZ", "Enterprise"].map(|name| Zone {
            name,
            dir: folder.join(name),
        });
        let address = free_address()?;
        let cable = Cable::to(address).await?;
        dmz.init(&["--listen", &address.to_string()]).await?;
        for (end, other_end, dial) in [
            (&plant, &enterprise, cable.address),
            (&enterprise, &plant, address),
        ] {
            end.init(&[]).await?;
            let route = [
                "--dial",
                &dial.to_string(),
                "--behind",
                other_end.name,
                "--transport",
                "quic",
            ];
            end.add_peer(&dmz, &route).await?;
            dmz.add_peer(end, &[]).await?;
        }
        let device = Device::start(&plant, &enterprise).await?;
        let processes = vec![
            dmz.start().await?,
            plant.start().await?,
            enterprise.start().await?,
        ];
        Ok(Self {
            plant,
            dmz,
            enterprise,
            device,
            cable,
            processes,
        })
    }

    /// Starts the plant's console, and gives its address.
    pub async fn open_console(&mut self) -> Result<String> {
        let mut console = self
            .plant
            .command(&["console"])?
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut address = String::new();
        BufReader::new(console.stdout.as_mut().expect("piped"))
            .read_line(&mut address)
            .await?;
        ensure!(address.contains("http://"), "`bsfg console` did not start");
        self.processes.push(console);
        Ok(address.trim().to_owned())
    }

    pub async fn stop(self) {
        for mut process in self.processes {
            let _ = process.kill().await;
        }
    }
}

fn free_address() -> Result<SocketAddr> {
    let free_for_both = |_| {
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
        UdpSocket::bind(tcp.local_addr().ok()?)
            .ok()?
            .local_addr()
            .ok()
    };
    (0..100)
        .find_map(free_for_both)
        .context("no port is free on loopback")
}

pub struct Zone {
    pub name: &'static str,
    pub dir: PathBuf,
}

impl Zone {
    fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--dir")
            .arg(&self.dir)
            .args(args)
            .env_remove("BSFG_REMOTE")
            .kill_on_drop(true);
        Ok(command)
    }

    /// Runs a command that must succeed, and gives what it printed.
    pub async fn run(&self, args: &[&str], input: &str) -> Result<String> {
        let mut child = self
            .command(args)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child
            .stdin
            .take()
            .expect("piped")
            .write_all(input.as_bytes())
            .await?;
        let output = child.wait_with_output().await?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`bsfg {}` failed in {}: {said}",
            args.join(" "),
            self.name
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// As [`Self::run`], for a command that reads or prints JSON lines.
    pub async fn json(&self, args: &[&str], input: &[Value]) -> Result<Vec<Value>> {
        let input: String = input.iter().map(|line| format!("{line}\n")).collect();
        let output = self.run(args, &input).await?;
        Ok(output
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?)
    }

    pub async fn status(&self) -> Result<Status> {
        let reply = connect_local(&self.dir)
            .await?
            .operator()
            .status(StatusRequest::default())
            .await?;
        Ok(serde_json::from_str(reply.view().status_json)?)
    }

    /// How many operational facts `peer` has committed, and how many still wait for it.
    pub async fn sent_to(&self, peer: &Zone) -> Result<(u64, u64)> {
        let status = self.status().await?;
        let outbox = status
            .logs
            .iter()
            .find(|log| log.outbox.as_deref() == Some(peer.name));
        let peer = outbox
            .and_then(|outbox| outbox.consumers.first())
            .context("no outbox")?;
        Ok((peer.cursor, peer.unconfirmed))
    }

    /// The inbox, once it holds at least `count` facts.
    pub async fn inbox(&self, count: usize) -> Result<Vec<Value>> {
        let probe = async || {
            Ok(Some(self.json(&["tail"], &[]).await?).filter(|facts| facts.len() >= count))
        };
        wait_for(&format!("{count} facts in {}", self.name), probe).await
    }

    async fn init(&self, flags: &[&str]) -> Result<String> {
        self.run(
            &[
                &["init", &self.dir.to_string_lossy(), "--zone", self.name],
                flags,
            ]
            .concat(),
            "",
        )
        .await
    }

    async fn add_peer(&self, peer: &Zone, flags: &[&str]) -> Result<String> {
        let cert = peer.dir.join("zone.crt");
        self.run(
            &[
                &["peer", "add", peer.name, "--cert", &cert.to_string_lossy()],
                flags,
            ]
            .concat(),
            "",
        )
        .await
    }

    async fn start(&self) -> Result<Child> {
        let log = self.dir.join("gateway.log");
        let mut gateway = self
            .command(&["run"])?
            .stdin(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()?;
        let probe = async || {
            ensure!(
                gateway.try_wait()?.is_none(),
                "{}",
                std::fs::read_to_string(&log)?
            );
            Ok(self.status().await.ok())
        };
        wait_for(&format!("{}'s gateway", self.name), probe).await?;
        Ok(gateway)
    }
}

pub async fn wait_for<T>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
