//! The Grafana dashboard's queries, put to a real Prometheus that scrapes real gateways.

use std::fs;

use bsfg_tests::harness::*;
use serde_json::{Value, json};

use super::{http, prometheus_tool};

struct Prometheus {
    url: String,
    _server: Process,
}

impl Prometheus {
    /// Its files go beside the zone's folder.
    fn scraping(targets: &[String], zone: &Zone) -> Self {
        let (address, config) = (free_address(), zone.scratch("prometheus.yml"));
        let job = json!({"job_name": "bsfg", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        fs::write(&config, json!({"scrape_configs": [job]}).to_string()).unwrap();
        let server = Process::spawn(prometheus_tool("prometheus").args([
            format!("--config.file={config}"),
            format!("--storage.tsdb.path={}", zone.scratch("prometheus")),
            format!("--web.listen-address={address}"),
        ]));
        let url = format!("http://{address}");
        wait_until("Prometheus", || {
            http(&format!("{url}/-/ready"), &[]).0 == 200
        });
        Self {
            url,
            _server: server,
        }
    }

    /// Fills in the dashboard's variables as Grafana does when all gateways are chosen.
    #[track_caller]
    fn ask(&self, path: &str, name: &str, query: &str) -> Value {
        let query = query.replace("$job", "bsfg").replace("$instance", ".+");
        let field = format!("{name}={}", query.replace("$__rate_interval", "5m"));
        let url = format!("{}/api/v1/{path}", self.url);
        let (code, reply) = http(&url, &["--get", "--data-urlencode", &field]);
        assert_eq!(code, 200, "{query}: {reply}");
        serde_json::from_str::<Value>(&reply).unwrap()["data"].take()
    }

    /// The greatest value now, unless there is none, or a series lacks a label that its legend shows.
    fn greatest(&self, target: &Value) -> Option<f64> {
        let data = self.ask("query", "query", text(&target["expr"]));
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        let labels = legend
            .split("{{")
            .skip(1)
            .filter_map(|it| it.split_once("}}"));
        let series = list(&data["result"]);
        let has = |label: &str| series.iter().any(|it| it["metric"][label].is_string());
        let values = series
            .iter()
            .map(|it| text(&it["value"][1]).parse::<f64>().unwrap());
        let greatest = values.filter(|value| !value.is_nan()).reduce(f64::max);
        greatest.filter(|_| labels.map(|it| it.0).all(has))
    }
}

#[test]
fn every_query_of_the_dashboard_has_data_and_the_counts_are_the_tests_own() {
    let file = fs::read(repository().join("packaging/grafana/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&file).unwrap();
    let panels = list(&dashboard["panels"]);
    let targets = [(); 2].map(|()| free_address().to_string());
    let mut plant = Zone::init("PlantA", None, &["--metrics", &targets[0]]);
    let mut dmz = Zone::init("IDMZ", Some(free_address()), &["--metrics", &targets[1]]);
    link(&plant, &dmz);
    let archive = plant.scratch("archive");
    fs::create_dir(&archive).unwrap();
    plant.configure(&format!(
        "[[outputs]]\nname = 'archive'\nkind = 'folder'\npath = '{archive}'"
    ));
    dmz.start();
    plant.start();
    plant.ok(&["consumer", "add", "mes"]);
    let prometheus = Prometheus::scraping(&targets, &plant);
    let value = |title: &str| {
        let panel = panels.iter().find(|panel| panel["title"] == title);
        prometheus.greatest(&panel.expect(title)["targets"][0])
    };
    let wait_for_value = |title: &str, wanted: Option<f64>| {
        wait_until(&format!("{wanted:?} in {title}"), || value(title) == wanted);
    };
    let stats = panels.iter().filter(|panel| panel["type"] == "stat");
    let stats: Vec<_> = stats.map(|panel| text(&panel["title"])).collect();
    stats
        .iter()
        .for_each(|title| wait_for_value(title, Some(0.0)));

    let variable = |index: usize, function: &str| {
        let query = text(&dashboard["templating"]["list"][index]["query"]);
        let call = query.strip_prefix(function).unwrap();
        call.strip_suffix(')').unwrap().to_owned()
    };
    let gateways = variable(2, "label_values(");
    let (series, label) = gateways.rsplit_once(", ").unwrap();
    wait_until("the gateways to choose from", || {
        let values = prometheus.ask(&format!("label/{label}/values"), "match[]", series);
        list(&values).len() == targets.len()
    });

    dmz.stop();
    plant.append(facts("out", 1..=12, "IDMZ") + &facts("in", 1..=5, "PlantA"));
    plant.edit_config(|text| text + "\n[artifacts]\nquota_bytes = '1 GiB'\n");
    plant.wait_for_alert("config_differs");
    for (title, wanted) in [
        ("Gateways not answering", 1.0),
        ("Zones with no active gateway", 1.0),
        ("Links not up", 1.0),
        ("Zones out of reach", 1.0),
        ("Facts waiting for a peer", 12.0),
        ("Facts held on the way", 12.0),
        ("Facts waiting for a consumer", 5.0),
    ] {
        wait_for_value(title, Some(wanted));
    }
    for title in ["Alerts", "Oldest waiting fact"] {
        wait_until(title, || value(title) >= Some(1.0));
    }
    for panel in panels {
        for target in list(&panel["targets"]) {
            wait_for(&format!("data for {}", panel["title"]), || {
                // A rate needs a counter that moves between two scrapes.
                plant.try_append(facts("lost", 1..=1, "Nowhere"), &[]);
                prometheus.greatest(target)
            });
        }
    }

    // With no gateway left to ask, no figure may read as a healthy zero.
    plant.stop();
    wait_for_value(stats[0], Some(2.0));
    wait_for_value(stats[1], Some(2.0));
    stats[2..]
        .iter()
        .for_each(|title| wait_for_value(title, None));
    // Nor may their job drop out of "All".
    let jobs = prometheus.ask("query", "query", &variable(1, "query_result("));
    assert_eq!(jobs["result"][0]["metric"], json!({"job": "bsfg"}));
}
