//! An instrument that speaks JSON: one line, answered by one.

use core::fmt::{self, Display, Write};

use bsfg_core::fact::line::{self, Quoted};
use bsfg_core::peer::{Pause, PullState};
use embedded_storage::nor_flash::NorFlash;

use super::lines::{Line, Spoilt};
use super::request::{BadRequest, Request};
use crate::{Board, Device, FACT_BYTES_MAX, Fact, Fetched, LINE_BYTES_MAX, Port, Refusal, Status};

impl<F: NorFlash, B: Board> Device<'_, F, B> {
    pub(super) fn converse<W: embedded_io::Write>(
        &mut self,
        line: Line,
        port: &mut W,
    ) -> Result<(), W::Error> {
        let text = &self.port.lines.buffer[..line.len];
        let is_request = match line.spoilt {
            None => !line::is_blank(text),
            // Noise on an idle line is no request. A reply would put the instrument one behind.
            Some(Spoilt::Garbled) => text.contains(&b'"'),
            Some(Spoilt::TooLong) => true,
        };
        if !is_request {
            return Ok(());
        }
        // The instrument now waits for us, so an erase that stalls the port loses nothing.
        while self.maintain() {}
        reply(port, |out| self.answer(line, out))
    }

    fn answer(&mut self, line: Line, out: &mut dyn Write) -> fmt::Result {
        let len = match line.spoilt {
            None => line.len,
            Some(Spoilt::TooLong) => {
                let message = format_args!("line: exceeds the limit of {LINE_BYTES_MAX} bytes");
                return refuse(out, "too_large", &message);
            }
            Some(Spoilt::Garbled) => {
                return refuse(
                    out,
                    "garbled",
                    &"part of the line was lost or garbled; send it again",
                );
            }
        };
        match Request::parse(&self.port.lines.buffer[..len]) {
            Ok(Request::Append) => self.answer_append(len, out),
            Ok(Request::Fetch { limit }) => self.answer_fetch(limit, out),
            Ok(Request::Confirm { offset }) => match self.confirm(offset) {
                Ok(cursor) => write!(out, r#""status":"confirmed","offset":{cursor}"#),
                Err(refusal) => refuse(out, refusal.code(), &refusal),
            },
            Ok(Request::Status) => self.answer_status(out),
            Err(BadRequest::Field(error)) => refuse(out, "invalid_request", &error),
            Err(BadRequest::Usage(usage)) => refuse(out, "invalid_request", &usage),
        }
    }

    #[inline(never)]
    fn answer_append(&mut self, len: usize, out: &mut dyn Write) -> fmt::Result {
        let (mut bytes, defaults) = ([0; FACT_BYTES_MAX], self.defaults());
        let text = &self.port.lines.buffer[..len];
        let appended = match line::parse(text, &defaults, &mut bytes, self.store.scratch) {
            Ok(fact) => {
                write!(out, r#""message_id":{},"#, Quoted(fact.message_id()))?;
                let len = fact.as_bytes().len();
                self.keep(&mut bytes, len)
            }
            Err(error) => Err(Refusal::from(error)),
        };
        match appended {
            Ok(appended) => {
                let status = if appended.duplicate {
                    "duplicate"
                } else {
                    "appended"
                };
                write!(out, r#""status":"{status}","offset":{}"#, appended.offset)
            }
            Err(refusal) => refuse(out, refusal.code(), &refusal),
        }
    }

    /// A reply ends at its first gap, so that what it shows is in order.
    #[inline(never)]
    fn answer_fetch(&mut self, limit: usize, out: &mut dyn Write) -> fmt::Result {
        out.write_str(r#""facts":["#)?;
        let (mut written, mut separator, mut gap) = (Ok(()), "", None);
        let fetched = self.read_inbox(limit, &mut |item, is_redelivered| match item {
            _ if gap.is_some() || written.is_err() => {}
            Fetched::Fact(offset, fact) => {
                written = out
                    .write_str(core::mem::replace(&mut separator, ","))
                    .and_then(|()| write_fact(out, &fact, offset.0, is_redelivered));
            }
            Fetched::Gap(offsets, reason) => gap = Some((offsets.into_inner(), reason)),
        });
        written?;
        out.write_str("],")?;
        if let Some(((first, last), reason)) = gap {
            write!(
                out,
                r#""gap":{{"first":{first},"last":{last},"reason":"{reason}"}},"#
            )?;
        }
        match fetched {
            Ok(false) => out.write_str(r#""status":"fetched""#),
            Ok(true) => out.write_str(r#""awaiting_time":true,"status":"fetched""#),
            Err(refusal) => refuse(out, refusal.code(), &refusal),
        }
    }

    fn answer_status(&self, out: &mut dyn Write) -> fmt::Result {
        let Status {
            is_linked,
            waiting,
            unread,
        } = self.status();
        let (zone, gateway) = (
            Quoted(self.provisioning.zone),
            Quoted(self.provisioning.gateway),
        );
        let link = if is_linked { "up" } else { "down" };
        write!(
            out,
            r#""status":"ok","zone":{zone},"gateway":{gateway},"link":"{link}","#
        )?;
        write!(out, r#""waiting":{waiting},"unread":{unread}"#)?;
        if let Some(fault) = self.uplink.fault {
            write!(out, r#","link_fault":{}"#, Quoted(fault))?;
        }
        if let (true, PullState::Paused(pause)) = (is_linked, self.uplink.puller.state()) {
            let pause = match pause {
                Pause::LogFull | Pause::NoRoomForArtifacts => "stream_full",
                Pause::QuarantineFull => "quarantine_full",
                Pause::StorageFailed => "storage_failed",
                Pause::Misrouted => "no_route",
            };
            write!(out, r#","paused":"{pause}""#)?;
        }
        let Some(alert) = self.store.alert else {
            return Ok(());
        };
        write!(out, r#","alert":"{alert}""#)
    }
}

/// For a board that cannot start its node: says why on the instrument port, at once and in answer
/// to every line. It returns only if the port fails.
pub fn refuse_requests<P: Port>(
    port: &mut P,
    cause: &dyn Display,
) -> Result<core::convert::Infallible, P::Error> {
    let (mut byte, mut is_owed) = ([b'\n'], true);
    loop {
        if !matches!(byte, [b'\r' | b'\n']) {
            is_owed = true;
        } else if core::mem::take(&mut is_owed) {
            reply(port, |out| refuse(out, "not_started", cause))?;
        }
        port.read(&mut byte)?;
    }
}

fn write_fact(
    out: &mut dyn Write,
    fact: &Fact<'_>,
    offset: u64,
    is_redelivered: bool,
) -> fmt::Result {
    /// Opens the object with the mark, in place of its bare brace.
    struct Marked<'a>(&'a mut dyn Write, bool);

    impl Write for Marked<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            match text.strip_prefix('{') {
                Some(rest) if core::mem::take(&mut self.1) => {
                    write!(self.0, r#"{{"redelivered":true,{rest}"#)
                }
                _ => self.0.write_str(text),
            }
        }
    }

    line::write(&mut Marked(out, is_redelivered), fact, Some(offset), None)
}

fn refuse(out: &mut dyn Write, code: &str, message: &dyn Display) -> fmt::Result {
    write!(
        out,
        r#""status":"refused","code":"{code}","error":{}"#,
        Quoted(message)
    )
}

/// Writes a line with the members that `write` gives.
fn reply<P: embedded_io::Write>(
    port: &mut P,
    write: impl FnOnce(&mut dyn Write) -> fmt::Result,
) -> Result<(), P::Error> {
    struct Text<'a, P: embedded_io::Write>(&'a mut P, Result<(), P::Error>);

    impl<P: embedded_io::Write> Write for Text<'_, P> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.write_all(text.as_bytes()).map_err(|error| {
                self.1 = Err(error);
                fmt::Error
            })
        }
    }

    port.write_all(b"{")?;
    let mut text = Text(port, Ok(()));
    // Only the port can fail, and its own error is kept.
    _ = write(&mut text);
    text.1?;
    port.write_all(b"}\n")?;
    port.flush()
}
