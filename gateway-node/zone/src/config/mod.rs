//! `bsfg.toml`: what it may say, and reading it with each mistake reported by line.

mod check;
mod connector;
mod diff;
pub mod edit;
mod instrument;
mod rate;
mod schema;
mod streams;
pub mod template;
#[cfg(test)]
mod tests;
mod values;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use bsfg_base::names::{CONFIG_FILE, DATA_DIR};
use bsfg_base::tls::identity::CURRENT;
use bsfg_store::Location;
pub use connector::Connector;
pub use diff::Difference;
pub use instrument::Instrument;
pub use rate::Rate;
pub use schema::*;
pub use streams::{Retention, Stream, WhenFull};
pub use values::{check_address, proxy_address};

/// A configuration that cannot be used, and where the mistake is.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub reason: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl Config {
    /// Reads and checks the configuration of the zone in `dir`.
    pub fn load(dir: &Path) -> Result<Self, ConfigError> {
        Self::parse(dir, &read_text(dir)?)
    }

    /// Checks `text` as the configuration of the zone in `dir`. It opens no file.
    pub fn parse(dir: &Path, text: &str) -> Result<Self, ConfigError> {
        let mistake = |at: Option<usize>, reason: String| ConfigError {
            path: dir.join(CONFIG_FILE),
            line: at.map(|at| text.bytes().take(at).filter(|&b| b == b'\n').count() + 1),
            reason,
        };
        let mut config: Self = toml::from_str(text)
            .map_err(|e| mistake(e.span().map(|span| span.start), e.message().to_owned()))?;
        config.resolve(dir);
        check::check(&config).map_err(|fault| mistake(fault.locate(text), fault.reason))?;
        Ok(config)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(DATA_DIR)
    }

    /// Where the zone's logs and tables are.
    pub fn location(&self) -> Location {
        Location {
            dir: self.dir.clone(),
            zone: self.zone.clone(),
            postgres: self.postgres.clone(),
        }
    }

    pub fn stream(&self, name: &str) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.name == name)
    }

    pub fn peer(&self, name: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == name)
    }

    /// Finds a device by its short name or its zone's.
    pub fn device(&self, name: &str) -> Option<&Device> {
        let zone = self.device_zone(name);
        self.devices.iter().find(|device| device.name == zone)
    }

    pub fn client(&self, name: &str) -> Option<&Client> {
        self.clients.iter().find(|client| client.name == name)
    }

    /// The zone of the device called `name`: `filler-3` and `PlantA/filler-3` are the same device.
    pub fn device_zone(&self, name: &str) -> String {
        let prefix = format!("{}/", self.zone);
        format!("{prefix}{}", name.strip_prefix(&prefix).unwrap_or(name))
    }

    /// Makes paths and device names usable as they stand.
    fn resolve(&mut self, dir: &Path) {
        dir.clone_into(&mut self.dir);
        for index in 0..self.devices.len() {
            self.devices[index].name = self.device_zone(&self.devices[index].name);
        }
        let peers = self
            .peers
            .iter_mut()
            .flat_map(|peer| peer.certs.iter_mut().chain(&mut peer.proxy_password_file));
        let devices = self.devices.iter_mut().map(|device| &mut device.key_file);
        let clients = self.clients.iter_mut().map(|client| &mut client.cert);
        let pki = self.pki.iter_mut();
        let pki = pki.flat_map(|pki| [&mut pki.ca].into_iter().chain(&mut pki.crl));
        let postgres = self.postgres.iter_mut();
        let postgres = postgres.flat_map(|db| db.password_file.iter_mut().chain(&mut db.ca));
        let origins = self
            .evidence
            .trust
            .values_mut()
            .flat_map(|certs| &mut certs.0);
        for path in peers
            .chain(origins)
            .chain(devices)
            .chain(clients)
            .chain(pki)
            .chain(postgres)
        {
            *path = dir.join(&*path);
        }
    }
}

fn read_text(dir: &Path) -> Result<String, ConfigError> {
    let path = dir.join(CONFIG_FILE);
    let text =
        fs::File::open(&path).and_then(|file| io::read_to_string(bsfg_base::text::decoded(file)));
    text.map_err(|error| ConfigError {
        path,
        line: None,
        reason: match error.kind() {
            io::ErrorKind::NotFound if dir.join(CURRENT.certificate).exists() => {
                "not found, though the folder has a zone's key; copy it from a backup".into()
            }
            io::ErrorKind::NotFound => {
                "not found; name the zone's folder with --dir, or make one with `bsfg init`".into()
            }
            io::ErrorKind::InvalidData => "not UTF-8 text; save it as UTF-8".into(),
            _ => error.to_string(),
        },
    })
}
