//! A device that owns its flash, run by a loop like the firmware's. The flash takes time.

use bsfg_edge::{Appended, Draft, Memory, Refusal};
use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};

use super::gateway::Gateway;
use super::{Device, Flash, id, object};

/// The longest erase of the STM32F405, 2 s for 128 KiB, in proportion.
const ERASED_BYTES_PER_MS: u32 = 64;

/// The board's flash, which stalls the processor while it erases.
pub struct Stalling<'a, const UNIT: usize>(&'a Device<UNIT>);

pub struct Firmware<'a, const UNIT: usize> {
    pub device: bsfg_edge::Device<'a, Stalling<'a, UNIT>, &'a Device<UNIT>>,
    pub board: &'a Device<UNIT>,
    from_gateway: Vec<u8>,
}

impl<const UNIT: usize> Device<UNIT> {
    /// Runs `test` on a freshly mounted device. `None` if the power failed while it was mounting.
    pub fn try_run<R>(&self, test: impl FnOnce(&mut Firmware<'_, UNIT>) -> R) -> Option<R> {
        let mut memory = Memory::new(vec![0; self.index_bytes]);
        let (provisioning, flash) = (self.provisioning(), Stalling(self));
        let device = bsfg_edge::Device::mount(provisioning, flash, self.layout, self, &mut memory);
        assert!(
            device.is_ok() || self.flash.borrow().is_off,
            "{:?}",
            device.err()
        );
        Some(test(&mut Firmware {
            device: device.ok()?,
            board: self,
            from_gateway: Vec::new(),
        }))
    }

    pub fn run<R>(&self, test: impl FnOnce(&mut Firmware<'_, UNIT>) -> R) -> R {
        self.try_run(test).unwrap()
    }
}

impl<const UNIT: usize> Firmware<'_, UNIT> {
    /// Lets 10 ms pass on the link. The device is called only for input, or when it has asked to be.
    pub fn step(&mut self, gateway: &mut Gateway) {
        self.board.now_ms.update(|now_ms| now_ms + 10);
        let mut output = Vec::new();
        for calls in 0.. {
            assert!(calls < 100, "the device never rests");
            let taken = self.device.receive(&self.from_gateway);
            self.from_gateway.drain(..taken);
            if self.device.deadline_ms() <= self.board.now_ms.get() {
                output.extend(self.device.output());
                self.device.consume(usize::MAX);
                self.device
                    .serve_instrument(&[], &mut &mut [0; 16][..])
                    .unwrap();
            } else if self.from_gateway.is_empty() {
                break;
            }
        }
        self.from_gateway = gateway.exchange(&output, self.board.now_ms.get());
    }

    #[track_caller]
    pub fn until(&mut self, gateway: &mut Gateway, is_done: impl Fn(&Self, &Gateway) -> bool) {
        for steps in 0.. {
            if is_done(self, gateway) {
                return;
            }
            assert!(
                steps < 100_000,
                "stuck at {:?} after {:?}",
                self.device.status(),
                (
                    gateway.sessions,
                    gateway.faults.last(),
                    gateway.received(),
                    gateway.report,
                    &gateway.zone.alerts
                )
            );
            self.step(gateway);
        }
    }

    #[track_caller]
    pub fn drain(&mut self, gateway: &mut Gateway) {
        self.until(gateway, |it, _| {
            it.device.status().is_linked && it.device.status().waiting == 0
        });
    }

    pub fn maintain(&mut self) {
        while self.device.maintain() {}
    }

    /// Appends the reading of this number, whose encoding is exactly `bytes` long.
    pub fn append(&mut self, number: u64, bytes: usize) -> Result<Appended, Refusal> {
        (self.device).append(&Draft::new(&id(number), "t:1", "is", &object(bytes)))
    }

    /// Appends readings from this number until the outbox is full, and returns the next number.
    pub fn fill(&mut self, first: u64, bytes: usize) -> u64 {
        let is_refused = |&number: &u64| {
            self.maintain();
            let refusal = self.append(number, bytes).err();
            refusal
                .inspect(|it| assert_eq!(it.code(), "stream_full"))
                .is_some()
        };
        (first..).find(is_refused).unwrap()
    }
}

impl<const UNIT: usize> ErrorType for Stalling<'_, UNIT> {
    type Error = NorFlashErrorKind;
}

impl<const UNIT: usize> ReadNorFlash for Stalling<'_, UNIT> {
    const READ_SIZE: usize = Flash::<UNIT>::READ_SIZE;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        self.0.flash.borrow_mut().read(offset, bytes)
    }

    fn capacity(&self) -> usize {
        self.0.flash.borrow().capacity()
    }
}

impl<const UNIT: usize> NorFlash for Stalling<'_, UNIT> {
    const WRITE_SIZE: usize = UNIT;
    const ERASE_SIZE: usize = Flash::<UNIT>::ERASE_SIZE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        let stall_ms = u64::from((to - from) / ERASED_BYTES_PER_MS);
        self.0.now_ms.update(|now_ms| now_ms + stall_ms);
        self.0.flash.borrow_mut().erase(from, to)
    }

    /// A word takes at most 100 µs.
    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        (self.0.now_ms).update(|now_ms| now_ms + bytes.len() as u64 / 40);
        self.0.flash.borrow_mut().write(offset, bytes)
    }
}

/// It compiles only if a device can move to another thread.
const _: fn(bsfg_edge::Device<'static, Flash<4>, ()>) -> Box<dyn Send> = |it| Box::new(it);
