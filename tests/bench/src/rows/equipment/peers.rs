//! Two other OPC UA subscribers. Each only counts the values that come, and prints that count.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, ensure};
use bsfg_tests::equipment::{script, tool};
use bsfg_tests::harness::Process;
use serde_json::json;
use tempfile::TempDir;

use crate::setup::Bench;

pub struct Peer {
    pub process: Process,
    _folder: Option<TempDir>,
}

impl Peer {
    pub fn asyncua(server: SocketAddr, nodes: u64) -> Self {
        let mut command = script("opcua_subscriber.py");
        Self {
            process: Process::spawn(
                command.args([format!("opc.tcp://{server}"), nodes.to_string()]),
            ),
            _folder: None,
        }
    }

    /// With no editor, so it listens on no port.
    pub fn node_red(bench: &Bench, server: SocketAddr, nodes: u64) -> Result<Self> {
        let (folder, modules) = (bench.folder()?, tool("node-red/node_modules"));
        let settings = json!({
            "uiHost": "127.0.0.1",
            "httpAdminRoot": false,
            "httpNodeRoot": false,
            "telemetry": {"enabled": false},
            "nodesDir": modules.join("node-red-contrib-opcua"),
        });
        let wanted =
            Vec::from_iter((1..=nodes).map(|it| json!({"nodeId": format!("ns=2;i={it}")})));
        let flow = json!([
            {"id": "tab", "type": "tab"},
            {
                "id": "server", "type": "OpcUa-Endpoint", "endpoint": format!("opc.tcp://{server}"),
                "secpol": "None", "secmode": "None", "none": true,
            },
            {
                "id": "start", "z": "tab", "type": "inject", "once": true, "onceDelay": 3,
                "topic": "multiple", "payloadType": "json", "payload": json!(wanted).to_string(),
                "wires": [["client"]],
            },
            {
                "id": "client", "z": "tab", "type": "OpcUa-Client", "endpoint": "server",
                "action": "subscribe", "time": 250, "timeUnit": "ms", "wires": [["count"], [], []],
            },
            {
                "id": "count", "z": "tab", "type": "function", "wires": [],
                "initialize": "context.set('n', 0); setInterval(() => node.log('values ' + context.get('n')), 50);",
                "func": "if (msg.payload?.statusCode) context.set('n', context.get('n') + 1);",
            },
        ]);
        fs::write(folder.path().join("settings.json"), settings.to_string())?;
        fs::write(folder.path().join("flows.json"), flow.to_string())?;
        let mut command = Command::new("node");
        command
            .arg(modules.join("node-red/red.js"))
            .arg("--userDir")
            .arg(folder.path());
        command
            .arg("--settings")
            .arg(folder.path().join("settings.json"))
            .arg("flows.json");
        Ok(Self {
            process: Process::spawn(
                command
                    .current_dir(&folder)
                    .env("XDG_CONFIG_HOME", folder.path()),
            ),
            _folder: Some(folder),
        })
    }

    pub fn count(&mut self) -> Result<u64> {
        ensure!(
            self.process.is_running(),
            "it has exited: {}",
            self.process.stderr()
        );
        let printed = self.process.stdout();
        let mut counts = printed
            .rsplit("values ")
            .filter_map(|it| it.split_once('\n')?.0.parse().ok());
        Ok(counts.next().unwrap_or(0))
    }
}
