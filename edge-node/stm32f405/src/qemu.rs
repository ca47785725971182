//! Stand-ins for the two peripherals that QEMU lacks, served by the host through semihosting.

use core::ffi::CStr;

use cortex_m_semihosting::{nr::open, syscall};
use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_read, check_write,
};
use stm32f4::stm32f405::{FLASH, RCC, RNG};

use crate::layout::{self, FLASH_BYTES};

struct File(usize);

impl File {
    fn open(path: &CStr, mode: usize) -> Self {
        // SAFETY: the path is terminated, and outlives the call.
        Self(unsafe { syscall!(OPEN, path.as_ptr(), mode, path.count_bytes()) })
    }

    fn len(&self) -> usize {
        // SAFETY: no memory is passed.
        unsafe { syscall!(FLEN, self.0) }
    }

    fn seek(&self, offset: u32) -> Result<(), NorFlashErrorKind> {
        // SAFETY: no memory is passed.
        succeeded(unsafe { syscall!(SEEK, self.0, offset) })
    }

    fn read(&self, bytes: &mut [u8]) -> Result<(), NorFlashErrorKind> {
        // SAFETY: the host writes only within `bytes`.
        succeeded(unsafe { syscall!(READ, self.0, bytes.as_mut_ptr(), bytes.len()) })
    }

    fn write(&self, bytes: &[u8]) -> Result<(), NorFlashErrorKind> {
        // SAFETY: the host reads only within `bytes`.
        succeeded(unsafe { syscall!(WRITE, self.0, bytes.as_ptr(), bytes.len()) })
    }

    fn blank(&self, from: u32, to: u32) -> Result<(), NorFlashErrorKind> {
        static BLANK: [u8; 512] = [0xff; _];
        self.seek(from)?;
        (from..to)
            .step_by(BLANK.len())
            .try_for_each(|_| self.write(&BLANK))
    }
}

fn succeeded(status: usize) -> Result<(), NorFlashErrorKind> {
    if status == 0 {
        Ok(())
    } else {
        Err(NorFlashErrorKind::Other)
    }
}

/// The flash, as the file `flash.img` in QEMU's working folder.
pub struct Flash(File);

impl Flash {
    pub fn new(_: FLASH) -> Self {
        // Only this mode creates a file without emptying one that exists.
        File::open(c"flash.img", open::RW_APPEND_BINARY);
        let file = File::open(c"flash.img", open::RW_BINARY);
        // If this fails, so does the node's first read, which it reports.
        _ = file.blank(file.len() as u32, FLASH_BYTES as u32);
        Self(file)
    }
}

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        self.0.seek(offset)?;
        self.0.read(bytes)
    }

    fn capacity(&self) -> usize {
        FLASH_BYTES
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = layout::WRITE_BYTES;
    const ERASE_SIZE: usize = layout::SMALL_SECTOR_BYTES as usize;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        layout::sector_number(from, to).ok_or(NorFlashErrorKind::NotAligned)?;
        self.0.blank(from, to)
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        self.0.seek(offset)?;
        self.0.write(bytes)
    }
}

pub struct Rng(File);

impl Rng {
    pub fn new(_: RNG, _: &RCC) -> Self {
        Self(File::open(c"/dev/urandom", open::R_BINARY))
    }

    pub fn bytes(&mut self) -> Option<[u8; 32]> {
        let mut bytes = [0; 32];
        self.0.read(&mut bytes).ok().map(|()| bytes)
    }
}
