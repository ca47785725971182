//! `bsfg mqtt out`: a consumer that confirms a page only once the broker has acknowledged all of it.

use std::fmt::Write;

use anyhow::{Result, ensure};
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_client::proto::StoredFactView;
use bsfg_client::{Consumer, Gateway, LineWriter};
use clap::builder::NonEmptyStringValueParser;
use rumqttc::{AsyncClient, Event, EventLoop, Packet, QoS};
use tokio::sync::Semaphore;

use super::broker;
use super::message::fresh_id;
use super::retry::{Retry, say};
use crate::formats::template::Template;

/// Also the most that is published a second time after a crash.
const PAGE_FACTS: u32 = 200;

#[derive(clap::Args)]
#[group(id = "outbound")]
pub struct Options {
    /// The consumer whose cursor records what has been published
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    consumer: String,
    /// Where to publish, over {subject}, {predicate}, {message_id}, {from_zone} and {to_zone}
    #[arg(long, value_name = "TEMPLATE", value_parser = template)]
    topic: Template<Field>,
    /// Publish only each fact's object, and not its whole line
    #[arg(long)]
    object_only: bool,
    /// The adapter's name at the broker [default: a random one]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    client_id: Option<String>,
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    stream: String,
    #[command(flatten)]
    broker: broker::Options,
}

type Field = for<'a> fn(&StoredFactView<'a>) -> &'a str;

fn template(text: &str) -> Result<Template<Field>, String> {
    if text.contains(['+', '#']) || text.contains(char::is_control) {
        return Err("a topic to publish on cannot hold `+`, `#` or control characters".into());
    }
    text.parse::<Template>()?.resolve(|name| -> Result<Field, String> {
        match name.as_str() {
            "subject" => Ok(|stored| stored.fact.subject),
            "predicate" => Ok(|stored| stored.fact.predicate),
            "message_id" => Ok(|stored| stored.envelope.message_id),
            "from_zone" => Ok(|stored| stored.envelope.from_zone),
            "to_zone" => Ok(|stored| stored.envelope.to_zone),
            _ => Err(format!("{{{name}}} is none of {{subject}}, {{predicate}}, {{message_id}}, {{from_zone}} and {{to_zone}}")),
        }
    })
}

/// Percent-encodes what would make a fact's text more than one plain level, or get us disconnected.
fn push_level(value: &str, topic: &mut String) -> std::fmt::Result {
    for c in value.chars() {
        let noncharacter = matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
        if "/+#$%".contains(c) || c.is_control() || noncharacter {
            c.encode_utf8(&mut [0; 4])
                .bytes()
                .try_for_each(|byte| write!(topic, "%{byte:02X}"))?;
        } else {
            topic.push(c);
        }
    }
    Ok(())
}

pub async fn run(options: Options, gateway: Gateway) -> Result<()> {
    let mut consumer = gateway.stream(&options.stream).consumer(&options.consumer);
    consumer.set_limit(PAGE_FACTS);
    let client_id = options
        .client_id
        .clone()
        .unwrap_or_else(|| format!("bsfg{}", &fresh_id()[..16]));
    let settings = options.broker.resolve(&client_id)?;
    let mut retry = Retry::default();
    loop {
        let (client, mut events) = broker::connection(&settings);
        let acks = Semaphore::new(0);
        let trouble = tokio::select! {
            trouble = count_acks(&mut events, &acks, &mut retry) => trouble?,
            failure = publish(&options, &mut consumer, &client, &acks) => return failure,
        };
        drop(events);
        retry.wait(trouble).await;
    }
}

/// Drives the connection until it ends, and gives the reason.
async fn count_acks(events: &mut EventLoop, acks: &Semaphore, retry: &mut Retry) -> Result<String> {
    loop {
        match events.poll().await {
            Ok(Event::Incoming(Packet::ConnAck(_))) => say("connected to the broker"),
            Ok(Event::Incoming(Packet::PubAck(_))) => acks.add_permits(1),
            // Not on connecting: a broker that drops us for a message would then be hammered.
            Ok(Event::Incoming(Packet::PingResp)) => _ = retry.reset(),
            Ok(_) => {}
            Err(error) => return broker::trouble(error),
        }
    }
}

async fn publish(
    options: &Options,
    consumer: &mut Consumer,
    broker: &AsyncClient,
    acks: &Semaphore,
) -> Result<()> {
    let mut lines = LineWriter::default();
    loop {
        let fetched = consumer.next_page(true).await?;
        let page = fetched.view();
        for stored in &page.facts {
            let (mut topic, mut payload) = (String::new(), String::new());
            options
                .topic
                .render(&mut topic, |field, topic| push_level(field(stored), topic))?;
            ensure!(
                topic.len() <= u16::MAX.into(),
                "--topic is too long for offset {}",
                stored.offset
            );
            if options.object_only {
                payload.push_str(stored.fact.object_json);
            } else {
                lines.write(&mut payload, stored)?;
            }
            broker
                .publish(topic, QoS::AtLeastOnce, false, payload)
                .await?;
        }
        acks.acquire_many(page.facts.len() as u32).await?.forget();
        consumer.confirm(&fetched, None).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_facts_text_is_one_plain_level() {
        let mut topic = String::new();
        push_level("$é/+#%\0\u{ffff}", &mut topic).unwrap();
        assert_eq!(topic, "%24é%2F%2B%23%25%00%EF%BF%BF");
    }
}
