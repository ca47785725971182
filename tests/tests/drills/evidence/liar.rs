//! A relay with IDMZ's key, which gives Enterprise whatever a test likes in place of PlantA's facts.

use bsfg_core::Offset;
use bsfg_core::peer::message::{Body, HEADER_BYTES_MAX, Message, Reply, Request};
use bsfg_core::peer::page::{Entries, Entry};
use bsfg_core::position::{LogId, Position, Tag};
use bsfg_gateway::service::network::settings;
use bsfg_net::{Channel, Connection, Event, Network, Purpose};
use bsfg_tests::harness::{PATIENCE, Zone};
use bsfg_zone::config::Config;
use bytes::Bytes;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};

const LOG: LogId = LogId([7; 16]);

pub struct Liar {
    plant: Channel,
    outbox: watch::Sender<Vec<Vec<u8>>>,
    _network: (Network, mpsc::Receiver<Event>, Vec<Connection>),
    runtime: Runtime,
}

impl Liar {
    /// Waits for both ends to dial. It passes PlantA's reports on as they are.
    pub fn start(dmz: &Zone) -> Self {
        let runtime = Runtime::new().unwrap();
        let (outbox, served) = watch::channel(Vec::new());
        let started = async {
            let config = Config::load(&dmz.dir).unwrap();
            let (network, mut events) = Network::start(settings(&config).await.unwrap())
                .await
                .unwrap();
            network.open_ports().await;
            let mut ends = Vec::new();
            while ends.len() < 2 {
                if let Some(Event::Connected(connection)) = events.recv().await {
                    ends.push(connection);
                }
            }
            ends.sort_by_key(|end| end.peer() != "PlantA");
            let stream = "operational".parse().unwrap();
            let mut plant = ends[0].open(Purpose::Facts { stream }).await.unwrap();
            let position = Position::ORIGIN;
            ask(&mut plant, Request::Open { position }).await;
            for end in &ends {
                tokio::spawn(answer(end.clone(), ends[0].clone(), served.clone()));
            }
            (plant, (network, events, ends))
        };
        let started = runtime.block_on(async { tokio::time::timeout(PATIENCE, started).await });
        let (plant, _network) = started.unwrap();
        Self {
            plant,
            outbox,
            _network,
            runtime,
        }
    }

    /// Pulls and confirms the next `count` of PlantA's facts and manifests.
    pub fn take(&mut self, count: usize) -> Vec<Vec<u8>> {
        let take_one = async |plant: &mut Channel| {
            let fetch = Request::Fetch {
                bytes_max: 1,
                wait_ms: 60_000,
            };
            let reply = ask(plant, fetch).await;
            let (
                Message {
                    body: Body::Reply(Reply::Page { log, after, .. }),
                    ..
                },
                entries,
            ) = Message::decode(&reply).unwrap()
            else {
                panic!("not a page")
            };
            let entry = Entries::<Entry<'_>>::new(entries).next().unwrap().unwrap();
            let position = entry.end(log, after);
            ask(plant, Request::Confirm { position }).await;
            entry.fact().unwrap().to_vec()
        };
        (0..count)
            .map(|_| self.runtime.block_on(take_one(&mut self.plant)))
            .collect()
    }

    pub fn give<'a>(&self, facts: impl IntoIterator<Item = &'a Vec<u8>>) {
        self.outbox
            .send_modify(|outbox| outbox.extend(facts.into_iter().cloned()));
    }
}

fn encode(session: u32, body: Body) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES_MAX];
    let length = Message { session, body }.encode(&mut bytes);
    bytes.truncate(length);
    bytes
}

async fn ask(channel: &mut Channel, request: Request) -> Bytes {
    channel
        .tx
        .send(encode(1, Body::Request(request)).into())
        .await
        .unwrap();
    channel.rx.recv().await.unwrap()
}

async fn answer(end: Connection, plant: Connection, outbox: watch::Receiver<Vec<Vec<u8>>>) {
    while let Ok((purpose, mut channel)) = end.accept().await {
        let is_enterprise = !end.is(&plant);
        match purpose {
            Purpose::Facts { stream } if is_enterprise && &*stream == "operational" => {
                tokio::spawn(serve(channel, outbox.clone()));
            }
            Purpose::Reports if is_enterprise => {
                let mut reports = plant.open(Purpose::Reports).await.unwrap();
                tokio::spawn(async move {
                    while let Ok(report) = reports.rx.recv().await
                        && channel.tx.send(report).await.is_ok()
                    {}
                });
            }
            _ => drop(tokio::spawn(serve(channel, watch::channel(Vec::new()).1))),
        }
    }
}

/// One fact a page, so that every manifest is parted from its facts, unless there is a long backlog.
async fn serve(mut channel: Channel, mut outbox: watch::Receiver<Vec<Vec<u8>>>) -> Option<()> {
    let (mut served, mut fetches, mut session) = (0, 0, 0);
    loop {
        let head = Offset(outbox.borrow_and_update().len() as u64);
        let (reply, rest) = if fetches > 0 && served < head.0 {
            let (after, count) = (Offset(served), if head.0 - served > 300 { 300 } else { 1 });
            let facts = outbox.borrow()[served as usize..][..count].to_vec();
            (served, fetches) = (served + count as u64, fetches - 1);
            let tag = Tag([1; 8]);
            let entries = facts.iter().map(|fact| Entry::Fact { tag, fact });
            (
                Reply::Page {
                    log: LOG,
                    after,
                    head,
                },
                entries
                    .flat_map(|entry| postcard::to_stdvec(&entry).unwrap())
                    .collect(),
            )
        } else {
            let request = tokio::select! {
                request = channel.rx.recv() => request.ok()?,
                Ok(()) = outbox.changed() => continue,
            };
            let (message, entries) = Message::decode(&request).unwrap();
            session = message.session;
            let reply = match message.body {
                Body::Request(Request::Resume {
                    position: start, ..
                }) => {
                    (served, fetches) = (start.offset.0, 0);
                    Reply::Opened {
                        start,
                        head,
                        is_mismatch: false,
                        gap: None,
                    }
                }
                Body::Request(Request::Verdicts { serial }) => Reply::Noted { serial },
                Body::Request(Request::Confirm { position }) => Reply::Confirmed {
                    cursor: position.offset,
                },
                _ => {
                    fetches += 1;
                    continue;
                }
            };
            (reply, entries.to_vec())
        };
        let reply = [encode(session, Body::Reply(reply)), rest].concat();
        channel.tx.send(reply.into()).await.ok()?;
    }
}
