//! Media that do the worst that [`Storage`] allows, and panic when a journal oversteps it.

mod disk;
mod flash;
mod machine;

pub use machine::{Machine, Trouble};

use std::{cell::RefCell, ops::Range, rc::Rc};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};

use disk::Disk;
use flash::Flash;

trait Medium: Storage {
    /// Leaves what a power cut would.
    fn lose_power(&mut self);

    /// Puts other bytes in the place of a segment's, or deletes it.
    fn replace(&mut self, segment: u64, bytes: Option<Vec<u8>>);

    fn image(&self) -> Image;

    /// The stored bytes of a segment that exists.
    fn bytes(&mut self, segment: u64) -> &mut Vec<u8>;

    /// The segments that exist and have not been given up.
    fn live(&self) -> Range<u64>;
}

/// A handle on one journal's medium. Clones share it, so it outlives the journal that wrote it.
#[derive(Clone)]
pub struct Drive(Rc<RefCell<Mounted>>);

struct Mounted {
    medium: Box<dyn Medium>,
    needs_mount: bool,
    /// Its writer cannot know that until it has failed, and mounted again.
    has_lost_newest: bool,
}

/// The segments of a drive at one moment, as a backup holds them.
pub type Image = Vec<(u64, Vec<u8>)>;

impl Drive {
    /// A blank disk, or blank NOR flash if `geometry` is in order.
    pub fn new(machine: &Machine, geometry: Geometry) -> Self {
        if geometry.in_order {
            Self::of(Flash::new(machine.clone(), geometry))
        } else {
            Self::from_image(machine, Image::new())
        }
    }

    /// A disk that holds `image`.
    pub fn from_image(machine: &Machine, image: Image) -> Self {
        Self::of(Disk::new(machine.clone(), image, true))
    }

    /// As [`from_image`](Self::from_image), for a table, which a full disk does not stop.
    pub fn set_aside(machine: &Machine, image: Image) -> Self {
        Self::of(Disk::new(machine.clone(), image, false))
    }

    fn of(medium: impl Medium + 'static) -> Self {
        Self(Rc::new(RefCell::new(Mounted {
            medium: Box::new(medium),
            needs_mount: true,
            has_lost_newest: false,
        })))
    }

    pub fn image(&self) -> Image {
        self.0.borrow().medium.image()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().medium.live().is_empty()
    }

    /// Puts other bytes in the place of a segment's, or deletes it.
    pub fn replace(&self, segment: u64, bytes: Option<Vec<u8>>) {
        let mut mounted = self.0.borrow_mut();
        mounted.has_lost_newest |= bytes.is_none() && segment + 1 == mounted.medium.live().end;
        mounted.medium.replace(segment, bytes);
    }

    pub fn lose_power(&self) {
        let mut mounted = self.0.borrow_mut();
        mounted.medium.lose_power();
        mounted.needs_mount = true;
    }

    /// Inverts the bits of `mask` in one stored byte.
    pub fn flip(&self, segment: u64, at: usize, mask: u8) {
        self.0.borrow_mut().medium.bytes(segment)[at] ^= mask;
    }

    fn change(
        &self,
        change: impl FnOnce(&mut dyn Medium) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let mut mounted = self.0.borrow_mut();
        change(&mut *mounted.medium).inspect_err(|_| mounted.needs_mount = true)
    }

    fn check_mounted(&self) -> Result<(), StorageError> {
        let mut mounted = self.0.borrow_mut();
        assert!(!mounted.needs_mount, "a write without a mount");
        mounted.needs_mount = mounted.has_lost_newest;
        if mounted.has_lost_newest {
            Err(StorageError::Failed)
        } else {
            Ok(())
        }
    }
}

impl Segments for Drive {
    fn geometry(&self) -> Geometry {
        self.0.borrow().medium.geometry()
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.0.borrow_mut().medium.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.0.borrow_mut().medium.extent(segment)
    }
}

impl Storage for Drive {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        let mut mounted = self.0.borrow_mut();
        let segments = mounted.medium.mount();
        mounted.needs_mount = segments.is_err();
        mounted.has_lost_newest = false;
        segments
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.check_mounted()?;
        let live = self.0.borrow().medium.live();
        let is_next = live.is_empty() || segment == live.end || segment + 1 == live.end;
        assert!(is_next, "segment {segment} was created after {live:?}");
        self.change(|medium| medium.create(segment))
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.check_mounted()?;
        let live = self.0.borrow().medium.live();
        assert_eq!(segment + 1, live.end, "a write to an older segment");
        self.change(|medium| medium.write(segment, at, bytes))
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.check_mounted()?;
        self.change(|medium| medium.sync())
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        let live = self.0.borrow().medium.live();
        assert!(
            live.is_empty() || segment <= live.start,
            "segment {segment} is not the oldest"
        );
        self.change(|medium| medium.erase(segment))
    }
}
