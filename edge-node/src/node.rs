//! The node: what firmware mounts, polls, appends to and reads from.

use core::{cell::RefCell, fmt, ops::RangeInclusive};

use bsfg_core::checksum::crc32;
use bsfg_core::fact::line::Defaults;
use bsfg_core::journal::{self, Identity};
use bsfg_core::link::{self, Fault};
use bsfg_core::route::LogName;
use bsfg_core::storage::StorageError;
use bsfg_core::zone::consumer::{Consumer, Receipt};
use bsfg_core::zone::fetch::{self, Fetch};
use bsfg_core::zone::{self, Host, state};
use embedded_storage::nor_flash::NorFlash;

use crate::instrument::Lines;
use crate::store::{CONSUMER, GATEWAY, OUTBOX, STREAM, Store, routes};
use crate::uplink::Uplink;
use crate::{
    Board, Draft, FACT_BYTES_MAX, Fact, LINE_BYTES_MAX, Layout, Offset, Port, Provisioning, Refusal,
};

/// A node's buffers: about 5.5 KiB and the index. They start as zeros, so a `static` costs no flash.
pub struct Memory<I> {
    frames: [[u8; link::buffer_bytes(link::MESSAGE_BYTES_MAX)]; 2],
    line: [u8; LINE_BYTES_MAX],
    scratch: [u8; journal::scratch_bytes(FACT_BYTES_MAX)],
    index: I,
}

impl<I: AsMut<[u8]>> Memory<I> {
    /// `index` speeds up the search for duplicates. Two bytes for each fact that the flash can
    /// hold is ample; fewer, even none, is slower but never wrong.
    pub const fn new(index: I) -> Self {
        Self {
            frames: [[0; _]; 2],
            line: [0; _],
            scratch: [0; _],
            index,
        }
    }
}

/// Why a node cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MountError {
    /// The layout breaks this rule.
    Layout(&'static str),
    /// The random number generator has failed.
    NoRandomness,
    /// The flash cannot be read, or is from a later release.
    Storage(StorageError),
    /// The flash was used by a device with another name.
    OtherDevice,
}

impl fmt::Display for MountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Layout(rule) => f.write_str(rule),
            Self::NoRandomness => Fault::NoRandomness.fmt(f),
            Self::Storage(error) => error.fmt(f),
            Self::OtherDevice => {
                f.write_str("it holds another device's facts; erase it, or provision that device")
            }
        }
    }
}

impl core::error::Error for MountError {}

/// Where an appended fact is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// Its place in the outbox, or in the inbox if it is addressed to this device.
    pub offset: Offset,
    /// Whether it was there already.
    pub duplicate: bool,
}

/// The next thing in the inbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fetched<'a> {
    /// A fact, and the offset with which to confirm it.
    Fact(Offset, Fact<'a>),
    /// Facts that cannot be delivered, and why: `trimmed` or `damaged`. Confirm the last offset.
    Gap(RangeInclusive<Offset>, &'static str),
}

/// How a node is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has a session with its gateway.
    pub is_linked: bool,
    /// The facts that the gateway is not known to have taken.
    pub waiting: u64,
    /// The facts in the inbox that are not yet confirmed.
    pub unread: u64,
}

/// A device's zone. It never waits for input; call its `poll` functions in a loop.
// Its larger functions are never inlined: a caller would hold the sum of their stack frames.
pub struct Node<'a, F, B> {
    pub(crate) provisioning: Provisioning<'a>,
    pub(crate) store: Store<'a, F>,
    pub(crate) uplink: Uplink<'a>,
    pub(crate) lines: Lines<'a>,
    pub(crate) board: B,
}

impl<'a, F: NorFlash, B: Board> Node<'a, F, B> {
    /// Recovers whatever the flash holds. Flash that is blank, or holds other data, is empty.
    ///
    /// The node borrows `flash` only during its own calls, so firmware may use the rest of it.
    #[inline(never)]
    pub fn mount(
        provisioning: Provisioning<'a>,
        flash: &'a RefCell<F>,
        layout: Layout,
        mut board: B,
        memory: &'a mut Memory<impl AsMut<[u8]>>,
    ) -> Result<Self, MountError> {
        layout.check(&*flash.borrow()).map_err(MountError::Layout)?;
        // Each log's id opens with a checksum of the device's name, which ties the flash to it.
        let owner = crc32(provisioning.zone.as_bytes()).to_le_bytes();
        let mut identities = [Identity::default(); 3];
        for identity in &mut identities {
            let random = board.random().ok_or(MountError::NoRandomness)?;
            *identity = core::array::from_fn(|i| *owner.get(i).unwrap_or(&random[i])).into();
        }
        let mut node = Self::new(provisioning, (flash, layout), board, memory, identities);
        node.store.recover().map_err(MountError::Storage)?;
        for log in [LogName::Inbox, OUTBOX] {
            if !node.store.view(log).log().0.starts_with(&owner) {
                return Err(MountError::OtherDevice);
            }
        }
        Ok(node)
    }

    /// Apart from `mount`, so that the copies made on the way are off the stack during recovery.
    #[inline(never)]
    fn new(
        provisioning: Provisioning<'a>,
        (flash, layout): (&'a RefCell<F>, Layout),
        board: B,
        memory: &'a mut Memory<impl AsMut<[u8]>>,
        identities: [Identity; 3],
    ) -> Self {
        let Memory {
            frames: [receive, send],
            line,
            scratch,
            index,
        } = memory;
        Self {
            provisioning,
            store: Store::new(flash, layout, (scratch, index.as_mut()), identities),
            uplink: Uplink::new(provisioning.key, [receive, send]),
            lines: Lines::new(line),
            board,
        }
    }

    /// Does a step of the link's work. It returns false when there was none, and may then be left
    /// until input comes, a fact is appended, or a tenth of a second has passed.
    ///
    /// The port should buffer 1.5 KiB of input. If it overflows, the link starts a new session.
    #[inline(never)]
    pub fn poll_link<P: Port>(&mut self, port: &mut P) -> Result<bool, P::Error> {
        self.uplink.poll(
            port,
            &mut self.board,
            (&mut self.store, self.provisioning.zone),
        )
    }

    /// Keeps a fact durably. Its zones and its time have the same defaults as in a line.
    pub fn append(&mut self, draft: &Draft<'_>) -> Result<Appended, Refusal> {
        let mut out = [0; FACT_BYTES_MAX];
        let fact = self.defaults().apply(*draft).encode(&mut out, &mut [])?;
        self.keep(&fact)
    }

    /// Shows `visit` up to `limit` things from the inbox, after the last one confirmed.
    pub fn fetch(
        &mut self,
        limit: usize,
        mut visit: impl FnMut(Fetched<'_>),
    ) -> Result<(), Refusal> {
        self.store.recover()?;
        let request = Fetch {
            stream: STREAM,
            log: LogName::Inbox,
            consumer: Some(CONSUMER),
            after: None,
            filter: None,
            items_max: limit,
            bytes_max: usize::MAX,
        };
        request.read(&mut self.store, |item| {
            visit(match item {
                fetch::Fetched::Fact(record, fact) => Fetched::Fact(record.position.offset, fact),
                fetch::Fetched::Gap(gap) => Fetched::Gap(gap.first..=gap.last, gap.reason.name()),
            })
        })?;
        Ok(())
    }

    /// Durably notes that the inbox is dealt with through `offset`, and returns the cursor.
    pub fn confirm(&mut self, offset: Offset) -> Result<Offset, Refusal> {
        self.store.recover()?;
        consumer()?.confirm(&mut self.store, Receipt::Offset(offset))
    }

    /// How the node is doing. It reads no flash.
    pub fn status(&self) -> Status {
        let (outbox, inbox) = (self.store.view(OUTBOX), self.store.view(LogName::Inbox));
        let taken =
            state::waiting_after(self.store.rows(), STREAM, GATEWAY).max(self.uplink.confirmed());
        let read = consumer()
            .ok()
            .and_then(|consumer| consumer.cursor(self.store.rows()));
        Status {
            is_linked: self.uplink.is_up(),
            waiting: outbox.head().offset.since(taken),
            unread: inbox
                .head()
                .offset
                .since(read.unwrap_or(inbox.base().offset)),
        }
    }

    pub(crate) fn defaults(&mut self) -> Defaults<'a> {
        let mut defaults = Defaults::new(self.provisioning.zone);
        defaults.to_zone = Some(self.provisioning.to_zone);
        defaults.now_unix_ms = self.board.unix_ms();
        defaults
    }

    #[inline(never)]
    pub(crate) fn keep(&mut self, fact: &Fact<'_>) -> Result<Appended, Refusal> {
        self.store.recover()?;
        self.store.unix_ms = self.board.unix_ms();
        let appended = zone::append(&mut self.store, &routes(self.provisioning.zone), fact)?;
        self.store.commit()?;
        Ok(Appended {
            offset: appended.offset,
            duplicate: appended.duplicate,
        })
    }
}

/// The inbox's one consumer, which the instrument and the firmware share.
fn consumer() -> Result<Consumer<'static>, Refusal> {
    Consumer::new(STREAM, LogName::Inbox, CONSUMER)
}
