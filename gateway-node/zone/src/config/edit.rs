//! Changing `bsfg.toml` for the user: comments stay, and a crash leaves the old file or the new.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bsfg_base::names::CONFIG_FILE;
use bsfg_base::os::files::write_durably;
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table};

use super::{Config, read_text};

const LOCK_FILE: &str = ".bsfg.toml.lock";

/// An edit in progress. Other edits of the same zone wait until it is dropped.
pub struct Edit {
    /// The configuration as it was when the edit began.
    pub before: Config,
    pub document: DocumentMut,
    original: String,
    _lock: File,
}

impl Edit {
    pub fn begin(dir: &Path) -> Result<Self> {
        // Leave no lock file in a folder that is not a zone's.
        read_text(dir)?;
        let lock = dir.join(LOCK_FILE);
        let lock = File::open(&lock)
            .or_else(|_| {
                File::options()
                    .append(true)
                    .create(true)
                    .mode(0o644)
                    .open(&lock)
            })
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot lock {}", lock.display()))?;
        let original = read_text(dir)?;
        let before = Config::parse(dir, &original)?;
        Ok(Self {
            before,
            document: original.parse()?,
            original,
            _lock: lock,
        })
    }

    /// The `[[peers]]`, `[[devices]]` or `[[clients]]`, in the same order as in `before`.
    pub fn tables(&mut self, list: &str) -> &mut ArrayOfTables {
        let item = &mut self.document[list];
        if !item.is_array_of_tables() {
            // Absent, or written inline.
            let tables = std::mem::take(item)
                .into_array_of_tables()
                .unwrap_or_default();
            *item = Item::ArrayOfTables(tables);
        }
        item.as_array_of_tables_mut().expect("just made so")
    }

    /// Adds a table to `list`, below any comments that end the file.
    pub fn push(&mut self, list: &str, mut table: Table) {
        if self.tables(list).is_empty() {
            self.put_below_comments(&mut table);
        }
        self.tables(list).push(table);
    }

    /// The table `[streams.NAME]`, which is added if the file has none.
    pub fn stream(&mut self, name: &str) -> &mut Item {
        self.inner_table("streams", name)
    }

    /// The table `[NAME]`, which is added if the file has none.
    pub fn table(&mut self, name: &str) -> &mut Item {
        if !self.document.contains_key(name) {
            let mut table = Table::new();
            self.put_below_comments(&mut table);
            self.document[name] = Item::Table(table);
        }
        &mut self.document[name]
    }

    /// The same, for `[OUTER.NAME]`.
    pub fn inner_table(&mut self, outer: &str, name: &str) -> &mut Item {
        if !self.document.contains_key(outer) {
            let (mut around, mut table) = (Table::new(), Table::new());
            self.put_below_comments(&mut table);
            around.set_implicit(true);
            around[name] = Item::Table(table);
            self.document[outer] = Item::Table(around);
        }
        let around = &mut self.document[outer];
        let empty = if around.is_inline_table() {
            toml_edit::value(InlineTable::new())
        } else {
            toml_edit::table()
        };
        around[name].or_insert(empty)
    }

    /// The comments that end the file may be keys to uncomment, which must not fall into `table`.
    fn put_below_comments(&mut self, table: &mut Table) {
        let comments = self.document.trailing().as_str().unwrap_or_default();
        table.decor_mut().set_prefix(format!("{comments}\n"));
        self.document.set_trailing("");
    }

    /// Removes a table from `list`, but not the comments above it, which may be about anything.
    pub fn remove(&mut self, list: &str, index: usize) {
        let table = self.tables(list).remove(index);
        let comments = table.decor().prefix().and_then(|prefix| prefix.as_str());
        let comments = comments.unwrap_or_default().trim_end();
        if comments.is_empty() {
            return;
        }
        if let Some(next) = self.tables(list).get_mut(index) {
            let own = next.decor().prefix().and_then(|prefix| prefix.as_str());
            let prefix = format!("{comments}\n{}", own.unwrap_or("\n"));
            next.decor_mut().set_prefix(prefix);
        } else {
            let trailing = self.document.trailing().as_str().unwrap_or_default();
            self.document
                .set_trailing(format!("{comments}\n{trailing}"));
        }
    }

    /// The configuration that saving would give.
    pub fn after(&self) -> Result<Config> {
        // The line is left out, since it is one of a file that was never written.
        Config::parse(&self.before.dir, &self.document.to_string()).map_err(|e| anyhow!(e.reason))
    }

    pub fn save(&self) -> Result<()> {
        self.after()?;
        self.write(&self.document.to_string())
    }

    /// Puts back what the file said when the edit began.
    pub fn undo(&self) -> Result<()> {
        self.write(&self.original)
    }

    fn write(&self, text: &str) -> Result<()> {
        let path = self.before.dir.join(CONFIG_FILE);
        write_durably(&path, text.as_bytes(), 0o644)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Runs `read`, unless an edit is under way, which may yet be taken back. It writes nothing.
pub fn between_edits<R>(dir: &Path, read: impl FnOnce() -> R) -> Option<R> {
    let lock = File::open(dir.join(LOCK_FILE)).ok();
    let locked = lock.as_ref().map(File::try_lock_shared);
    (!matches!(locked, Some(Err(TryLockError::WouldBlock)))).then(read)
}

/// A list of strings, as a value for a table.
pub fn strings(items: impl IntoIterator<Item = impl AsRef<str>>) -> Item {
    let items = items.into_iter().map(|item| item.as_ref().to_owned());
    toml_edit::value(items.collect::<Array>())
}
