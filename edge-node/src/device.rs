//! The device: what firmware mounts, appends to, reads from, and moves the link's bytes for.

use core::cell::RefCell;

use bsfg_core::fact::{FactError, line::Defaults};
use bsfg_core::journal::Identity;
use bsfg_core::link::clock;
use bsfg_core::route::LogName;
use bsfg_core::zone::consumer::Receipt;
use bsfg_core::zone::fetch::{self, Fetch};
use bsfg_core::zone::{self, Host};
use embedded_storage::nor_flash::NorFlash;

use crate::index::WINDOWED_BYTES_MIN;
use crate::instrument::InstrumentPort;
use crate::memory::Buffers;
use crate::store::{CONSUMER, OUTBOX, STREAM, Store, consumer, owner, routes};
use crate::uplink::Uplink;
use crate::{
    Appended, Board, Draft, FACT_BYTES_MAX, Fact, Fetched, Layout, Memory, MountError, Offset,
    Provisioning, Refusal, Status,
};

/// An append that meets a worn spot tries the next, so that an instrument need not.
const APPEND_ATTEMPTS: usize = 3;

/// A device's zone. It owns its flash, does no other I/O, and waits for nothing but that flash.
///
/// Give it what comes from the gateway, send what it gives, and call again when input comes or by
/// [`deadline_ms`](Self::deadline_ms). The [crate's front page](crate) has the loop.
// Its larger functions are never inlined: a caller would hold the sum of their stack frames.
pub struct Device<'a, F, B> {
    pub(crate) provisioning: Provisioning<'a>,
    pub(crate) store: Store<'a, F>,
    pub(crate) uplink: Uplink<'a>,
    pub(crate) port: InstrumentPort<'a>,
    pub(crate) board: B,
}

// SAFETY: only its references to the flash's cell keep it from being `Send`. `mount` makes that cell
// in memory which the device borrows exclusively, so they all move together. `Node` shares a cell
// with its caller, but is not `Send` and keeps its device within this crate.
#[expect(unsafe_code)]
unsafe impl<F: Send, B: Send> Send for Device<'_, F, B> {}

impl<'a, F: NorFlash, B: Board> Device<'a, F, B> {
    /// Recovers whatever the flash holds. Flash that is blank, or holds other data, is empty.
    pub fn mount(
        provisioning: Provisioning<'a>,
        flash: F,
        layout: Layout,
        board: B,
        memory: &'a mut Memory<impl AsMut<[u8]>, F>,
    ) -> Result<Self, MountError> {
        let flash = &*memory.flash.insert(RefCell::new(flash));
        let lent = (&mut memory.buffers, memory.index.as_mut());
        Self::mount_cell(provisioning, (flash, layout), board, lent)
    }

    #[inline(never)]
    pub(crate) fn mount_cell(
        provisioning: Provisioning<'a>,
        (flash, layout): (&'a RefCell<F>, Layout),
        mut board: B,
        (buffers, index): (&'a mut Buffers, &'a mut [u8]),
    ) -> Result<Self, MountError> {
        layout.check(&*flash.borrow()).map_err(MountError::Layout)?;
        if layout.has_window && index.len() < WINDOWED_BYTES_MIN {
            return Err(MountError::Layout("it needs an index of at least 80 bytes"));
        }
        let owner = owner(provisioning.zone);
        let (mut identities, mut run) = ([Identity::default(); 3], 0);
        for identity in &mut identities {
            let random = board.random().ok_or(MountError::NoRandomness)?;
            *identity = core::array::from_fn(|i| *owner.get(i).unwrap_or(&random[i])).into();
            // An identity leaves these bytes unused.
            run = u64::from_le_bytes(*random.last_chunk().unwrap_or(&[0; _]));
        }
        let lent = (buffers, index);
        let mut device = Self::new(
            provisioning,
            (flash, layout),
            board,
            lent,
            (identities, run),
        );
        device.store.tick(&mut device.board);
        device.store.mount(flash, owner)?;
        Ok(device)
    }

    /// Apart from `mount`, so that the copies made on the way are off the stack during recovery.
    #[inline(never)]
    fn new(
        provisioning: Provisioning<'a>,
        (flash, layout): (&'a RefCell<F>, Layout),
        mut board: B,
        (buffers, index): (&'a mut Buffers, &'a mut [u8]),
        (identities, run): ([Identity; 3], u64),
    ) -> Self {
        let [receive, send] = &mut buffers.frames;
        Self {
            provisioning,
            store: Store::new(flash, layout, (&mut buffers.scratch, index), identities),
            uplink: Uplink::new(provisioning.key, [receive, send], board.now_ms()),
            port: InstrumentPort::new(&mut buffers.line, run),
            board,
        }
    }

    /// Takes bytes from the gateway, up to the end of a frame, and says how many. It takes none
    /// while it has [`output`](Self::output), so keep the rest for later.
    ///
    /// Buffer 1.5 KiB of input. If any is lost, the link starts a new session.
    #[inline(never)]
    pub fn receive(&mut self, input: &[u8]) -> usize {
        self.store.tick(&mut self.board);
        let zone = (&mut self.store, self.provisioning.zone);
        self.uplink.receive(input, &mut self.board, zone)
    }

    /// Does what has become due, and gives the bytes that wait to go to the gateway. They stay as
    /// they are until they are [consumed](Self::consume).
    #[inline(never)]
    pub fn output(&mut self) -> &[u8] {
        self.store.tick(&mut self.board);
        self.store.keep_ledger();
        self.uplink.speak(&mut self.board, &mut self.store);
        self.uplink.output()
    }

    /// Notes that the first `len` bytes of the output have gone.
    pub fn consume(&mut self, len: usize) {
        self.uplink.consume(len);
    }

    /// The tick of [`Board::now_ms`] by which to call [`output`](Self::output) again, and
    /// [`serve_instrument`](Self::serve_instrument) if there is one. Any other call may bring it nearer.
    pub fn deadline_ms(&self) -> u64 {
        let due = [self.store.ledger.due_ms(), self.port.due_ms()];
        (due.into_iter().flatten()).fold(self.uplink.deadline_ms(&self.store), u64::min)
    }

    /// Erases a sector that will soon be needed, if there is one, and says whether to call again.
    ///
    /// Call it when a stall costs least. If it is called until it says no, the next append erases
    /// nothing, provided that the outbox has sectors of 32 KiB or more and none fails.
    #[inline(never)]
    pub fn maintain(&mut self) -> bool {
        let has_worked = self.store.erase_ahead();
        self.uplink.is_stirred |= has_worked;
        has_worked
    }

    /// Keeps a fact durably. Its zones and its time have the same defaults as in a line.
    pub fn append(&mut self, draft: &Draft<'_>) -> Result<Appended, Refusal> {
        let mut out = [0; FACT_BYTES_MAX];
        let fact = self.defaults().apply(*draft).encode(&mut out, &mut [])?;
        let len = fact.as_bytes().len();
        self.keep(&mut out, len)
    }

    /// Shows `visit` up to `limit` things from the inbox, after the last one confirmed. Its second
    /// argument says that the fact has been delivered before, as after a restore or a rewind.
    ///
    /// A fact that is past its `valid_for_ms` is shown as a gap. After a restart, one that has that
    /// field waits until the device has been told the time, and those behind it wait too.
    pub fn fetch(
        &mut self,
        limit: usize,
        mut visit: impl FnMut(Fetched<'_>, bool),
    ) -> Result<(), Refusal> {
        self.read_inbox(limit, &mut visit).map(drop)
    }

    /// As `fetch`, and says whether it stopped for want of the time.
    #[inline(never)]
    pub(crate) fn read_inbox(
        &mut self,
        limit: usize,
        visit: &mut dyn FnMut(Fetched<'_>, bool),
    ) -> Result<bool, Refusal> {
        self.prepare()?;
        let request = Fetch {
            stream: STREAM,
            log: LogName::Inbox,
            consumer: Some(CONSUMER),
            after: None,
            filter: None,
            items_max: limit,
            bytes_max: usize::MAX,
        };
        let expects_time = self.store.unix_ms().is_none() && !self.uplink.has_met_gateway;
        let mut awaits_time = false;
        request.read(&mut self.store, |item| match item {
            _ if awaits_time => {}
            fetch::Fetched::Fact(_, fact) if expects_time && fact.valid_for_ms().is_some() => {
                awaits_time = true;
            }
            fetch::Fetched::Fact(record, fact) => visit(
                Fetched::Fact(record.position.offset, fact),
                record.stamp.is_redelivered(),
            ),
            fetch::Fetched::Gap(gap) => {
                visit(Fetched::Gap(gap.first..=gap.last, gap.reason.name()), false);
            }
        })?;
        Ok(awaits_time)
    }

    /// Durably notes that the inbox is dealt with through `offset`, and returns the cursor.
    pub fn confirm(&mut self, offset: Offset) -> Result<Offset, Refusal> {
        self.prepare()?;
        consumer()?.confirm(&mut self.store, Receipt::Offset(offset))
    }

    /// How the device is doing. It reads no flash.
    pub fn status(&self) -> Status {
        let (outbox, inbox) = (
            self.store.committed(OUTBOX),
            self.store.committed(LogName::Inbox),
        );
        let read = consumer().ok().and_then(|it| it.cursor(self.store.rows()));
        Status {
            is_linked: self.uplink.is_up(),
            waiting: outbox.head().offset.since(self.uplink.taken(&self.store)),
            unread: (inbox.head().offset).since(read.unwrap_or(inbox.base().offset)),
        }
    }

    pub(crate) fn defaults(&self) -> Defaults<'a> {
        let mut defaults = Defaults::new(self.provisioning.zone);
        defaults.to_zone = Some(self.provisioning.to_zone);
        defaults
    }

    /// Keeps the fact that is encoded in `buffer[..len]`.
    #[inline(never)]
    pub(crate) fn keep(&mut self, buffer: &mut [u8], len: usize) -> Result<Appended, Refusal> {
        self.store.tick(&mut self.board);
        let fact = self.with_time(buffer, len)?;
        let mut attempts = 1;
        loop {
            match self.commit(&fact) {
                Err(Refusal::StorageFailed)
                    if attempts < APPEND_ATTEMPTS && !self.store.is_outbox_stuck() =>
                {
                    attempts += 1;
                }
                outcome => return outcome,
            }
        }
    }

    /// The board's own time goes in at once. The gateway's is better when the fact is served, and
    /// so is given now only to one that is not to be served, or that counts from it.
    fn with_time<'b>(&self, buffer: &'b mut [u8], len: usize) -> Result<Fact<'b>, FactError> {
        let fact = Fact::decode_stored(&buffer[..len])?;
        let is_due = fact.valid_for_ms().is_some() || fact.to_zone() == self.provisioning.zone;
        let unix_ms = (self.store.board_unix_ms).or(self.store.unix_ms().filter(|_| is_due));
        let len = unix_ms.map_or(len, |unix_ms| clock::date(buffer, len, unix_ms));
        Fact::decode_stored(&buffer[..len])
    }

    fn commit(&mut self, fact: &Fact<'_>) -> Result<Appended, Refusal> {
        self.prepare()?;
        let appended = zone::append(&mut self.store, &routes(self.provisioning.zone), fact)?;
        self.store.commit()?;
        Ok(Appended {
            offset: appended.offset,
            duplicate: appended.duplicate,
        })
    }

    /// Comes before each call that uses the logs, any of which may give the link something to say.
    fn prepare(&mut self) -> Result<(), Refusal> {
        self.uplink.is_stirred = true;
        self.store.tick(&mut self.board);
        Ok(self.store.recover()?)
    }
}
