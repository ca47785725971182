//! JSON's grammar, as a loop with a fixed stack of about half a kilobyte.

use core::{cmp::Ordering, ops::Range};

use super::Scanner;
use super::string::{self, Stop};
use crate::fact::NESTING_LEVELS_MAX;
use crate::fact::error::{Excerpt, Reason};

/// Receives, in order, the changes that would make the text canonical.
pub trait Edits {
    fn refuses_repeats(&self) -> bool {
        true
    }

    /// Where the text's byte `at` will be once the edits so far are made.
    fn mark(&self, at: usize) -> usize {
        at
    }

    fn replace(&mut self, range: Range<usize>, with: &[u8]) -> Result<(), Reason>;

    /// The members from `mark` up to the text's byte `end` are out of order.
    fn sort(&mut self, mark: usize, end: usize) -> Result<(), Reason>;
}

/// Passes over one value and the white space before it.
pub fn walk(scanner: &mut Scanner<'_>, edits: &mut dyn Edits) -> Result<(), Reason> {
    if u32::try_from(scanner.text.len()).is_err() {
        return Err(Reason::exceeds(u32::MAX as usize, "bytes"));
    }
    let levels = [Level::default(); NESTING_LEVELS_MAX];
    let mut walker = Walker {
        scanner,
        edits,
        depth: 0,
        objects: 0,
        unsorted: 0,
        levels,
    };
    loop {
        if walker.begin_value()? && walker.end_value()? {
            return Ok(());
        }
    }
}

/// An open object.
#[derive(Clone, Copy, Default)]
struct Level {
    /// The mark of its first member.
    members: u32,
    /// Where its latest key is in the text; 0 before the first.
    key: u32,
}

struct Walker<'w, 'a> {
    scanner: &'w mut Scanner<'a>,
    edits: &'w mut dyn Edits,
    depth: usize,
    /// A bit for each open level, the innermost lowest: whether it is an object.
    objects: u64,
    /// Likewise: whether its keys were found out of order.
    unsorted: u64,
    levels: [Level; NESTING_LEVELS_MAX],
}

impl Walker<'_, '_> {
    /// Reads a whole value (true), or opens an array or object up to its first value (false).
    #[inline]
    fn begin_value(&mut self) -> Result<bool, Reason> {
        self.space()?;
        match self.scanner.peek() {
            Some(b'"') => {
                self.scanner.at += 1;
                self.string()?;
            }
            Some(b'-' | b'0'..=b'9') => self.scanner.number()?,
            Some(b'{') => return self.open(true),
            Some(b'[') => return self.open(false),
            _ if ["true", "false", "null"]
                .iter()
                .any(|word| self.scanner.eat_word(word)) => {}
            _ => return Err(self.scanner.expected("a value")),
        }
        Ok(true)
    }

    /// Closes what ends after a value, up to the next value (false) or the end of all (true).
    #[inline]
    fn end_value(&mut self) -> Result<bool, Reason> {
        while self.depth > 0 {
            self.space()?;
            let in_object = self.objects & 1 == 1;
            if self.scanner.eat(b',') {
                if in_object {
                    self.key()?;
                }
                return Ok(false);
            }
            if in_object {
                self.scanner.expect(b'}', "`,` or `}`")?;
            } else {
                self.scanner.expect(b']', "`,` or `]`")?;
            }
            self.depth -= 1;
            if self.unsorted & 1 == 1 {
                self.edits.sort(
                    self.levels[self.depth].members as usize,
                    self.scanner.at - 1,
                )?;
            }
            self.objects >>= 1;
            self.unsorted >>= 1;
        }
        Ok(true)
    }

    fn open(&mut self, is_object: bool) -> Result<bool, Reason> {
        if self.depth == NESTING_LEVELS_MAX {
            return Err(Reason::exceeds(NESTING_LEVELS_MAX, "levels of nesting"));
        }
        self.scanner.at += 1;
        self.space()?;
        if self.scanner.eat(if is_object { b'}' } else { b']' }) {
            return Ok(true);
        }
        self.levels[self.depth] = Level {
            members: self.edits.mark(self.scanner.at) as u32,
            key: 0,
        };
        self.depth += 1;
        self.objects = self.objects << 1 | u64::from(is_object);
        self.unsorted <<= 1;
        if is_object {
            self.key()?;
        }
        Ok(false)
    }

    #[inline]
    fn key(&mut self) -> Result<(), Reason> {
        self.space()?;
        self.scanner.expect(b'"', "a key in double quotes")?;
        let (start, key) = (self.scanner.at, self.scanner.rest());
        self.string()?;
        let previous = core::mem::replace(&mut self.levels[self.depth - 1].key, start as u32);
        if previous != 0 {
            match string::compare(&self.scanner.text.as_bytes()[previous as usize..], key) {
                Ordering::Less => {}
                Ordering::Equal if !self.edits.refuses_repeats() => {}
                Ordering::Equal => return Err(Reason::Repeated(Excerpt::new(string::chars(key)))),
                Ordering::Greater => self.unsorted |= 1,
            }
        }
        self.space()?;
        self.scanner.expect(b':', "`:`")
    }

    #[inline]
    fn string(&mut self) -> Result<(), Reason> {
        while let (start, Stop::Escape(c)) = string::run(self.scanner)? {
            let mut buffer = [0; 6];
            let canonical = string::spell(c, &mut buffer).as_bytes();
            let written = start..self.scanner.at;
            if self.scanner.text.as_bytes()[written.clone()] != *canonical {
                self.edits.replace(written, canonical)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn space(&mut self) -> Result<(), Reason> {
        let start = self.scanner.at;
        self.scanner.skip_space();
        if self.scanner.at > start {
            self.edits.replace(start..self.scanner.at, b"")?;
        }
        Ok(())
    }
}
