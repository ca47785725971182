//! The flags that describe a device's instrument, as its `instrument` key in `bsfg.toml`.

use toml_edit::{InlineTable, Item, Value, value};

#[derive(clap::Args)]
#[command(next_help_heading = "Its instrument")]
pub struct InstrumentFlags {
    /// What it sends: JSON requests, or lines of text that each become a fact [default: json]
    #[arg(long, value_name = "KIND", value_parser = ["json", "lines"])]
    instrument: Option<String>,
    /// The subject of the facts that its lines become
    #[arg(long, required_if_eq("instrument", "lines"))]
    subject: Option<String>,
    /// Their predicate
    #[arg(long, required_if_eq("instrument", "lines"))]
    predicate: Option<String>,
    /// The speed of its serial line [default: 115200, or 9600 for lines]
    #[arg(long, value_name = "BAUD")]
    instrument_baud: Option<u32>,
    /// [default: none]
    #[arg(long, value_parser = ["none", "even", "odd"])]
    parity: Option<String>,
    /// 8, or 7 with parity [default: 8]
    #[arg(long, value_name = "BITS")]
    data_bits: Option<u32>,
    /// Ask for each line with this text, and CR LF unless it ends in an escape: \r, \n or \xNN
    #[arg(long, value_name = "TEXT")]
    poll: Option<String>,
    /// How often to ask [default: 1s]
    #[arg(long, value_name = "DURATION")]
    poll_every: Option<String>,
    /// A line with a longer silence in it is lost, since the cable may have been out [default: 10s]
    #[arg(long, value_name = "DURATION")]
    pause_max: Option<String>,
}

impl InstrumentFlags {
    /// `old` with the flags that were given, if any was. Naming the kind starts afresh.
    pub fn applied_to(self, old: Option<&Item>) -> Option<Item> {
        let old = old.filter(|_| self.instrument.is_none());
        let number = |number: Option<u32>| number.map(|it| Value::from(i64::from(it)));
        let given = [
            ("kind", self.instrument.map(Value::from)),
            ("subject", self.subject.map(Value::from)),
            ("predicate", self.predicate.map(Value::from)),
            ("baud", number(self.instrument_baud)),
            ("parity", self.parity.map(Value::from)),
            ("data_bits", number(self.data_bits)),
            ("poll", self.poll.map(Value::from)),
            ("poll_every", self.poll_every.map(Value::from)),
            ("pause_max", self.pause_max.map(Value::from)),
        ];
        let given: InlineTable = (given.into_iter())
            .filter_map(|(key, value)| Some((key, value?)))
            .collect();
        if given.is_empty() {
            return None;
        }
        let old = old.and_then(Item::as_table_like).into_iter();
        let kept = (old.flat_map(|table| table.iter()))
            .filter_map(|(key, item)| Some((key, item.as_value()?.clone())));
        let mut table: InlineTable = kept.collect();
        table.extend(given);
        table.fmt();
        Some(value(table))
    }
}
