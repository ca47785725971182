//! Headless Chromium, driven through ChromeDriver.

use std::process::Command;

use bsfg_tests::harness::{Process, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http;

/// A laptop's window and a phone's, as width and height.
pub const WINDOWS: [(u32, u32); 2] = [(1280, 720), (390, 664)];
pub const ENTER: char = '\u{e007}';
pub const TAB: char = '\u{e004}';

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
        browser.resize(WINDOWS[0]);
        browser.command("url", json!({"url": url}));
        browser
    }

    pub fn resize(&self, (width, height): (u32, u32)) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params});
        self.command("goog/cdp/execute", command);
    }

    pub fn back(&self) {
        self.command("back", json!({}));
    }

    /// Runs a function's body in the page, with `selector` as a variable.
    pub fn script(&self, selector: &str, body: &str) -> Value {
        let script = format!("const [selector] = arguments; {body}");
        self.command(
            "execute/sync",
            json!({"script": script, "args": [selector]}),
        )
    }

    /// The text of each element that `selector` matches, and that is neither hidden nor folded away.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        self.texts_where(selector, "node.checkVisibility()")
    }

    /// The same for those that lie wholly in the window, as it is scrolled.
    pub fn texts_in_view(&self, selector: &str) -> Vec<String> {
        let test = "node.checkVisibility() && box.top >= 0 && box.left >= 0 \
            && box.bottom <= innerHeight + 1 && box.right <= innerWidth";
        self.texts_where(selector, test)
    }

    fn texts_where(&self, selector: &str, test: &str) -> Vec<String> {
        let body = format!(
            "return [...document.querySelectorAll(selector)]
                .filter((node) => {{ const box = node.getBoundingClientRect(); return {test}; }})
                .map((node) => node.textContent)"
        );
        serde_json::from_value(self.script(selector, &body)).unwrap()
    }

    /// Gives the whole text of the element that has the words.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, words: &str) -> String {
        wait_for(&format!("{words:?} in {selector}"), || {
            let mut texts = self.texts(selector).into_iter();
            texts.find(|text| text.contains(words))
        })
    }

    #[track_caller]
    pub fn wait_for_texts(&self, selector: &str, texts: &[impl AsRef<str>]) {
        let texts: Vec<_> = texts.iter().map(AsRef::as_ref).collect();
        wait_until(&format!("{texts:?} as {selector}"), || {
            self.texts(selector) == texts
        });
    }

    #[track_caller]
    pub fn wait_in_view(&self, selector: &str, words: &str) {
        wait_until(&format!("{words:?} in view in {selector}"), || {
            (self.texts_in_view(selector).iter()).any(|text| text.contains(words))
        });
    }

    /// Requires that no text is tiny, clipped or beyond the window's side.
    #[track_caller]
    pub fn assert_legible(&self) {
        let body = "return [...document.querySelectorAll(selector)].filter((node) => {
            const [style, box] = [getComputedStyle(node), node.getBoundingClientRect()];
            const isClipped = style.overflowX !== 'visible' && node.scrollWidth > node.clientWidth;
            const isTiny = parseFloat(style.fontSize) < 12 || node instanceof SVGElement;
            return node.checkVisibility() && node.textContent && (isClipped || isTiny || box.right > innerWidth);
        }).map((node) => node.outerHTML.slice(0, 200))";
        assert_eq!(self.script("body :not(select, option)", body), json!([]));
    }

    /// The page is live, and may replace an element between our finding and our clicking it.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        wait_until(&format!("a click on {selector}"), || {
            self.element(selector).is_some_and(|element| {
                let url = format!("{}/{element}/click", self.session);
                http(&url, &["--json", "{}"]).0 == 200
            })
        });
    }

    /// Types `text` in place of what a box holds, and presses Enter.
    #[track_caller]
    pub fn submit(&self, selector: &str, text: &str) {
        let element = wait_for(selector, || self.element(selector));
        self.command(&format!("{element}/clear"), json!({}));
        let keys = json!({"text": format!("{text}{ENTER}")});
        self.command(&format!("{element}/value"), keys);
    }

    /// Presses a key, wherever the focus is.
    pub fn press(&self, key: char) {
        let actions = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.command("actions", json!({"actions": [keyboard]}));
    }

    /// Moves the mouse to the middle of an element that is in view.
    pub fn point_at(&self, selector: &str) {
        let element = self.script(selector, "return document.querySelector(selector)");
        let action = json!({"type": "pointerMove", "origin": element, "x": 0, "y": 0});
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": [action]});
        self.command("actions", json!({"actions": [mouse]}));
    }

    /// Exceptions, failed requests and breaches of the content policy, since the last call.
    pub fn errors(&self) -> Value {
        self.command("se/log", json!({"type": "browser"}))
    }

    fn element(&self, selector: &str) -> Option<String> {
        let found = self.script(selector, "return document.querySelector(selector)");
        let id = found.as_object()?.values().next()?.as_str()?;
        Some(format!("element/{id}"))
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
