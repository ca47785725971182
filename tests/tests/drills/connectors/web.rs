//! The `http` output, and a server of the tests' own.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;

pub struct Web {
    address: SocketAddr,
    is_secure: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// It hangs up on every request.
    pub is_down: bool,
    pub is_frozen: bool,
    /// Status lines and headers to answer with, before it goes back to taking facts.
    answers: VecDeque<&'static str>,
    requests: Vec<Request>,
}

struct Request {
    at: Instant,
    headers: HashMap<String, String>,
    body: Value,
    is_taken: bool,
}

impl Web {
    pub fn start() -> Self {
        Self::with(None)
    }

    fn with(tls: Option<Arc<ServerConfig>>) -> Self {
        let (address, state) = (free_address(), Arc::<Mutex<State>>::default());
        let (listener, shared, is_secure) = (
            TcpListener::bind(address).unwrap(),
            state.clone(),
            tls.is_some(),
        );
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (state, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(
                        StreamOwned::new(ServerConnection::new(tls).unwrap(), stream),
                        &state,
                    ),
                    None => serve(stream, &state),
                });
            }
        });
        Self {
            address,
            is_secure,
            state,
        }
    }

    pub fn url(&self) -> String {
        format!(
            "http{}://{}/facts",
            if self.is_secure { "s" } else { "" },
            self.address
        )
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn taken(&self) -> Vec<Value> {
        let state = self.state();
        let bodies = state
            .requests
            .iter()
            .filter(|it| it.is_taken)
            .map(|it| &it.body);
        bodies
            .flat_map(|body| body.as_array().cloned().unwrap_or(vec![body.clone()]))
            .collect()
    }

    fn output(&self, keys: &str) -> String {
        format!(
            "[[outputs]]\nname = 'web'\nkind = 'http'\nurl = '{}'\n{keys}\n",
            self.url()
        )
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head: Vec<_> = (&mut stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty())
            .collect();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> = headers
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let Some(length) = headers.get("content-length") else {
            return Ok(());
        };
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body)?;
        wait_until("a thaw", || !state.lock().unwrap().is_frozen);
        let state = &mut *state.lock().unwrap();
        if state.is_down {
            return Ok(());
        }
        let usual = if String::from_utf8_lossy(&body).contains("poison") {
            "422 No"
        } else {
            "200 OK"
        };
        let answer = state.answers.pop_front().unwrap_or(usual);
        let is_known = |it: &Request| {
            it.is_taken && it.headers["idempotency-key"] == headers["idempotency-key"]
        };
        state.requests.push(Request {
            at: Instant::now(),
            is_taken: answer == "200 OK" && !state.requests.iter().any(is_known),
            body: serde_json::from_slice(&body).unwrap(),
            headers,
        });
        let reply = format!("HTTP/1.1 {answer}\r\ncontent-length: 10\r\n\r\nbad second");
        stream.get_mut().write_all(reply.as_bytes())?;
    }
}

#[test]
fn a_post_has_tls_a_token_that_can_change_and_a_key_that_does_not() {
    let mut zone = Zone::new("PlantA");
    let made = rcgen::generate_simple_self_signed([free_address().ip().to_string()]).unwrap();
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    let tls = ServerConfig::builder_with_provider(bsfg_base::tls::PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
    let web = Web::with(Some(Arc::new(tls.unwrap())));
    fs::write(zone.dir.join("ca.pem"), made.cert.pem()).unwrap();
    fs::write(zone.dir.join("token"), "\u{feff}first\r\n").unwrap();
    zone.configure(&web.output("ca_file = 'ca.pem'\ntoken_file = 'token'"));
    web.state().answers.extend([
        "429 Slow\r\nretry-after: 2",
        "307 Moved\r\nlocation: /elsewhere",
    ]);
    zone.start();
    let mut odd = fact("a\r\nX-Evil: 1", "PlantA");
    zone.append(lines([odd.clone()]));
    zone.wait_for_log("redirects are not followed");
    wait_until("the fact", || web.taken().len() == 1);
    {
        let requests = &web.state().requests;
        assert_eq!(requests.len(), 3);
        assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
        assert_eq!(requests[2].body["message_id"], odd["message_id"]);
        assert_eq!(requests[2].headers["authorization"], "Bearer first");
        assert_eq!(requests[2].headers, requests[0].headers);
    }

    fs::write(zone.dir.join("token"), "second").unwrap();
    web.state().answers.extend(["401 No", "401 No"]);
    odd["message_id"] = "b".into();
    zone.append(lines([odd]));
    wait_until("the next fact", || web.taken().len() == 2);
    assert_eq!(
        web.state().requests[5].headers["authorization"],
        "Bearer second"
    );
    let error = connector(&zone, "web")["last_error"].to_string();
    assert!(
        error.contains("401") && !error.contains("second"),
        "{error}"
    );
    assert_eq!(quarantine(&zone), []);
}

#[test]
fn a_server_that_refuses_everything_stops_the_output_and_what_was_set_aside_can_be_retried() {
    let web = Web::start();
    web.state().answers.extend(["400 No"; 1000]);
    let zone = zone_with(&web.output("refusals_max = 3"));
    zone.append(facts("m", 1..=8, "PlantA"));
    assert!(alert(&zone, "connector_stopped").contains("one fact after another"));
    let kept = quarantine(&zone);
    assert_eq!(kept.len(), 3);
    assert_eq!(
        zone.ok(&["quarantine", "show", &kept[0].0]).json()["message_id"],
        "m-1"
    );

    web.state().answers.clear();
    wait_until("the rest", || web.taken().len() == 5);
    zone.ok(&["quarantine", "drop", &kept[1].0, "--force"]);
    zone.ok(&["quarantine", "retry", "--all"]);
    assert_eq!(ids(&web.taken()[5..]), ["m-1", "m-3"]);
    assert_eq!(web.taken()[5], zone.tail(&[])[0]);
    assert_eq!(quarantine(&zone), []);
}
