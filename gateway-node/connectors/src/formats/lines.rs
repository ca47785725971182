//! JSON Lines: one fact a line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::line;

use super::input::failure;
use super::writers::Unfinished;
use super::{LINE_BYTES_MAX, NAME_THE_ENCODING, Sink, too_long};

pub fn read(input: impl Read, sink: &mut impl Sink) -> Result<()> {
    let mut input = BufReader::with_capacity(256 << 10, input);
    let (mut text, mut scratch) = (Vec::new(), vec![0; LINE_BYTES_MAX]);
    let mut first = true;
    for number in 1.. {
        text.clear();
        let read = input
            .by_ref()
            .take(LINE_BYTES_MAX as u64)
            .read_until(b'\n', &mut text);
        match read.map_err(failure) {
            Ok(0) => break,
            Ok(_) => {}
            // Half an object does not parse, so the line itself can settle a doubt.
            Err(error) if error.downcast_ref() == Some(&Unfinished::Unseen) => {
                let parsed = line::parse_draft(&text, &mut scratch).map_err(|_| error)?;
                return sink.fact(number, parsed.draft());
            }
            Err(error) => return Err(error),
        }
        if line::is_blank(&text) {
            continue;
        }
        let cut = text.len() == LINE_BYTES_MAX && !text.ends_with(b"\n");
        if std::mem::take(&mut first) {
            check_layout(text.trim_ascii(), cut).with_context(|| format!("line {number}"))?;
        }
        if cut {
            sink.refuse(number, too_long())?;
            input.skip_until(b'\n').map_err(failure)?;
            continue;
        }
        match line::parse_draft(&text, &mut scratch) {
            Ok(parsed) => sink.fact(number, parsed.draft())?,
            Err(_) if str::from_utf8(&text).is_err() => {
                let why = format!("line: is not UTF-8; {NAME_THE_ENCODING}");
                sink.refuse(number, Refusal::new(Code::InvalidFact, why))?;
            }
            Err(error) => sink.refuse(number, error.into())?,
        }
    }
    Ok(())
}

/// Stops at a file that is JSON but not JSON Lines, of which every line would be refused in vain.
fn check_layout(first_line: &[u8], cut: bool) -> Result<()> {
    let opens_array = first_line.starts_with(b"[")
        && (cut || matches!(first_line.last(), Some(b'[' | b'{' | b',')));
    ensure!(
        !opens_array,
        "the input is a JSON array, and must be one fact a line: pipe it through `jq -c '.[]'`"
    );
    ensure!(
        !first_line.windows(3).any(|bytes| bytes == b"}\r{"),
        "the input's lines end in CR alone; save it with LF or CRLF"
    );
    ensure!(
        first_line != b"{",
        "the input is pretty-printed, and must be one fact a line: pipe it through `jq -c .`"
    );
    Ok(())
}
