//! Each row of a table becomes a fact whose object is JSON, or is refused, once and in order of
//! lines. The input's first byte chooses the flags.

use std::sync::LazyLock;

use bsfg_connectors::formats::table::{Import, Options};
use bsfg_connectors::formats::{Sink, csv};
use bsfg_core::fact::Draft;
use bsfg_proto::Refusal;
use clap::Parser;
use serde_json::value::RawValue;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

static OPTIONS: LazyLock<[Options; 8]> = LazyLock::new(|| {
    [
        "",
        "--time time --time-zone UTC",
        "--time time --time-zone Europe/Berlin --repeated-hour in-order --text tag",
        "--delimiter ; --header-line 2",
        "--time date --time time --time-zone Europe/Berlin --repeated-hour in-order",
        "--columns time,tag,value --time time --time-zone +01:00 --date-order mdy",
        "--short-rows --multiline --totals skip --decimal comma",
        "--data-line 4 --number value",
    ]
    .map(|flags| {
        let flags = format!("bsfg --csv --id {{row}} --subject s --predicate p {flags}");
        let flags = Flags::try_parse_from(flags.split_whitespace());
        flags.expect("valid flags").options
    })
});

#[derive(Default)]
struct Checker {
    last_line: u64,
    facts: usize,
}

impl Checker {
    fn reach(&mut self, line: u64) {
        assert!(line > self.last_line, "line {line} came late, or twice");
        self.last_line = line;
    }
}

impl Sink for Checker {
    fn fact(&mut self, line: u64, draft: Draft<'_>) -> anyhow::Result<()> {
        self.reach(line);
        self.facts += 1;
        serde_json::from_str::<&RawValue>(draft.object_json).expect("the object is JSON");
        Ok(())
    }

    fn refuse(&mut self, line: u64, _: Refusal) -> anyhow::Result<()> {
        self.reach(line);
        Ok(())
    }
}

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, file)) = input.split_first() else {
        return false;
    };
    let options = &OPTIONS[usize::from(choice) % OPTIONS.len()];
    let mut checker = Checker::default();
    let import = Import {
        options,
        file: None,
        note: &|_| (),
    };
    csv::read(bsfg_base::text::decoded(file), import, &mut checker).is_ok() && checker.facts > 0
}
