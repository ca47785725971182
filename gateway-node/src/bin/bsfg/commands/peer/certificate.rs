//! The certificates that are given for a peer: reading them, questioning them, and keeping a copy.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::os::files::{make_folder, write_durably};
use bsfg_base::tls::identity::{self, CURRENT, Fingerprint};
use bsfg_zone::config::{Config, Peer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};

pub struct Certificate {
    der: CertificateDer<'static>,
    pub key: Fingerprint,
}

impl Certificate {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let der = CertificateDer::from_pem_reader(bsfg_base::text::decoded(file)).ok();
        let certificate = der.and_then(|der| {
            let key = Fingerprint::of(&der).ok()?;
            Some(Self { der, key })
        });
        certificate
            .with_context(|| format!("{name} is not a PEM certificate; give the peer's zone.crt"))
    }

    /// Reads a certificate that is to stand for `peer`. One that is pinned for it already is not questioned.
    pub fn accept(path: &Path, config: &Config, peer: &str, force: bool) -> Result<Self> {
        let (certificate, name) = (Self::read(path)?, path.display());
        let own = CertificateDer::from_pem_file(config.dir.join(CURRENT.certificate));
        ensure!(
            own.ok().as_ref() != Some(&certificate.der),
            "{name} is this zone's own certificate; give the peer's zone.crt"
        );
        let is_known = (config.peer(peer)).is_some_and(|peer| certificate.is_pinned_for(peer));
        if !force
            && !is_known
            && let Some(doubt) = certificate.doubt(config, peer)
        {
            bail!("{name} {doubt}; give the zone.crt of {peer:?}, or use --force");
        }
        Ok(certificate)
    }

    /// Why it is probably not the certificate of `peer`.
    pub fn doubt(&self, config: &Config, peer: &str) -> Option<String> {
        let mut others = config.peers.iter().filter(|other| other.name != peer);
        if let Some(other) = others.find(|other| self.is_pinned_for(other)) {
            return Some(format!(
                "has the key of the peer {:?}, which could then pass for {peer:?}",
                other.name
            ));
        }
        let named = identity::made_for(&self.der).filter(|named| named != peer)?;
        Some(format!("was made for {named:?}, not for {peer:?}"))
    }

    fn is_pinned_for(&self, peer: &Peer) -> bool {
        (peer.certs.iter()).any(|path| Fingerprint::read(path).is_ok_and(|key| key == self.key))
    }

    /// Copies it into the zone's folder, under a name made from its content, and gives that name.
    pub fn keep(&self, dir: &Path) -> Result<String> {
        // Written anew, so that a private key in the same file is left behind.
        let pem = identity::to_pem(&self.der);
        let name = format!("peers/{}.crt", hex::encode(&Sha256::digest(&self.der)[..8]));
        make_folder(&dir.join("peers"))
            .and_then(|()| write_durably(&dir.join(&name), pem.as_bytes(), 0o644))
            .with_context(|| format!("cannot write {name}"))?;
        Ok(name)
    }
}
