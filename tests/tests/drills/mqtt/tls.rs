//! TLS with the certificates that plants have, and passwords.

use std::net::{Ipv6Addr, TcpListener};

use rcgen::KeyPair;

use super::*;

#[test]
fn tls_and_passwords_are_checked() {
    let zone = running();
    let certificate = |name: &str| {
        let made = rcgen::generate_simple_self_signed([free_address().ip().to_string()]).unwrap();
        let [cert, key] = ["crt", "key"].map(|kind| zone.scratch(&format!("{name}.{kind}")));
        fs::write(&cert, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (cert, key)
    };
    let ((cert, key), (other_cert, _)) = (certificate("broker"), certificate("other"));
    let (passwords, password) = (zone.scratch("passwords"), zone.scratch("password"));
    run(
        Command::new("mosquitto_passwd").args(["-b", "-c", &passwords, "ann", "secret"]),
        "",
    )
    .success();
    fs::write(&password, "\u{feff}secret\r\n").unwrap();
    let broker = Broker::start(&format!(
        "certfile {cert}\nkeyfile {key}\npassword_file {passwords}"
    ));
    let url = format!("mqtts://{}", broker.address);
    let login = |ca: &str| {
        inbound(
            &zone,
            &url,
            &[
                "--to",
                "PlantA",
                "--fresh-id",
                "--username",
                "ann",
                "--ca-file",
                ca,
            ],
        )
    };

    run(login(&other_cert).args(["--password-file", &password]), "").refused("--ca-file");
    run(login(&cert).env("BSFG_MQTT_PASSWORD", "wrong"), "").refused("refused the login");
    subscribed(login(&cert).env("BSFG_MQTT_PASSWORD", "secret"));
    let mut adapter = subscribed(login(&cert).args(["--password-file", &password]));
    adapter.signal(Signal::TERM);
    adapter.finish().success();
}

/// A certificate and its key, as paths.
struct Identity {
    cert: String,
    key: String,
}

impl Identity {
    fn at(zone: &Zone, file: &str) -> Self {
        let [cert, key] = ["crt", "key"].map(|kind| zone.scratch(&format!("{file}.{kind}")));
        Self { cert, key }
    }

    fn request(&self, name: &str) -> Command {
        let mut openssl = Command::new("openssl");
        openssl.args(["req", "-newkey", "rsa:2048", "-nodes", "-keyout", &self.key]);
        openssl.args(["-subj", &format!("/CN={name}")]);
        openssl
    }

    /// With CA:TRUE, and no name but the common one.
    fn self_signed(zone: &Zone, file: &str, name: &str) -> Self {
        let made = Self::at(zone, file);
        run(made.request(name).args(["-x509", "-out", &made.cert]), "").success();
        made
    }

    /// Without `extensions`, OpenSSL before 3.2 makes it of version 1.
    fn issue(&self, zone: &Zone, file: &str, name: &str, extensions: &str) -> Self {
        let (made, path) = (Self::at(zone, file), zone.scratch("extensions"));
        let request = run(&mut made.request(name), "").success().stdout;
        let mut openssl = Command::new("openssl");
        openssl.args([
            "x509", "-req", "-CA", &self.cert, "-CAkey", &self.key, "-out", &made.cert,
        ]);
        if !extensions.is_empty() {
            fs::write(&path, extensions).unwrap();
            openssl.args(["-extfile", &path]);
        }
        run(&mut openssl, request).success();
        made
    }

    /// Self-signed, and valid from the start of `year`. All have one key, so a renewal changes one file.
    fn valid_from(zone: &Zone, file: &str, year: i32) -> Self {
        let made = Self {
            key: zone.scratch("shared.key"),
            ..Self::at(zone, file)
        };
        let key = fs::read_to_string(&made.key)
            .map_or_else(|_| KeyPair::generate(), |pem| KeyPair::from_pem(&pem))
            .unwrap();
        let mut fields = rcgen::CertificateParams::new([host()]).unwrap();
        fields
            .distinguished_name
            .push(rcgen::DnType::CommonName, file);
        fields.not_before = rcgen::date_time_ymd(year, 1, 1);
        fs::write(&made.cert, fields.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(&made.key, key.serialize_pem()).unwrap();
        made
    }

    fn settings(&self) -> String {
        format!(
            "allow_anonymous true\ncertfile {}\nkeyfile {}",
            self.cert, self.key
        )
    }
}

fn host() -> String {
    free_address().ip().to_string()
}

fn trusting(zone: &Zone, broker: &Broker, ca: &Identity) -> Command {
    let mut command = inbound(zone, &format!("mqtts://{}", broker.address), FRESH_IDS);
    command.args(["--ca-file", &ca.cert]);
    command
}

/// `make` gives the certificate of a broker with the given name, and the one to trust for it.
fn is_checked(make: impl Fn(&Zone, &str, &str) -> [Identity; 2]) {
    let zone = running();
    let refused = |mut command: Command, words: &str| {
        let said = run(&mut command, "").refused(words).stderr;
        assert!(
            !said.contains("Other(") && !said.contains("Unknown") && !said.contains("NotValid"),
            "{said}"
        );
    };
    let [own, ca] = make(&zone, "right", &host());
    let broker = Broker::start(&own.settings());
    stop(subscribed(&mut trusting(&zone, &broker, &ca)));
    // It has the same name, and only its key differs.
    let [_, other_ca] = make(&zone, "other", &host());
    refused(trusting(&zone, &broker, &other_ca), "is not signed by");

    let broker = broker.with_only_tls_1_2();
    let mut probe = Command::new("openssl");
    probe.args([
        "s_client",
        "-tls1_3",
        "-connect",
        &broker.address.to_string(),
    ]);
    run(&mut probe, "").refused("protocol version");
    stop(subscribed(&mut trusting(&zone, &broker, &ca)));

    let [misnamed, ca] = make(&zone, "misnamed", "elsewhere.example");
    refused(
        trusting(&zone, &Broker::start(&misnamed.settings()), &ca),
        "is for another name",
    );
}

fn issued(zone: &Zone, file: &str, name: &str, extensions: &str) -> [Identity; 2] {
    let ca = Identity::self_signed(zone, &format!("{file}-ca"), "Plant CA");
    [ca.issue(zone, file, name, extensions), ca]
}

#[test]
fn a_certificate_of_version_1_is_taken_only_with_the_right_name_and_ca() {
    is_checked(|zone, file, name| issued(zone, file, name, ""));
}

#[test]
fn a_certificate_with_only_a_common_name_is_taken_only_with_the_right_name_and_ca() {
    is_checked(|zone, file, name| issued(zone, file, name, "basicConstraints=CA:FALSE"));
}

#[test]
fn a_self_signed_certificate_is_taken_only_if_it_is_trusted_and_has_the_right_name() {
    is_checked(|zone, file, name| {
        [
            Identity::self_signed(zone, file, name),
            Identity::at(zone, file),
        ]
    });
}

#[test]
fn a_broker_is_reached_at_an_ipv6_address() {
    let Ok(address) = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).and_then(|it| it.local_addr())
    else {
        return eprintln!("skipped: this machine has no IPv6 loopback");
    };
    let zone = running();
    let [own, ca] = issued(&zone, "broker", "broker", "subjectAltName=IP:::1");
    let broker = Broker::start(&format!(
        "listener {} ::1\n{}",
        address.port(),
        own.settings()
    ));
    let mut command = inbound(&zone, &format!("mqtts://{address}"), FRESH_IDS);
    let _adapter = subscribed(command.args(["--ca-file", &ca.cert]));
    broker.publish("plant/filler", "7");
    zone.wait_for_facts(1);
}

#[test]
fn a_client_certificate_that_is_not_yet_valid_is_tried_until_it_is_renewed() {
    let zone = running();
    let [own, login, renewed] = [("broker", 2020), ("early", 2999), ("renewed", 2020)]
        .map(|(file, year)| Identity::valid_from(&zone, file, year));
    let clients = zone.scratch("clients.crt");
    fs::write(
        &clients,
        [&login, &renewed]
            .map(|it| fs::read(&it.cert).unwrap())
            .concat(),
    )
    .unwrap();
    let broker = Broker::start(&format!(
        "{}\nrequire_certificate true\ncafile {clients}",
        own.settings()
    ));
    let flags = ["--cert-file", &login.cert, "--key-file", &login.key];
    let adapter = Process::spawn(trusting(&zone, &broker, &own).args(flags));
    adapter.wait_for_stderr("check its dates");

    fs::rename(&renewed.cert, &login.cert).unwrap();
    adapter.wait_for_stderr("subscribed to");
}

#[test]
fn a_broker_certificate_that_is_not_yet_valid_does_not_end_the_adapter() {
    let zone = running();
    let [own, renewed] = [("early", 2999), ("renewed", 2020)]
        .map(|(file, year)| Identity::valid_from(&zone, file, year));
    let both = Identity::at(&zone, "both");
    fs::write(
        &both.cert,
        [&own, &renewed]
            .map(|it| fs::read(&it.cert).unwrap())
            .concat(),
    )
    .unwrap();
    let broker = Broker::start(&own.settings());
    let adapter = Process::spawn(&mut trusting(&zone, &broker, &both));
    adapter.wait_for_stderr("not valid yet");

    fs::rename(&renewed.cert, &own.cert).unwrap();
    let _broker = broker.restart();
    adapter.wait_for_stderr("subscribed to");
}
