//! The device's end of the link: serves the outbox to the gateway, and pulls from it.

use bsfg_core::Offset;
use bsfg_core::link::{Event, Fault, Key, Link, MESSAGE_BYTES_MAX, Role};
use bsfg_core::peer::message::HEADER_BYTES_MAX;
use bsfg_core::peer::{Malformed, Message, PullOptions, Puller, Server};
use embedded_storage::nor_flash::NorFlash;

use crate::board::{Board, Input, Port};
use crate::store::{GATEWAY, Gateway, OUTBOX, STREAM, Store, routes};

/// One page at a time, so that a port's receive buffer need hold only one while we write flash.
const PULL: PullOptions = PullOptions {
    page_bytes_max: (MESSAGE_BYTES_MAX - HEADER_BYTES_MAX) as u32,
    fetches: 1,
    ..PullOptions::GATEWAY
};

pub struct Uplink<'a> {
    link: Link<&'a mut [u8]>,
    input: Input,
    pub puller: Puller,
    server: Server,
    /// How far the gateway last said it had got, which the stored cursor may trail.
    confirmed: Offset,
    /// Why there is no session, once that is known.
    pub fault: Option<Fault>,
}

impl<'a> Uplink<'a> {
    pub fn new(key: Key, [receive_buffer, send_buffer]: [&'a mut [u8]; 2]) -> Self {
        Self {
            link: Link::new(Role::Device, key, receive_buffer, send_buffer),
            input: Input::default(),
            puller: Puller::new(PULL),
            server: Server::default(),
            confirmed: Offset(0),
            fault: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.link.is_up()
    }

    pub fn confirmed(&self) -> Offset {
        self.confirmed
    }

    /// Does one step of work, and says whether there was any.
    ///
    /// Input is taken only once the last frame has left, so that a reply always has room.
    pub fn poll<P: Port, F: NorFlash>(
        &mut self,
        port: &mut P,
        board: &mut impl Board,
        (store, zone): (&mut Store<'_, F>, &str),
    ) -> Result<bool, P::Error> {
        let now_ms = board.now_ms();
        if let Err(fault) = self.link.poll(now_ms, &mut || board.random()) {
            self.fault = Some(fault);
        }
        if !self.link.output().is_empty() {
            while !self.link.output().is_empty() && port.write_ready()? {
                self.link.consume(port.write(self.link.output())?);
            }
            return Ok(true);
        }

        let mut input = self.input.fill(port)?;
        let offered = input.len();
        if offered == 0 {
            return Ok(store.is_recovered && self.speak(store, now_ms));
        }
        let event = self
            .link
            .receive(&mut input, now_ms, &mut || board.random());
        let taken = offered - input.len();
        self.input.consume(taken);
        match event {
            None => {}
            Some(Event::Up) => {
                (self.puller, self.server, self.fault) =
                    (Puller::new(PULL), Server::default(), None)
            }
            Some(Event::Down(fault)) => self.fault = Some(fault),
            Some(Event::Message(_)) => {
                store.unix_ms = board.unix_ms();
                if store.recover().is_err() || self.handle(store, zone, now_ms).is_err() {
                    self.link.reset(now_ms);
                }
            }
        }
        Ok(true)
    }

    #[inline(never)]
    fn handle<F: NorFlash>(
        &mut self,
        store: &mut Store<'_, F>,
        zone: &str,
        now_ms: u64,
    ) -> Result<(), Malformed> {
        let mut outcome = Ok(());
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
    fn speak<F: NorFlash>(&mut self, store: &mut Store<'_, F>, now_ms: u64) -> bool {
        let head = store.view(OUTBOX).head().offset;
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
        !self.link.output().is_empty()
    }
}
