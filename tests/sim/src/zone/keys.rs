//! A simulated zone's keys. Its signatures are only checksums, which no simulated liar computes.

use std::hash::{DefaultHasher, Hash as _, Hasher};

use bsfg_core::{
    evidence::{Hash, Keys, SIGNATURE_BYTES_MAX, Seed, Statement},
    route::lies_in,
};

use super::Zone;

fn fingerprint(zone: &str, key: u8) -> Hash {
    let mut fingerprint = [key; 32];
    fingerprint[..zone.len()].copy_from_slice(zone.as_bytes());
    fingerprint
}

fn signature(statement: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    statement.hash(&mut hasher);
    hasher.finish().to_le_bytes()
}

impl Keys for Zone {
    fn signs_for(&self, to_zone: &str) -> bool {
        (self.plan.signs_for.iter()).any(|zone| lies_in(to_zone, zone))
    }

    fn fingerprint(&self) -> Hash {
        fingerprint(self.plan.name, self.plan.key)
    }

    fn sign(&self, statement: &[u8], out: &mut [u8; SIGNATURE_BYTES_MAX]) -> Option<usize> {
        out[..8].copy_from_slice(&signature(statement));
        Some(8)
    }

    fn random(&self) -> Seed {
        let mut random = Seed::default();
        self.machine.rng().fill(&mut random);
        random
    }

    fn trusts_any(&self) -> bool {
        !self.plan.trusts.is_empty()
    }

    fn origin_of(&self, from_zone: &str) -> Option<&str> {
        let origins = self.plan.trusts.iter().map(|&(origin, _)| origin);
        origins.into_iter().find(|zone| lies_in(from_zone, zone))
    }

    fn verify(&self, origin: &str, statement: &Statement<'_>, given: &[u8]) -> bool {
        let mut keys = self.plan.trusts.iter().filter(|(zone, _)| *zone == origin);
        keys.any(|&(zone, key)| fingerprint(zone, key) == statement.header.key)
            && given == signature(statement.bytes)
    }

    fn facts_max(&self) -> usize {
        (self.plan.limits.quarantine_facts_max / 2).min(8)
    }
}
