//! `bsfg_board`, as the node's flash and its board.
//!
//! The caller of `bsfg_mount` vouches for these functions and strings, for as long as the node lives.

use core::ffi::{CStr, c_char, c_void};

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Board {
    context: *mut c_void,
    now_ms: extern "C" fn(*mut c_void) -> u64,
    random: extern "C" fn(*mut c_void, *mut u8) -> bool,
    read: extern "C" fn(*mut c_void, u32, *mut u8, usize) -> bool,
    program: extern "C" fn(*mut c_void, u32, *const u8, usize) -> bool,
    erase: extern "C" fn(*mut c_void, u32, u32) -> bool,
    pub flash_bytes: u32,
    pub write_unit: u32,
    rated_cycles: u32,
    version: CText,
    reset_cause: CText,
}

/// A C string, or null. Only C makes one, and the header has it keep the string alive.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct CText(*const c_char);

impl CText {
    /// Null is the empty text. `None` if it is not UTF-8.
    pub fn get(&self) -> Option<&str> {
        if self.0.is_null() {
            return Some("");
        }
        // SAFETY: it is a terminated string that outlives whatever holds it.
        unsafe { CStr::from_ptr(self.0) }.to_str().ok()
    }

    fn or<'a>(&'a self, default: &'a str) -> &'a str {
        self.get().filter(|it| !it.is_empty()).unwrap_or(default)
    }
}

impl bsfg_edge::Board for Board {
    fn now_ms(&mut self) -> u64 {
        (self.now_ms)(self.context)
    }

    fn random(&mut self) -> Option<[u8; 32]> {
        let mut bytes = [0; _];
        (self.random)(self.context, bytes.as_mut_ptr()).then_some(bytes)
    }

    fn version(&self) -> &str {
        self.version.or(env!("CARGO_PKG_VERSION"))
    }

    fn reset_cause(&self) -> &str {
        self.reset_cause.or("unknown")
    }

    fn rated_cycles(&self) -> Option<u32> {
        Some(self.rated_cycles).filter(|&cycles| cycles > 0)
    }
}

impl ErrorType for Board {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Board {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        succeeded((self.read)(self.context, offset, start, len))
    }

    fn capacity(&self) -> usize {
        self.flash_bytes as usize
    }
}

/// The true sizes are known only at run time, and come with the layout.
impl NorFlash for Board {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = 1;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        succeeded((self.erase)(self.context, from, to - from))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        let (start, len) = (bytes.as_ptr(), bytes.len());
        succeeded((self.program)(self.context, offset, start, len))
    }
}

fn succeeded(is_done: bool) -> Result<(), NorFlashErrorKind> {
    is_done.then_some(()).ok_or(NorFlashErrorKind::Other)
}
