//! Canonical JSON: RFC 8785 for white space, key order and strings, with numbers kept as written.
//!
//! One [`walk`] over the text reports each place where it departs from canonical form. Checking
//! refuses the first; rewriting copies the text between them, so canonical input costs one copy.

mod scanner;
mod sort;
pub mod string;
mod walk;

use core::ops::Range;

use super::error::Reason;
pub use scanner::Scanner;
use walk::{Edits, walk};

/// The canonical form does not fit in the buffer given for it.
pub const NO_ROOM: Reason = Reason::Invalid("does not fit");

/// Checks that `text` is one JSON value in canonical form.
pub fn check(text: &str) -> Result<(), Reason> {
    let mut scanner = Scanner::new(text);
    walk(&mut scanner, &mut Refuse)?;
    scanner.expect_end()
}

/// Writes the canonical form of `text` to `out`, and returns its length, never more than `text`'s.
pub fn canonicalise(text: &str, out: &mut [u8], scratch: &mut [u8]) -> Result<usize, Reason> {
    let mut scanner = Scanner::new(text);
    let mut rewrite = Rewrite {
        text: text.as_bytes(),
        taken: 0,
        out,
        len: 0,
        scratch,
    };
    walk(&mut scanner, &mut rewrite)?;
    rewrite.copy_to(scanner.at)?;
    scanner.skip_space();
    scanner.expect_end()?;
    Ok(rewrite.len)
}

/// Passes over one JSON value in any layout, and returns its text.
pub fn value<'a>(scanner: &mut Scanner<'a>) -> Result<&'a str, Reason> {
    let start = scanner.at;
    walk(scanner, &mut Ignore)?;
    Ok(&scanner.text[start..scanner.at])
}

struct Refuse;

impl Edits for Refuse {
    fn replace(&mut self, _: Range<usize>, _: &[u8]) -> Result<(), Reason> {
        Err(Reason::Invalid(
            "is not canonical: it has white space or a needless escape",
        ))
    }

    fn sort(&mut self, _: usize, _: usize) -> Result<(), Reason> {
        Err(Reason::Invalid(
            "is not canonical: its keys are out of order",
        ))
    }
}

struct Ignore;

impl Edits for Ignore {
    fn refuses_repeats(&self) -> bool {
        false
    }

    fn replace(&mut self, _: Range<usize>, _: &[u8]) -> Result<(), Reason> {
        Ok(())
    }

    fn sort(&mut self, _: usize, _: usize) -> Result<(), Reason> {
        Ok(())
    }
}

struct Rewrite<'a> {
    text: &'a [u8],
    /// How much of `text` is accounted for in `out[..len]`.
    taken: usize,
    out: &'a mut [u8],
    len: usize,
    scratch: &'a mut [u8],
}

impl Rewrite<'_> {
    fn push(&mut self, bytes: &[u8]) -> Result<(), Reason> {
        self.out[self.len..]
            .get_mut(..bytes.len())
            .ok_or(NO_ROOM)?
            .copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    fn copy_to(&mut self, end: usize) -> Result<(), Reason> {
        self.push(&self.text[self.taken..end])?;
        self.taken = end;
        Ok(())
    }
}

impl Edits for Rewrite<'_> {
    fn mark(&self, at: usize) -> usize {
        self.len + (at - self.taken)
    }

    fn replace(&mut self, range: Range<usize>, with: &[u8]) -> Result<(), Reason> {
        self.copy_to(range.start)?;
        self.taken = range.end;
        self.push(with)
    }

    fn sort(&mut self, mark: usize, end: usize) -> Result<(), Reason> {
        self.copy_to(end)?;
        sort::members(&mut self.out[mark..self.len], self.scratch)
    }
}
