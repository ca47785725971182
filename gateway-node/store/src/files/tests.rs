//! The file store on a disk that loses whatever was not synced: bytes, files and folders.

use std::collections::BTreeMap;
use std::io;

use bsfg_core::journal::{Identity, Item, Journal, Stamp, Witness};
use bsfg_core::storage::{StorageError, check_conformance};
use parking_lot::Mutex;

use super::disk::DiskFile;
use super::*;
use crate::Writer;

const SECTOR_BYTES: usize = 512;

/// A name's target: a folder, or the file with this number.
type Names = BTreeMap<PathBuf, Option<usize>>;

#[derive(Default)]
struct State {
    names: Names,
    durable_names: Names,
    /// Each file as it reads, and as it was last synced.
    files: Vec<(Vec<u8>, Vec<u8>)>,
    /// How many more changes succeed.
    fuel: Option<usize>,
}

#[derive(Clone, Default)]
struct Volatile(Arc<Mutex<State>>);

struct VolatileFile(Volatile, usize);

impl Volatile {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        let mut state = self.0.lock();
        match &mut state.fuel {
            Some(0) => return Err(io::Error::other("no power")),
            Some(fuel) => *fuel -= 1,
            None => {}
        }
        change(&mut state)
    }

    /// Each unsynced name and sector survives or not, on its own.
    fn cut_power(&self, random: &mut fastrand::Rng) {
        let state = &mut *self.0.lock();
        let mut kept = Names::new();
        for path in state
            .names
            .keys()
            .chain(state.durable_names.keys())
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
        {
            let names = if random.bool() {
                &state.names
            } else {
                &state.durable_names
            };
            let parent = path.parent().unwrap();
            if let Some(target) = names
                .get(&path)
                .filter(|_| parent == root() || kept.contains_key(parent))
            {
                kept.insert(path, *target);
            }
        }
        for (cached, durable) in &mut state.files {
            let size = if random.bool() {
                cached.len()
            } else {
                durable.len()
            };
            durable.resize(size, 0);
            for (old, new) in durable
                .chunks_mut(SECTOR_BYTES)
                .zip(cached.chunks(SECTOR_BYTES))
            {
                let bytes = if random.bool() {
                    old.len().min(new.len())
                } else {
                    0
                };
                old[..bytes].copy_from_slice(&new[..bytes]);
            }
            cached.clone_from(durable);
        }
        (state.names, state.durable_names, state.fuel) = (kept.clone(), kept, None);
    }
}

impl Disk for Volatile {
    type File = VolatileFile;

    fn open(&self, path: &Path) -> io::Result<VolatileFile> {
        let number = self.0.lock().names.get(path).copied().flatten();
        Ok(VolatileFile(
            self.clone(),
            number.ok_or(ErrorKind::NotFound)?,
        ))
    }

    fn open_to_write(&self, path: &Path, is_new: bool) -> io::Result<VolatileFile> {
        self.change(|state| {
            match state.names.get(path) {
                Some(&Some(number)) if is_new => state.files[number].0.clear(),
                None if is_new && state.names.contains_key(path.parent().unwrap()) => {
                    state.names.insert(path.into(), Some(state.files.len()));
                    state.files.push(Default::default());
                }
                _ => {}
            }
            Ok(())
        })?;
        self.open(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(|state| {
            state
                .names
                .remove(path)
                .map(drop)
                .ok_or(ErrorKind::NotFound.into())
        })
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.change(|state| Ok(state.names.insert(path.into(), None)))
            .map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.change(|state| {
            state
                .durable_names
                .retain(|path, _| path.parent() != Some(folder));
            let inside = state
                .names
                .iter()
                .filter(|(path, _)| path.parent() == Some(folder));
            state
                .durable_names
                .extend(inside.map(|(path, target)| (path.clone(), *target)));
            Ok(())
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        let inside = state
            .names
            .keys()
            .filter(|path| path.parent() == Some(folder));
        Ok(inside
            .map(|path| path.file_name().unwrap().to_string_lossy().into())
            .collect())
    }
}

impl DiskFile for VolatileFile {
    fn read(&self, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(
            &mut self.0.0.lock().files[self.1]
                .0
                .get(at as usize..)
                .unwrap_or_default(),
            buffer,
        )
    }

    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.change(|state| {
            let (file, end) = (&mut state.files[self.1].0, at as usize + bytes.len());
            file.resize(file.len().max(end), 0);
            file[at as usize..end].copy_from_slice(bytes);
            Ok(())
        })
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].0.len() as u64)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.change(|state| {
            let (cached, durable) = &mut state.files[self.1];
            durable.clone_from(cached);
            Ok(())
        })
    }

    fn forget_cache(&self) -> io::Result<()> {
        Ok(())
    }
}

fn root() -> &'static Path {
    Path::new("/data")
}

fn journal(disk: &Volatile, seed: u8) -> Journal<Writer> {
    let files = Arc::new(Files::new(
        disk.clone(),
        root(),
        "logs/operational/inbox",
        0,
    ));
    Journal::new(files.writer(), Identity::from([seed; 20]))
}

fn payload(offset: u64) -> Vec<u8> {
    vec![offset as u8; 100 + offset as usize * 37 % 700]
}

/// Recovers, then commits, rolls and trims until the power goes, noting what was acknowledged.
fn work(
    disk: &Volatile,
    seed: u8,
    acknowledged: &mut u64,
    trimmed: &mut u64,
) -> Result<(), StorageError> {
    let (mut journal, mut scratch) = (journal(disk, seed), [0; 2048]);
    journal.recover(Witness::NONE, &mut scratch)?;
    for round in 0..6 {
        if round % 2 == 1 || !journal.fits(1000) {
            journal.begin_segment()?;
            journal.commit()?;
        }
        if journal.view().segments().count() > 2 {
            *trimmed = journal.oldest_ends(&mut scratch)?.0.0.max(*trimmed);
            journal.erase_oldest(&mut scratch, &mut |_, _| Ok(()))?;
        }
        for _ in 0..3 {
            let offset = journal.staged().head().offset.next();
            journal.append(Stamp::default(), &[&payload(offset.0)], &mut scratch)?;
        }
        journal.commit()?;
        *acknowledged = journal.view().head().offset.0;
    }
    Ok(())
}

#[test]
fn a_power_cut_at_any_file_operation_loses_nothing_acknowledged() {
    let mut finished = 0;
    for (fuel, seed) in (0..70).flat_map(|fuel| (0..24).map(move |seed| (fuel, seed))) {
        let (disk, mut random) = (
            Volatile::default(),
            fastrand::Rng::with_seed(fuel * 100 + seed),
        );
        let (mut acknowledged, mut trimmed) = (0, 0);
        for (life, fuel) in [fuel as usize, random.usize(..12), random.usize(..40)]
            .into_iter()
            .enumerate()
        {
            disk.0.lock().fuel = Some(fuel);
            finished +=
                usize::from(work(&disk, life as u8, &mut acknowledged, &mut trimmed).is_ok());
            // Now and then only the process dies, and the next inherits what it left unsynced.
            if life == 2 || random.u8(..4) > 0 {
                disk.cut_power(&mut random);
            }
        }
        let (mut journal, mut scratch) = (journal(&disk, 9), [0; 2048]);
        journal.recover(Witness::NONE, &mut scratch).unwrap();
        let view = journal.view();
        assert!(
            view.base().offset.0 <= trimmed && view.head().offset.0 >= acknowledged,
            "{fuel}/{seed}: {view:?}"
        );
        let mut reader = journal.read_staged(&mut scratch);
        while let Some(item) = reader.next_item().unwrap() {
            let is_whole = matches!(item, Item::Record(record) if record.payload == payload(record.position.offset.0));
            assert!(is_whole, "{fuel}/{seed}: {item:?}");
        }
    }
    assert!(finished > 0, "the cuts must reach past the last operation");
}

#[test]
fn real_files_conform() {
    let folder = tempfile::tempdir().unwrap();
    let backend = Folder::open(folder.path(), Access::Write).unwrap();
    check_conformance(&mut backend.medium("logs/a/inbox").writer()).unwrap();
    assert_eq!(backend.names().unwrap(), ["logs/a/inbox"]);
}
