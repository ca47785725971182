//! Whom a gateway trusts, how that changes while it runs, and what a trusted peer still cannot do.

use std::fs;

use bsfg_tests::harness::{Signal, Zone, facts, ids, link, numbered};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};

use crate::network::{TRANSPORTS, each, flows, wait_for_error};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Gives `zone` a new key, certified for `name` until the start of `year`.
    fn certify(&self, zone: &Zone, name: &str, serial: u64, year: i32) {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        (params.serial_number, params.not_after) = (Some(serial.into()), date_time_ymd(year, 1, 1));
        let key = KeyPair::generate().unwrap();
        fs::write(
            zone.dir.join("zone.next.crt"),
            params.signed_by(&key, &self.0).unwrap().pem(),
        )
        .unwrap();
        fs::write(zone.dir.join("zone.next.key"), key.serialize_pem()).unwrap();
        zone.ok(&["key", "switch"]);
    }

    fn publish_revocations(&self, zone: &Zone, serials: &[u64]) {
        let revoked = |serial: &u64| RevokedCertParams {
            serial_number: (*serial).into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2020, 1, 1),
            next_update: date_time_ymd(2021, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        fs::write(
            zone.dir.join("ca.crl"),
            list.signed_by(&self.0).unwrap().pem().unwrap(),
        )
        .unwrap();
    }
}

const PLANT_SERIAL: u64 = 1;
const DMZ_SERIAL: u64 = 2;

/// A running plant and DMZ that know each other only by name, and have exchanged a fact.
fn certified(transport: &str) -> (Zone, Zone, Authority) {
    let (mut plant, mut dmz, ca) = (
        Zone::new("PlantA"),
        Zone::listening("IDMZ"),
        Authority::new("Site CA"),
    );
    for (zone, name, serial) in [
        (&plant, "plant.example", PLANT_SERIAL),
        (&dmz, "dmz.example", DMZ_SERIAL),
    ] {
        ca.certify(zone, name, serial, 4000);
        fs::write(zone.dir.join("ca.crt"), ca.0.pem()).unwrap();
        ca.publish_revocations(zone, &[]);
        zone.configure("[pki]\nca = 'ca.crt'\ncrl = 'ca.crl'");
    }
    let address = dmz.address().to_string();
    plant.ok(&[
        "peer",
        "add",
        "IDMZ",
        "--expected-name",
        "dmz.example",
        "--dial",
        &address,
        "--transport",
        transport,
    ]);
    dmz.ok(&["peer", "add", "PlantA", "--expected-name", "plant.example"]);
    dmz.start();
    plant.start();
    flows(&plant, &dmz, 1);
    (plant, dmz, ca)
}

/// A running plant and DMZ that pin each other's keys, and have exchanged a fact.
pub fn pinned(transport: &str) -> (Zone, Zone) {
    let (mut plant, mut dmz) = (Zone::new("PlantA"), Zone::listening("IDMZ"));
    link(&plant, &dmz);
    plant.ok(&["peer", "set", "IDMZ", "--transport", transport]);
    dmz.start();
    plant.start();
    flows(&plant, &dmz, 1);
    (plant, dmz)
}

fn restart(zone: &mut Zone) {
    zone.stop();
    zone.start();
}

#[test]
fn revoking_a_certificate_cuts_its_holder_off_until_it_has_another() {
    each(TRANSPORTS, |transport| {
        let (plant, mut dmz, ca) = certified(transport);
        ca.publish_revocations(&dmz, &[PLANT_SERIAL]);
        dmz.gateway().signal(Signal::HUP);
        wait_for_error(&dmz, "PlantA", "is revoked");
        wait_for_error(&plant, "IDMZ", "finds this certificate revoked");
        plant.append(facts("PlantA", 2..=2, "IDMZ"));
        assert_eq!(dmz.tail(&[]).len(), 1);
        ca.certify(&plant, "plant.example", 3, 4000);
        flows(&plant, &dmz, 3);
    });
}

#[test]
fn dialler_too_honours_the_revocation_list() {
    each(TRANSPORTS, |transport| {
        let (mut plant, dmz, ca) = certified(transport);
        ca.publish_revocations(&plant, &[DMZ_SERIAL]);
        plant.gateway().signal(Signal::HUP);
        wait_for_error(&plant, "IDMZ", "the certificate for dmz.example is revoked");
        wait_for_error(&dmz, "PlantA", "is revoked");
    });
}

#[test]
fn expired_misnamed_and_foreign_certificates_are_refused_with_the_reason() {
    each(TRANSPORTS, |transport| {
        let (mut plant, dmz, ca) = certified(transport);
        let other = Authority::new("Other CA");
        let cases = [
            (&ca, "plant.example", 2001, "has expired", "expired"),
            (
                &ca,
                "other.example",
                4000,
                "is not trusted here",
                "does not know this certificate",
            ),
            (
                &other,
                "plant.example",
                4000,
                "does not vouch",
                "does not vouch",
            ),
        ];
        for (serial, (issuer, name, year, logged, told)) in (10..).zip(cases) {
            issuer.certify(&plant, name, serial, year);
            restart(&mut plant);
            plant.append(facts("PlantA", 2..=2, "IDMZ"));
            dmz.wait_for_log(logged);
            wait_for_error(&plant, "IDMZ", told);
        }
        assert_eq!(dmz.tail(&[]).len(), 1);
    });
}

#[test]
fn revocation_list_of_another_ca_does_not_switch_revocation_off() {
    let (_plant, mut dmz, _) = certified("quic");
    Authority::new("Other CA").publish_revocations(&dmz, &[]);
    dmz.gateway().signal(Signal::HUP);
    wait_for_error(&dmz, "PlantA", "the revocation list is not from the CA");
}

#[test]
fn bad_file_keeps_the_old_configuration_and_says_why() {
    let (plant, mut dmz, _) = certified("quic");
    fs::write(dmz.dir.join("ca.crl"), "<html>404</html>").unwrap();
    dmz.gateway().signal(Signal::HUP);
    dmz.wait_for_log("ca.crl has no");
    dmz.edit_config(|text| format!("lisen = 1\n{text}"));
    dmz.gateway().signal(Signal::HUP);
    dmz.wait_for_log("line 1");
    flows(&plant, &dmz, 2);
    assert_eq!(dmz.log().matches("link up").count(), 1);
}

#[test]
fn key_is_rotated_with_an_overlap_and_the_old_one_then_gets_nothing() {
    each(TRANSPORTS, |transport| {
        let (plant, dmz) = pinned(transport);
        let mut thief = Zone::new("PlantA");
        for file in ["zone.key", "zone.crt"] {
            fs::copy(plant.dir.join(file), thief.dir.join(file)).unwrap();
        }
        plant.run(&["key", "switch"]).refused("no next key");
        plant.ok(&["key", "next"]);
        plant.run(&["key", "next"]).refused("already");
        let next = plant.dir.join("zone.next.crt").display().to_string();
        dmz.ok(&[
            "peer",
            "set",
            "PlantA",
            "--cert",
            &plant.cert(),
            "--cert",
            &next,
        ]);
        flows(&plant, &dmz, 2);
        plant.ok(&["key", "switch"]);
        flows(&plant, &dmz, 3);
        dmz.ok(&["peer", "set", "PlantA", "--cert", &plant.cert()]);
        flows(&plant, &dmz, 4);
        flows(&dmz, &plant, 1);

        thief.add_peer(&dmz, &["--dial", &dmz.address().to_string()]);
        thief.start();
        wait_for_error(&thief, "IDMZ", "does not know this certificate");
        let shown = thief.ok(&["key", "show"]).stdout;
        dmz.wait_for_log(&format!(
            "{} is not trusted",
            shown.split_whitespace().last().unwrap()
        ));
        assert!(thief.tail(&[]).is_empty());
    });
}

#[test]
fn removed_peer_is_cut_off_and_goes_on_appending() {
    each(TRANSPORTS, |transport| {
        let (plant, dmz) = pinned(transport);
        dmz.ok(&["peer", "remove", "PlantA"]);
        plant.wait_for_log("is not a peer of");
        plant.append(facts("PlantA", 2..=2, "IDMZ"));
        wait_for_error(&plant, "IDMZ", "does not know this certificate");
        assert_eq!(dmz.tail(&[]).len(), 1);
        dmz.add_peer(&plant, &[]);
        flows(&plant, &dmz, 3);
    });
}

#[test]
fn stream_that_is_not_allowed_carries_nothing_until_it_is() {
    let (plant, dmz) = pinned("quic");
    let documents = ["--stream", "documents"];
    dmz.ok(&["peer", "set", "PlantA", "--stream", "operational"]);
    plant
        .try_append(facts("document", 1..=1, "IDMZ"), &documents)
        .success();
    dmz.try_append(facts("secret", 1..=1, "PlantA"), &documents)
        .refused("");
    flows(&plant, &dmz, 2);
    assert!(dmz.tail(&documents).is_empty());
    dmz.ok(&["peer", "set", "PlantA", "--unset", "stream"]);
    assert_eq!(
        ids(&dmz.wait_for_facts_in(&documents, 1)),
        numbered("document", 1..=1)
    );
}

#[test]
fn peer_cannot_deliver_facts_from_a_zone_that_is_not_on_its_side() {
    let (plant, dmz) = pinned("quic");
    // A compromised plant can make up any origin. Here it has a zone of that name relay through it.
    let mut pretender = Zone::listening("Enterprise");
    dmz.add_peer(&Zone::new("Enterprise"), &[]);
    pretender.add_peer(&plant, &["--behind", "IDMZ"]);
    pretender.start();
    plant.add_peer(&pretender, &["--dial", &pretender.address().to_string()]);
    pretender.append(facts("forged", 1..=1, "IDMZ"));
    dmz.wait_for_alert("flow_held");
    assert!(!ids(&dmz.tail(&[])).contains(&"forged-1".into()));
    flows(&plant, &dmz, 2);
}
