//! Certificates and logins, and the guide's way from a PLC's address to a table.

use std::path::Path;
use std::process::Command;

use super::*;
use crate::manual::blocks;

const GUIDE: &str = "docs/guides/equipment.md";

/// A server's certificate and a client's, as an administrator would make them.
pub struct Trust(tempfile::TempDir);

impl Trust {
    pub fn new() -> Self {
        let trust = Self(tempfile::tempdir().unwrap());
        let script = "set -e; for name in server client; do
            uri=urn:plant:$name; [ $name = client ] || uri=urn:open62541.server.application
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=$name -keyout $name.key -out $name.pem \
                -addext subjectAltName=URI:$uri -addext basicConstraints=CA:FALSE \
                -addext keyUsage=digitalSignature,nonRepudiation,keyEncipherment,dataEncipherment,keyCertSign
            openssl x509 -in $name.pem -outform der -out $name.der
            done; openssl rsa -in server.key -outform der -out server.key.der; echo secret >password";
        run(
            Command::new("sh")
                .args(["-c", script])
                .current_dir(&trust.0),
            "",
        )
        .success();
        trust
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// The settings of an open62541 that trusts one client.
    fn settings(&self, client: &Path) -> [(&str, String); 3] {
        [
            ("CERT", self.file("server.der")),
            ("KEY", self.file("server.key.der")),
            ("TRUST", client.display().to_string()),
        ]
    }

    pub fn server(&self, more: &[(&str, &str)]) -> Wired {
        let own = self.settings(self.file("client.der").as_ref());
        let settings = own.iter().map(|(name, value)| (*name, value.as_str()));
        Wired::start(
            Program::Open62541,
            &Vec::from_iter(settings.chain(more.iter().copied())),
        )
    }

    pub fn keys(&self, plc: &Wired, nodes: &str) -> String {
        let [server, cert, key, password] =
            ["server.pem", "client.pem", "client.key", "password"].map(|name| self.file(name));
        format!(
            "kind = 'opcua'\nendpoint = 'opc.tcp://{}'\nserver_cert = '{server}'\ncert_file = '{cert}'\n\
            key_file = '{key}'\nusername = 'bsfg'\npassword_file = '{password}'\n{nodes}",
            plc.cable.address()
        )
    }
}

fn check(keys: &str) -> Outcome {
    let zone = Zone::new("PlantA");
    zone.configure(&input(keys));
    zone.run(&["connector", "check", NAME])
}

#[test]
fn a_wrong_certificate_or_login_is_refused_with_what_to_do() {
    let (trust, other) = (Trust::new(), Trust::new());
    let plc = trust.server(&[]);
    let keys = trust.keys(&plc, "under = 'Line 1'");
    assert_eq!(check(&keys).success().json_lines().len(), 3);
    assert_eq!(
        check(&format!("{keys}\nsecurity = 'sign'"))
            .success()
            .json_lines()
            .len(),
        3
    );

    let swapped = |name| keys.replace(&trust.file(name), &other.file(name));
    let refusal = check(&swapped("server.pem")).refused("not the one in server_cert");
    assert!(
        refusal
            .stderr
            .contains(&format!("rename {}.offered to", other.file("server.pem")))
    );
    check(&swapped("client.")).refused(&format!("make it trust {}", other.file("client.pem")));
    check(&swapped("client.key")).refused("is not the key of");
    fs::write(other.file("password"), "hunter2").unwrap();
    let refusal = check(&swapped("password")).refused("check username and the password");
    assert!(!refusal.stderr.contains("hunter2"));
    check(&keys.replace("password_file", "#")).refused("needs its password");
    let nameless = keys.replace("username", "#").replace("password_file", "#");
    check(&nameless).refused("username and password_file");

    let bare = Wired::start(Program::Open62541, &[]);
    check(&trust.keys(&bare, "under = '/'")).refused("offers only \"none\"; set security");
}

#[test]
fn a_password_goes_in_plain_text_only_where_that_is_asked_for() {
    let server = Equipment::start(Program::Asyncua, &[]);
    let trust = Trust::new();
    let keys = format!(
        "kind = 'opcua'\nendpoint = '{}'\nsecurity = 'none'\nunder = 'Filler'\n\
        username = 'bsfg'\npassword_file = '{}'",
        server.address,
        trust.file("password")
    );
    check(&keys).refused("set expose_password = true");
    check(&format!("{keys}\nexpose_password = true")).success();
}

#[test]
fn a_channels_keys_are_renewed_with_no_new_connection() {
    let trust = Trust::new();
    let mut plc = trust.server(&[]);
    let zone = zone_reading(&trust.keys(&plc, "under = 'Line 1'"));
    let connections = plc.cable.connections();
    // The server's keys last for 300 of these.
    plc.server.tell("run 50");
    assert!(counted_to(&zone, 400).starts_with(&Vec::from_iter(1..=400)));
    assert_eq!(plc.cable.connections(), connections);
}

#[test]
fn a_subscription_is_transferred_when_its_session_cannot_be_taken_up() {
    let (trust, mut plc) = (Trust::new(), Wired::start(Program::NodeOpcua, &[]));
    let mut zone = zone_reading(&format!(
        "kind = 'opcua'\nendpoint = '{}'\nserver_cert = {:?}\nuser_cert_file = '{}'\nuser_key_file = '{}'\nunder = 'Filler/Counter'",
        plc.server.address,
        plc.server.file("pki/own/certs/certificate.pem"),
        trust.file("client.der"),
        trust.file("client.key"),
    ));
    zone.stop();
    plc.server.tell("count 50");
    // A session belongs to the certificate that made it.
    fs::remove_file(zone.dir.join("opcua-far.der")).unwrap();
    zone.start();
    assert!(counted_to(&zone, 50).into_iter().eq(1..=50));
    assert_eq!(losses(&zone), [""; 0]);
}

#[test]
fn the_guide_leads_from_a_plcs_address_to_rows_in_a_table() {
    let (trust, database, mut zones) = (Trust::new(), Server::start(), three_zones());
    let (mut plc, toml) = (trust.server(&[]), blocks(GUIDE, "toml"));
    let (plant, address) = (&zones[0], plc.server.address);
    plant.configure(&toml[0].replace("plc-3:4840", &address.to_string()));
    fs::write(plant.dir.join("filler.password"), "secret\n").unwrap();
    let browse = || plant.run(&["connector", "browse", "filler"]);

    browse().refused("is not trusted yet");
    let pin = plant.dir.join("opcua-filler.server.crt");
    fs::rename(pin.with_added_extension("offered"), pin).unwrap();
    browse().refused("opcua-filler.der");
    drop(plc.server);
    let settings = trust.settings(&plant.dir.join("opcua-filler.der"));
    let settings = settings
        .each_ref()
        .map(|(name, value)| (*name, value.as_str()));
    plc.server = Equipment::at(address, Program::Open62541, &settings);
    let lines = browse().success().stdout;
    assert_eq!(lines.replace("  # under = \"Many\"\n", ""), toml[1]);
    plant.configure(&lines);
    plant.ok(&["connector", "check", "filler"]);

    let output = toml[2].lines().filter(|it| !it.contains("_file"));
    let output = output.map(|it| {
        if it.starts_with("url") {
            database.url_key()
        } else {
            it.into()
        }
    });
    zones[2].configure(&Vec::from_iter(output).join("\n"));
    zones.iter_mut().for_each(Zone::start);
    wait_for_state(&zones[0], "filler", "running");
    wait_for_state(&zones[2], "warehouse", "running");
    plc.server.tell("count 3");
    wait_until("the row", || {
        let rows = database.0.sql(&blocks(GUIDE, "sql")[0]);
        rows.contains("|point:filler/Counter|3|Good")
    });
}
