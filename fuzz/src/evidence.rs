//! An evidence file is proven only with the facts that were signed, and a manifest that parses
//! can be looked into.

use std::sync::LazyLock;

use bsfg_base::tls::signature::PublicKey;
use bsfg_core::evidence::{Ledger, Manifest};
use bsfg_core::fact::Fact;
use bsfg_gateway::evidence::check::check;

use crate::file_of;

/// The corpus was signed with its key.
const CERTIFICATE: &[u8] = include_bytes!("../evidence.crt");
const SIGNED: &[u8] = include_bytes!("../corpus/evidence/good-batch");

static KEYS: LazyLock<[(String, PublicKey); 1]> = LazyLock::new(|| {
    let key = PublicKey::read(file_of(CERTIFICATE).path()).expect("a certificate");
    [("evidence.crt".into(), key)]
});

fn proven_facts(bytes: &[u8]) -> Option<Vec<String>> {
    let facts = check(bytes, &*KEYS).ok()?.facts.into_iter();
    Some(
        facts
            .filter(|it| it.proven)
            .map(|it| it.fact.get().into())
            .collect(),
    )
}

pub fn run(bytes: &[u8]) -> bool {
    static TRUE_FACTS: LazyLock<Vec<String>> =
        LazyLock::new(|| proven_facts(SIGNED).expect("a true file"));
    if let Some(manifest) = Fact::decode(bytes).ok().as_ref().and_then(Manifest::of) {
        let mut ledger = Ledger::default();
        ledger.expect(&manifest);
        assert!(ledger.missing() <= ledger.owed());
        assert!(manifest.entries().count() <= manifest.proof.statement.leaves.len());
        return true;
    }
    let proven = proven_facts(bytes).unwrap_or_default();
    assert!(proven.iter().all(|fact| TRUE_FACTS.contains(fact)));
    !proven.is_empty()
}
