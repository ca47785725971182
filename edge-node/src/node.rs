//! A [`Device`] that works its own ports, on a flash that it shares.

use core::{cell::RefCell, marker::PhantomData, ops::Range};

use embedded_storage::nor_flash::NorFlash;

use crate::instrument::first_line;
use crate::{
    Appended, Board, Device, Draft, Fetched, Layout, Memory, MountError, Offset, Port,
    Provisioning, Refusal, Status,
};

/// A [`Device`] for firmware with one loop and `embedded_io` ports. It never waits for input; call
/// its `poll` functions in that loop.
pub struct Node<'a, F, B> {
    pub(crate) device: Device<'a, F, B>,
    from_gateway: Input,
    from_instrument: Input,
    /// The caller keeps a reference to the flash's cell, so the device must stay on its thread.
    shared: PhantomData<&'a RefCell<F>>,
}

impl<'a, F: NorFlash, B: Board> Node<'a, F, B> {
    /// As [`Device::mount`]. The node borrows `flash` only during its own calls, so firmware may
    /// use the rest of it.
    pub fn mount(
        provisioning: Provisioning<'a>,
        flash: &'a RefCell<F>,
        layout: Layout,
        board: B,
        memory: &'a mut Memory<impl AsMut<[u8]>>,
    ) -> Result<Self, MountError> {
        let lent = (&mut memory.buffers, memory.index.as_mut());
        Ok(Self {
            device: Device::mount_cell(provisioning, (flash, layout), board, lent)?,
            from_gateway: Input::default(),
            from_instrument: Input::default(),
            shared: PhantomData,
        })
    }

    /// Does a step of the link's work. It returns false when there was none, and may then be left
    /// until input comes, a fact is appended, or a tenth of a second has passed.
    ///
    /// The port should buffer 1.5 KiB of input. If it overflows, the link starts a new session.
    pub fn poll_link<P: Port>(&mut self, port: &mut P) -> Result<bool, P::Error> {
        let taken = self.device.receive(self.from_gateway.fill(port)?);
        self.from_gateway.unused.start += taken;
        if taken == 0 && self.device.output().is_empty() {
            return Ok(false);
        }
        while !self.device.uplink.output().is_empty() && port.write_ready()? {
            let sent = port.write(self.device.uplink.output())?;
            self.device.consume(sent);
        }
        Ok(true)
    }

    /// Takes what the instrument has sent, and answers a line once it is whole. It returns false
    /// when there was nothing to do. It waits while it writes a reply.
    pub fn poll_instrument<P: Port>(&mut self, port: &mut P) -> Result<bool, P::Error> {
        let input = first_line(self.from_instrument.fill(port)?);
        let (len, served) = (input.len(), self.device.serve_instrument(input, port));
        self.from_instrument.unused.start += len;
        served.map(|taken| taken > 0)
    }

    /// As [`Device::append`].
    pub fn append(&mut self, draft: &Draft<'_>) -> Result<Appended, Refusal> {
        self.device.append(draft)
    }

    /// As [`Device::fetch`], without the mark of a redelivery.
    pub fn fetch(
        &mut self,
        limit: usize,
        mut visit: impl FnMut(Fetched<'_>),
    ) -> Result<(), Refusal> {
        self.device.fetch(limit, |item, _| visit(item))
    }

    /// As [`Device::confirm`].
    pub fn confirm(&mut self, offset: Offset) -> Result<Offset, Refusal> {
        self.device.confirm(offset)
    }

    /// As [`Device::status`].
    pub fn status(&self) -> Status {
        self.device.status()
    }
}

/// Bytes that were read from a port and are not yet used.
#[derive(Default)]
struct Input {
    bytes: [u8; 32],
    unused: Range<usize>,
}

impl Input {
    /// Empty if the port has nothing now. It never waits.
    fn fill<P: Port>(&mut self, port: &mut P) -> Result<&[u8], P::Error> {
        if self.unused.is_empty() && port.read_ready()? {
            self.unused = 0..port.read(&mut self.bytes)?;
        }
        Ok(&self.bytes[self.unused.clone()])
    }
}
