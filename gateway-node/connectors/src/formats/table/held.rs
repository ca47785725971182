//! Results that wait until later rows have borne out their times.

use anyhow::Result;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::Draft;

use crate::formats::Sink;

const HELD_BYTES_MAX: usize = 16 << 20;

struct Fact {
    /// Id, subject, predicate and object.
    texts: [String; 4],
    produced_at_unix_ms: Option<u64>,
}

#[derive(Default)]
pub struct Held {
    rows: Vec<(u64, Result<Fact, Refusal>)>,
    bytes: usize,
}

impl Held {
    pub fn first_line(&self) -> Option<u64> {
        self.rows.first().map(|&(line, _)| line)
    }

    pub fn is_full(&self) -> bool {
        self.bytes + self.rows.len() * size_of::<(u64, Fact)>() >= HELD_BYTES_MAX
    }

    pub fn release(&mut self, sink: &mut impl Sink) -> Result<()> {
        self.bytes = 0;
        self.rows.drain(..).try_for_each(|(line, row)| match row {
            Ok(fact) => {
                let [id, subject, predicate, object] = &fact.texts;
                let mut draft = Draft::new(id, subject, predicate, object);
                draft.produced_at_unix_ms = fact.produced_at_unix_ms;
                sink.fact(line, draft)
            }
            Err(refusal) => sink.refuse(line, refusal),
        })
    }
}

impl Sink for Held {
    fn fact(&mut self, line: u64, draft: Draft<'_>) -> Result<()> {
        let texts = [
            draft.message_id,
            draft.subject,
            draft.predicate,
            draft.object_json,
        ];
        self.bytes += texts.iter().map(|text| text.len()).sum::<usize>();
        let fact = Fact {
            texts: texts.map(str::to_owned),
            produced_at_unix_ms: draft.produced_at_unix_ms,
        };
        self.rows.push((line, Ok(fact)));
        Ok(())
    }

    fn refuse(&mut self, line: u64, refusal: Refusal) -> Result<()> {
        self.bytes += refusal.message.len();
        self.rows.push((line, Err(refusal)));
        Ok(())
    }
}
