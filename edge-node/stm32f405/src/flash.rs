//! The internal flash, programmed a word at a time, which needs the 2.7 V that `power` ensures.

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_read, check_write,
};
use stm32f4::stm32f405::FLASH;

use crate::layout::{self, FLASH_ADDRESS, FLASH_BYTES};

/// The flags for an operation, write protection, alignment, parallelism or sequence error.
const ERROR_FLAGS: u32 = 0xf2;

pub struct Flash(FLASH);

impl Flash {
    pub fn new(registers: FLASH) -> Self {
        Self(registers)
    }

    /// Runs one operation, and leaves the flash locked against stray writes.
    fn operate(&mut self, start: impl FnOnce(&FLASH)) -> Result<(), NorFlashErrorKind> {
        if self.0.cr().read().lock().is_locked() {
            self.0.keyr().write(|w| w.key().set(0x4567_0123));
            self.0.keyr().write(|w| w.key().set(0xcdef_89ab));
        }
        // SAFETY: writing ones to these flags clears them.
        self.0.sr().write(|w| unsafe { w.bits(ERROR_FLAGS) });
        start(&self.0);
        cortex_m::asm::dsb();
        while self.0.sr().read().bsy().is_busy() {}
        self.0.cr().write(|w| w.lock().locked());
        match self.0.sr().read().bits() & ERROR_FLAGS {
            0 => Ok(()),
            _ => Err(NorFlashErrorKind::Other),
        }
    }
}

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        for (address, byte) in (FLASH_ADDRESS + offset..).zip(bytes) {
            // SAFETY: the range was checked, and all of the flash is readable.
            *byte = unsafe { (address as *const u8).read_volatile() };
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        FLASH_BYTES
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = layout::WRITE_BYTES;
    const ERASE_SIZE: usize = layout::SMALL_SECTOR_BYTES as usize;

    /// Stalls the processor, interrupts included, for up to 2 s. DMA and the timers run on.
    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        let sector = layout::sector_number(from, to).ok_or(NorFlashErrorKind::NotAligned)?;
        self.operate(|flash| {
            // SAFETY: `sector_number` gives only sectors that exist and hold no code.
            flash.cr().write(|w| unsafe {
                w.lock()
                    .unlocked()
                    .psize()
                    .psize32()
                    .ser()
                    .set_bit()
                    .snb()
                    .bits(sector)
            });
            flash.cr().modify(|_, w| w.strt().start());
        })
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        let addresses = (FLASH_ADDRESS + offset..).step_by(Self::WRITE_SIZE);
        addresses
            .zip(bytes.as_chunks().0)
            .try_for_each(|(address, word)| {
                self.operate(|flash| {
                    flash
                        .cr()
                        .write(|w| w.lock().unlocked().psize().psize32().pg().program());
                    // SAFETY: the address is aligned and in flash, and the node's regions hold no Rust object.
                    unsafe { (address as *mut u32).write_volatile(u32::from_le_bytes(*word)) }
                })
            })
    }
}
