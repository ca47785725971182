//! The page's files, which are part of the binary.

use bsfg_gateway::web::{self, Reply};
use http::StatusCode;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "page.css",
    "map.css",
    "facts.css",
    "main.js",
    "address.js",
    "dom.js",
    "feed.js",
    "format.js",
    "panel.js",
    "parts.js",
    "views/backlog.js",
    "views/browse.js",
    "views/concerns.js",
    "views/fact.js",
    "views/flow.js",
    "views/health.js",
    "views/holdings.js",
    "views/lanes.js",
    "views/map.js",
    "views/quarantine.js",
    "views/trace.js",
    "views/zones.js",
];

pub fn reply(name: &str) -> Reply {
    let name = if name.is_empty() { "index.html" } else { name };
    let Some(&(_, body)) = FILES.iter().find(|file| file.0 == name) else {
        return web::text(StatusCode::NOT_FOUND, "no such page");
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    web::reply(StatusCode::OK, content_type, body)
}
