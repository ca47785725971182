//! A 16 MiB serial NOR flash on SPI1, by the few commands that all makers' parts share.
//!
//! PA4 selects it, PA5 is the clock, PA6 comes from it and PA7 goes to it.

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};
use stm32f4::stm32f405::{GPIOA, RCC, SPI1};

use crate::clock::{Clock, settle};

pub const BYTES: u32 = 16 << 20;
const PAGE_BYTES: usize = 256;

const PROGRAM_PAGE: u8 = 0x02;
const READ: u8 = 0x03;
const READ_STATUS: u8 = 0x05;
const ENABLE_WRITE: u8 = 0x06;
const ERASE_4_KIB: u8 = 0x20;
const READ_ID: u8 = 0x9f;
const STATUS_BUSY: u8 = 1;
/// Datasheets allow an erase up to 0.8 s.
const BUSY_MS_MAX: u64 = 2_000;

pub struct SpiNor<'a> {
    spi: SPI1,
    pins: GPIOA,
    clock: &'a Clock,
}

impl<'a> SpiNor<'a> {
    /// Runs the bus in mode 0 at 21 MHz.
    pub fn start(
        spi: SPI1,
        rcc: &RCC,
        pins: GPIOA,
        clock: &'a Clock,
    ) -> Result<Self, &'static str> {
        rcc.ahb1enr().modify(|_, w| w.gpioaen().enabled());
        rcc.apb2enr().modify(|_, w| w.spi1en().enabled());
        settle();
        pins.bsrr().write(|w| w.bs4().set_bit());
        (pins.afrl()).modify(|_, w| w.afrl5().af5().afrl6().af5().afrl7().af5());
        (pins.ospeedr()).modify(|_, w| {
            w.ospeedr4().high_speed();
            w.ospeedr5().high_speed().ospeedr7().high_speed()
        });
        pins.pupdr().modify(|_, w| w.pupdr6().pull_down());
        pins.moder().modify(|_, w| {
            w.moder4().output().moder5().alternate();
            w.moder6().alternate().moder7().alternate()
        });
        spi.cr1().write(|w| {
            w.mstr().set_bit().ssm().set_bit().ssi().set_bit();
            w.br().div4().spe().set_bit()
        });
        let mut flash = Self { spi, pins, clock };
        // A reset of ours does not stop an erase that it had begun.
        match flash.wait().and_then(|()| flash.check_id()) {
            Ok(()) => Ok(flash),
            Err(_) => Err("no serial flash of 16 MiB answers on SPI1"),
        }
    }

    /// Sends `parts`, and then fills `reply`.
    fn transact(&mut self, parts: [&[u8]; 2], reply: &mut [u8]) {
        self.pins.bsrr().write(|w| w.br4().set_bit());
        for &byte in parts.into_iter().flatten() {
            self.exchange(byte);
        }
        reply.fill_with(|| self.exchange(0));
        while self.spi.sr().read().bsy().bit() {}
        self.pins.bsrr().write(|w| w.bs4().set_bit());
    }

    fn exchange(&self, byte: u8) -> u8 {
        self.spi.dr().write(|w| w.dr().set(byte.into()));
        while !self.spi.sr().read().rxne().bit() {}
        self.spi.dr().read().dr().bits() as u8
    }

    /// The last byte of a part's id is the logarithm of its size.
    fn check_id(&mut self) -> Result<(), NorFlashErrorKind> {
        let mut id = [0; 3];
        self.transact([&[READ_ID], &[]], &mut id);
        let is_ours = u32::from(id[2]) == BYTES.ilog2();
        is_ours.then_some(()).ok_or(NorFlashErrorKind::Other)
    }

    fn wait(&mut self) -> Result<(), NorFlashErrorKind> {
        let (mut status, deadline_ms) = ([0], self.clock.now_ms() + BUSY_MS_MAX);
        while self.clock.now_ms() < deadline_ms {
            self.transact([&[READ_STATUS], &[]], &mut status);
            if status[0] & STATUS_BUSY == 0 {
                return Ok(());
            }
        }
        Err(NorFlashErrorKind::Other)
    }

    fn change(&mut self, command: u8, offset: u32, bytes: &[u8]) -> Result<(), NorFlashErrorKind> {
        self.transact([&[ENABLE_WRITE], &[]], &mut []);
        self.transact([&addressed(command, offset), bytes], &mut []);
        self.wait()
    }
}

fn addressed(command: u8, offset: u32) -> [u8; 4] {
    (u32::from(command) << 24 | offset).to_be_bytes()
}

impl ErrorType for SpiNor<'_> {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for SpiNor<'_> {
    const READ_SIZE: usize = 1;

    /// A part that has come loose reads as zeros, which the node would take for damaged facts.
    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        self.transact([&addressed(READ, offset), &[]], bytes);
        self.check_id()
    }

    fn capacity(&self) -> usize {
        BYTES as usize
    }
}

impl NorFlash for SpiNor<'_> {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = 4096;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        let mut sectors = (from..to).step_by(Self::ERASE_SIZE);
        sectors.try_for_each(|offset| self.change(ERASE_4_KIB, offset, &[]))
    }

    /// A command that ran past the end of its page would wrap round to the start.
    fn write(&mut self, mut offset: u32, mut bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        while !bytes.is_empty() {
            let room = PAGE_BYTES - offset as usize % PAGE_BYTES;
            let (page, rest) = bytes.split_at(room.min(bytes.len()));
            self.change(PROGRAM_PAGE, offset, page)?;
            (offset, bytes) = (offset + page.len() as u32, rest);
        }
        Ok(())
    }
}
