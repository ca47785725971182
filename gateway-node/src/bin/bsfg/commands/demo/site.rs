//! The demo's site: three zones, a device, and a cable to cut.

use super::zone::Zone;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::cable::Cable;
use super::device::Device;

pub struct Site {
    pub plant: Zone,
    pub dmz: Zone,
    pub enterprise: Zone,
    pub device: Device,
    /// Between the plant and the DMZ.
    pub cable: Cable,
    dmz_address: SocketAddr,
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
            dmz_address: address,
            processes,
        })
    }

    /// Makes and starts a further zone, which reaches the enterprise through the DMZ.
    pub async fn join_dmz(&mut self, zone: &Zone) -> Result<()> {
        zone.init(&[]).await?;
        let route = [
            "--dial",
            &self.dmz_address.to_string(),
            "--behind",
            self.enterprise.name,
        ];
        zone.add_peer(&self.dmz, &route).await?;
        self.dmz.add_peer(zone, &[]).await?;
        self.processes.push(zone.start().await?);
        Ok(())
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
