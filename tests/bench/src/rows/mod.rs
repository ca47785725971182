//! The table's rows, in groups that share their servers.

mod artifact;
mod catch_up;
mod connectors;
mod equipment;
mod evidence;
mod fair;
mod fan_out;
mod file;
mod hub;
mod idle;
mod million;
mod narrow;
mod postgres;
mod satellite;
mod search;
mod single;
mod tables;
mod ten_million;
mod visible;
mod wear;

use anyhow::Result;

use crate::setup::Bench;

const MILLION: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Group {
    /// Batched appends to 1M facts, then memory, disk, restart, and fetch and confirm
    Million,
    /// Single appends: 64 in flight, and one
    Single,
    /// A backlog of 1M facts, to the next zone
    CatchUp,
    /// From append to visible in the next zone
    Visible,
    /// `bsfg append` of a file, beside the batch API
    File,
    /// Appends, memory, restart and `bsfg trace` at 10M facts
    TenMillion,
    /// Filters, `tail --since` and `unanswered`, at 1M and 10M facts
    Search,
    /// A zone with 100 peers and no facts to move
    Idle,
    /// A relay for 100 plants, 10 of them dead
    Hub,
    /// The memory and threads of a hub that sends to 100 peers, and to 1,000
    FanOut,
    /// Bytes written for each of two facts a second
    Wear,
    /// Catch-up at 600 ms and 20 Mbit/s
    Satellite,
    /// The bytes for a reading on a slow link, and the rate under `max_rate`
    Narrow,
    /// Catch-up beside a CUBIC flow, through a short queue, a deep one and CoDel
    Fair,
    /// A large file, stored and carried to the next zone
    Artifact,
    /// Batched appends to a zone in PostgreSQL
    Postgres,
    /// The PostgreSQL output, and MQTT in, out and from broker to broker
    Connectors,
    /// 5,000 OPC UA nodes, beside asyncua and Node-RED
    Equipment,
    /// Appends, catch-up and a lone fact with and without evidence, and an export at 10M facts
    Evidence,
    /// Large CSV files, a folder of small ones, and workbooks past a limit; one round only
    Tables,
}

impl Group {
    pub async fn run(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Million => million::run(bench).await,
            Self::Single => single::run(bench).await,
            Self::CatchUp => catch_up::run(bench).await,
            Self::Visible => visible::run(bench).await,
            Self::File => file::run(bench).await,
            Self::TenMillion => ten_million::run(bench).await,
            Self::Search => search::run(bench).await,
            Self::Idle => idle::run(bench).await,
            Self::Hub => hub::run(bench).await,
            Self::FanOut => fan_out::run(bench).await,
            Self::Wear => wear::run(bench).await,
            Self::Satellite => satellite::run(bench).await,
            Self::Narrow => narrow::run(bench).await,
            Self::Fair => fair::run(bench).await,
            Self::Artifact => artifact::run(bench).await,
            Self::Postgres => postgres::run(bench).await,
            Self::Connectors => connectors::run(bench).await,
            Self::Equipment => equipment::run(bench).await,
            Self::Evidence => evidence::run(bench).await,
            Self::Tables => tables::run(bench).await,
        }
    }
}
