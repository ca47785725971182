//! A file that behaves as NOR flash: every write is durable before it returns.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};

use crate::{Layout, Region};

/// Opens the first sector, which holds nothing else.
const MAGIC: &[u8; 16] = b"BSFG flash v1\n\0\0";
const SECTOR_BYTES: u32 = 32 * 1024;
static BLANK: [u8; SECTOR_BYTES as usize] = [0xff; _];

pub struct Image {
    file: File,
    sectors: u32,
}

impl Image {
    /// Opens the image for this process alone, after creating it with `size_mib` if it is absent.
    pub fn open(path: &Path, size_mib: u32) -> io::Result<Self> {
        if !path.try_exists()? {
            create(path, size_mib * (1 << 20) / SECTOR_BYTES)?;
        }
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another node is using it"),
            TryLockError::Error(error) => error,
        })?;
        let mut header = [0; MAGIC.len() + 4];
        match file.read_exact_at(&mut header, 0) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
            _ => {}
        }
        let [magic @ .., a, b, c, d] = header;
        if magic != *MAGIC {
            return Err(io::Error::other(
                "it is not a flash image; name a new file to have one made",
            ));
        }
        let sectors = u32::from_le_bytes([a, b, c, d]);
        if sectors < 16 || file.metadata()?.len() != u64::from(sectors) * u64::from(SECTOR_BYTES) {
            return Err(io::Error::other("its size has changed since it was made"));
        }
        // A process that was killed may have left writes in the page cache.
        file.sync_data()?;
        Ok(Self { file, sectors })
    }

    /// After the header: the table, a quarter for the inbox, and the rest for the outbox.
    pub fn layout(&self) -> Layout {
        let region = |first: u32, sectors| Region::new(first * SECTOR_BYTES, SECTOR_BYTES, sectors);
        let outbox = 3 + self.sectors / 4;
        Layout::new(
            region(outbox, self.sectors - outbox),
            region(3, outbox - 3),
            region(1, 2),
        )
    }

    fn store(&self, offset: u32, bytes: &[u8]) -> Result<(), NorFlashErrorKind> {
        let written = self.file.write_all_at(bytes, offset.into());
        written
            .and_then(|()| self.file.sync_data())
            .map_err(|error| {
                // What could not be synced must not be read back from the cache as if it were.
                _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
                report(error)
            })
    }
}

/// The image gets its name only once it is whole.
fn create(path: &Path, sectors: u32) -> io::Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let write = || {
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&partial)?;
        (0..sectors).try_for_each(|_| file.write_all(&BLANK))?;
        file.write_all_at(&[&MAGIC[..], &sectors.to_le_bytes()].concat(), 0)?;
        file.sync_all()?;
        let (here, flags) = (rustix::fs::CWD, rustix::fs::RenameFlags::NOREPLACE);
        rustix::fs::renameat_with(here, &partial, here, path, flags)?;
        File::open(std::path::absolute(path)?.with_file_name("."))?.sync_all()
    };
    write().inspect_err(|_| _ = std::fs::remove_file(&partial))
}

fn report(error: io::Error) -> NorFlashErrorKind {
    super::say(format_args!("the flash image failed: {error}"));
    NorFlashErrorKind::Other
}

impl ErrorType for Image {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Image {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        self.file
            .read_exact_at(bytes, offset.into())
            .map_err(report)
    }

    fn capacity(&self) -> usize {
        self.sectors as usize * SECTOR_BYTES as usize
    }
}

impl NorFlash for Image {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = SECTOR_BYTES as usize;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        (from..to)
            .step_by(Self::ERASE_SIZE)
            .try_for_each(|offset| self.store(offset, &BLANK))
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        self.store(offset, bytes)
    }
}
