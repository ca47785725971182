//! The device's end of the link: serves the outbox to the gateway, and pulls from it.

mod reporter;

use bsfg_core::Offset;
use bsfg_core::link::report::{Answer, Report};
use bsfg_core::link::{Event, Fault, Key, Link, MESSAGE_BYTES_MAX, REPORT_VERSION, Role};
use bsfg_core::peer::message::HEADER_BYTES_MAX;
use bsfg_core::peer::{Malformed, Message, PullOptions, Puller, Server};
use bsfg_core::zone::{Host, state};
use embedded_storage::nor_flash::NorFlash;

use crate::Board;
use crate::store::{GATEWAY, Gateway, OUTBOX, STREAM, Store, routes};
use reporter::{Reporter, Trouble};

/// One page at a time, so that a port's receive buffer need hold only one while we write flash.
const PULL: PullOptions = PullOptions {
    page_bytes_max: (MESSAGE_BYTES_MAX - HEADER_BYTES_MAX) as u32,
    fetches: 1,
    ..PullOptions::GATEWAY
};
/// The most of a board's words for itself that is reported.
const WORDS_BYTES_MAX: usize = 64;

pub struct Uplink<'a> {
    link: Link<&'a mut [u8]>,
    pub puller: Puller,
    server: Server,
    /// Absent while the gateway is of a release that takes no reports.
    reporter: Option<Reporter>,
    /// As of the latest look for something to send.
    trouble: Trouble,
    /// Whether something may have become due since then.
    pub is_stirred: bool,
    /// How far the gateway last said it had got, which the stored cursor may trail.
    confirmed: Offset,
    /// Whether a gateway has been heard from since the start, with the time or without it.
    pub has_met_gateway: bool,
    pub is_instrument_silent: bool,
    started_ms: u64,
    /// Why there is no session, once that is known.
    pub fault: Option<Fault>,
}

impl<'a> Uplink<'a> {
    pub fn new(key: Key, [receive_buffer, send_buffer]: [&'a mut [u8]; 2], now_ms: u64) -> Self {
        Self {
            link: Link::new(Role::Device, key, receive_buffer, send_buffer),
            puller: Puller::new(PULL),
            server: Server::default(),
            reporter: None,
            trouble: Trouble::default(),
            is_stirred: true,
            confirmed: Offset(0),
            has_met_gateway: false,
            is_instrument_silent: false,
            started_ms: now_ms,
            fault: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.link.is_up()
    }

    /// The offset through which the gateway is known to have the outbox.
    pub fn taken(&self, store: &Store<'_, impl NorFlash>) -> Offset {
        state::waiting_after(store.rows(), STREAM, GATEWAY).max(self.confirmed)
    }

    pub fn output(&self) -> &[u8] {
        self.link.output()
    }

    pub fn consume(&mut self, len: usize) {
        self.link.consume(len);
    }

    /// When [`speak`](Self::speak) next has work.
    pub fn deadline_ms(&self, store: &Store<'_, impl NorFlash>) -> u64 {
        if self.is_stirred || !self.output().is_empty() {
            return 0;
        }
        let mut due = [None; 3];
        if self.link.can_send() {
            due[0] = (self.reporter.as_ref()).and_then(|it| it.due_ms(self.trouble));
            if self.may_carry_facts(store) {
                due[1] = Some(self.puller.due_ms());
                due[2] = self.server.due_ms(store.committed(OUTBOX).head().offset);
            }
        }
        (due.into_iter().flatten()).fold(self.link.deadline_ms(), u64::min)
    }

    /// Takes input up to the end of a frame, and says how much. It takes none until the last frame
    /// has left, so that a reply always has room.
    pub fn receive(
        &mut self,
        input: &[u8],
        board: &mut impl Board,
        (store, zone): (&mut Store<'_, impl NorFlash>, &str),
    ) -> usize {
        let (now_ms, mut rest) = (store.now_ms, input);
        if input.is_empty() || !self.is_free(board, now_ms) {
            return 0;
        }
        self.is_stirred = true;
        match self.link.receive(&mut rest, now_ms, &mut || board.random()) {
            None => {}
            Some(Event::Up) => self.begin(),
            Some(Event::Down(fault)) => self.fault = Some(fault),
            Some(Event::Message(message)) => {
                let (answer, is_sound) = (Answer::decode(message), store.recover().is_ok());
                match answer {
                    Some(answer) => self.take_answer(store, answer),
                    None if is_sound && self.handle(store, zone).is_ok() => {}
                    None => self.link.reset(now_ms),
                }
            }
        }
        input.len() - rest.len()
    }

    /// Queues whatever is due, if the last frame has left.
    pub fn speak(&mut self, board: &mut impl Board, store: &mut Store<'_, impl NorFlash>) {
        if !self.is_free(board, store.now_ms) {
            return;
        }
        self.report(board, store);
        if self.may_carry_facts(store) {
            self.request_or_serve(store);
        }
        self.is_stirred = !self.output().is_empty();
    }

    /// Lets the link queue what it must, and says whether there is room for another frame.
    fn is_free(&mut self, board: &mut impl Board, now_ms: u64) -> bool {
        if let Err(fault) = self.link.poll(now_ms, &mut || board.random()) {
            self.fault = Some(fault);
        }
        self.output().is_empty()
    }

    fn begin(&mut self) {
        let is_current = self.link.speaks(REPORT_VERSION);
        self.puller = Puller::new(PullOptions {
            takes_marks: is_current,
            ..PULL
        });
        (self.server, self.fault) = (Server::default(), None);
        self.reporter = is_current.then(Reporter::default);
        self.has_met_gateway |= !is_current;
    }

    /// A session's facts wait for its first answer, which gives them their times.
    fn may_carry_facts(&self, store: &Store<'_, impl NorFlash>) -> bool {
        store.is_recovered && self.reporter.as_ref().is_none_or(Reporter::has_time)
    }

    #[inline(never)]
    fn report(&mut self, board: &impl Board, store: &mut Store<'_, impl NorFlash>) {
        let (wear, losses, now_ms) = (store.wear(), store.ledger.losses, store.now_ms);
        let trouble = Trouble {
            has_losses: !losses.is_empty(),
            is_flash_failing: wear.is_failing,
            is_instrument_silent: self.is_instrument_silent,
            retired_sectors: wear.retired_sectors,
        };
        self.trouble = trouble;
        let is_due = |it: &&mut Reporter| it.due_ms(trouble).is_some_and(|ms| ms <= now_ms);
        let Some(reporter) = self.reporter.as_mut().filter(is_due) else {
            return;
        };
        let report = Report {
            version: brief(board.version()),
            reset_cause: brief(board.reset_cause()),
            uptime_s: (now_ms.saturating_sub(self.started_ms) / 1000) as u32,
            erase_cycles: wear.erase_cycles,
            rated_cycles: board.rated_cycles().unwrap_or(0),
            retired_sectors: wear.retired_sectors,
            is_flash_failing: wear.is_failing,
            is_instrument_silent: self.is_instrument_silent,
            losses,
        };
        self.link.send(now_ms, |out| {
            reporter.note_sent(now_ms, &report, trouble);
            report.encode(out)
        });
    }

    #[inline(never)]
    fn take_answer(&mut self, store: &mut Store<'_, impl NorFlash>, answer: Answer) {
        if let Some(reporter) = &mut self.reporter
            && let Some(at_ms) = reporter.take(store.now_ms, answer, &mut store.ledger.losses)
        {
            store.set_clock(at_ms, answer.unix_ms, self.taken(store));
            self.has_met_gateway = true;
        }
    }

    #[inline(never)]
    fn handle(
        &mut self,
        store: &mut Store<'_, impl NorFlash>,
        zone: &str,
    ) -> Result<(), Malformed> {
        let (mut outcome, now_ms) = (Ok(()), store.now_ms);
        self.link.reply(now_ms, |message, out| {
            let reply = if Message::is_request(message) {
                let reply = self
                    .server
                    .handle(store, (STREAM, &Gateway), now_ms, message, out);
                self.confirmed = self.server.confirmed();
                reply
            } else {
                self.puller
                    .handle(store, (&routes(zone), GATEWAY), now_ms, message)
                    .map(|_| None)
            };
            outcome = reply.map(drop);
            reply.ok().flatten().unwrap_or(0)
        });
        outcome
    }

    /// Queues our next request, or else the next page. Requests are small, and so go first.
    #[inline(never)]
    fn request_or_serve(&mut self, store: &mut Store<'_, impl NorFlash>) {
        let (head, now_ms) = (store.committed(OUTBOX).head().offset, store.now_ms);
        let is_page_due = self
            .server
            .due_ms(head)
            .is_some_and(|due_ms| due_ms <= now_ms);
        self.link.send(now_ms, |out| {
            let request = self.puller.poll(store, (STREAM, GATEWAY), now_ms, out);
            let page =
                || is_page_due.then(|| self.server.poll(store, (STREAM, &Gateway), now_ms, out))?;
            request.or_else(page).unwrap_or(0)
        });
    }
}

fn brief(words: &str) -> &str {
    let end = words.floor_char_boundary(WORDS_BYTES_MAX);
    words.get(..end).unwrap_or_default()
}
