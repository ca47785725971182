//! The flags that choose a log, some of its facts, and a time.

use std::time::Duration;

use bsfg_base::names::DEFAULT_STREAM;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// How far a gateway's clock may be ahead of this machine's.
const CLOCK_SKEW_MAX: Duration = Duration::from_mins(10);

/// Which of the zone's logs a command is about.
#[derive(clap::Args)]
pub struct Log {
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    pub stream: String,
    /// Use what this zone sends to PEER, and not the inbox
    #[arg(long, value_name = "PEER")]
    pub outbox: Option<String>,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Filter (each is repeatable; a fact must match one value of each that is given)"
)]
pub struct Filter {
    /// Facts from this zone, or from one that lies in it
    #[arg(long, value_name = "ZONE")]
    from_zone: Vec<String>,
    /// Facts for this zone, or for one that lies in it
    #[arg(long, value_name = "ZONE")]
    to_zone: Vec<String>,
    /// Facts whose whole subject matches: * is any text, and ? any one character
    #[arg(long, value_name = "GLOB")]
    subject: Vec<String>,
    /// Facts with this predicate
    #[arg(long, value_name = "P")]
    predicate: Vec<String>,
    /// Facts with this label; labels with different names must all be there
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
}

impl Filter {
    pub fn into_proto(self) -> Option<bsfg_proto::Filter> {
        let filter = bsfg_proto::Filter {
            from_zone: self.from_zone,
            to_zone: self.to_zone,
            subject: self.subject,
            predicate: self.predicate,
            label: self.label,
        };
        (!filter.is_empty()).then_some(filter)
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // To the parser a capital M is a month, which nobody who types `5M` means.
    let duration = humantime::parse_duration(&text.to_lowercase());
    duration.map_err(|_| "write a duration like 90s, 15min, 2h or 7days".into())
}

/// A time as milliseconds since 1970. One that this machine's zone has twice is the earlier.
pub fn time(text: &str) -> Result<u64, String> {
    let ago = duration(text.trim_end_matches("ago").trim_end());
    let local = |time: DateTime| TimeZone::system().to_ambiguous_timestamp(time).earlier();
    let time = match ago {
        Ok(ago) => Timestamp::now().saturating_sub(ago),
        Err(_) => (text.parse::<Timestamp>()).or_else(|_| text.parse().and_then(local)),
    };
    let advice = "write a time like 2026-03-01T06:00:00Z, '2026-03-01 06:00' in this machine's zone, or 2h for two hours ago";
    let time = time.map_err(|_| advice)?;
    if time > Timestamp::now() + CLOCK_SKEW_MAX {
        return Err(format!("{time} has not come yet"));
    }
    Ok(time.as_millisecond().max(0) as u64)
}
