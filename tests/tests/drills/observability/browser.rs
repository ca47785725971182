//! Headless Chromium, driven through ChromeDriver.

use std::process::Command;

use bsfg_tests::harness::{Process, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http;

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let driver = Process::spawn(
            Command::new("chromedriver")
                .arg("--port=0")
                .env("TMPDIR", profile.path()),
        );
        let port = wait_for("ChromeDriver's port", || {
            Some(
                driver
                    .stdout()
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        });
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--window-size=1400,1200",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's sandbox refuses to run as root.
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let session = post(&sessions, json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("{sessions}/{}", session["sessionId"].as_str().unwrap());
        let browser = Self {
            session,
            _driver: driver,
            _profile: profile,
        };
        browser.command("url", json!({"url": url}));
        browser
    }

    /// The text of each element that `selector` matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)";
        serde_json::from_value(self.command(
            "execute/sync",
            json!({"script": script, "args": [selector]}),
        ))
        .unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, words: &str) {
        wait_for(&format!("{words:?} in {selector}"), || {
            self.texts(selector)
                .into_iter()
                .find(|text| text.contains(words))
        });
    }

    /// The page is live, and may replace an element between our finding and our clicking it.
    pub fn click(&self, selector: &str) {
        wait_until(&format!("a click on {selector}"), || {
            let url = format!("{}/{}/click", self.session, self.element(selector));
            http(&url, &["--json", "{}"]).0 == 200
        });
    }

    pub fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector);
        self.command(&format!("{element}/clear"), json!({}));
        self.command(&format!("{element}/value"), json!({"text": text}));
    }

    /// Exceptions, failed requests and breaches of the content policy, since the last call.
    pub fn errors(&self) -> Value {
        self.command("se/log", json!({"type": "browser"}))
    }

    fn element(&self, selector: &str) -> String {
        let found = self.command(
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        format!(
            "element/{}",
            found
                .as_object()
                .unwrap()
                .values()
                .next()
                .unwrap()
                .as_str()
                .unwrap()
        )
    }

    fn command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }
}

fn post(url: &str, body: Value) -> Value {
    let (code, reply) = http(url, &["--json", &body.to_string()]);
    assert_eq!(code, 200, "{reply}");
    serde_json::from_str::<Value>(&reply).unwrap()["value"].take()
}

impl Drop for Browser {
    fn drop(&mut self) {
        http(&self.session, &["-X", "DELETE"]);
    }
}
