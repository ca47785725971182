//! JSON strings: reading their escapes, spelling them canonically, and ordering keys.

use core::{cmp::Ordering, fmt, iter};

use super::Scanner;
use crate::fact::error::Reason;

/// What ends a run of characters that stand for themselves.
pub enum Stop {
    Quote,
    Escape(char),
}

/// Passes over plain characters and what ends them. Returns where the plain ones ended.
#[inline]
pub fn run(scanner: &mut Scanner<'_>) -> Result<(usize, Stop), Reason> {
    scanner.at += plain_len(scanner.rest());
    let end = scanner.at;
    if scanner.eat(b'"') {
        return Ok((end, Stop::Quote));
    }
    let (c, len) = unescape(scanner.rest()).ok_or_else(|| {
        scanner.expected(match scanner.peek() {
            None => "a closing quote",
            Some(b'\\') => "an escape that stands for a whole character",
            Some(_) => "an escape in place of a control character",
        })
    })?;
    scanner.at += len;
    Ok((end, Stop::Escape(c)))
}

/// Counts the bytes before the first quote, backslash or control character, eight at a time.
#[inline]
fn plain_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte below `limit`, and of no byte before it.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES << 7);
    let (words, tail) = bytes.as_chunks();
    for (i, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = below(word, 0x20) | equal(b'"') | equal(b'\\');
        if stops != 0 {
            return i * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    let plain = |byte: &&u8| !matches!(byte, ..0x20 | b'"' | b'\\');
    words.len() * 8 + tail.iter().take_while(plain).count()
}

/// The character that the escape at the start of `bytes` stands for, and the escape's length.
fn unescape(bytes: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &d| {
            Some(unit << 4 | char::from(d).to_digit(16)? as u16)
        })
    };
    let c = match bytes.strip_prefix(b"\\")?.first()? {
        &same @ (b'"' | b'\\' | b'/') => char::from(same),
        b'b' => '\u{8}',
        b't' => '\t',
        b'n' => '\n',
        b'f' => '\u{c}',
        b'r' => '\r',
        _ => {
            let c = char::decode_utf16(iter::once(unit(0)?).chain(unit(6)))
                .next()?
                .ok()?;
            return Some((c, 6 * c.len_utf16()));
        }
    };
    Some((c, 2))
}

/// The canonical spelling of `c` inside a string.
pub fn spell(c: char, buffer: &mut [u8; 6]) -> &str {
    match c {
        '"' => "\\\"",
        '\\' => "\\\\",
        '\u{8}' => "\\b",
        '\t' => "\\t",
        '\n' => "\\n",
        '\u{c}' => "\\f",
        '\r' => "\\r",
        ..' ' => {
            let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
            *buffer = [
                b'\\',
                b'u',
                b'0',
                b'0',
                hex(c as u8 >> 4),
                hex(c as u8 & 15),
            ];
            str::from_utf8(buffer).unwrap_or_default()
        }
        _ => c.encode_utf8(buffer),
    }
}

/// Writes `text` as the inside of a JSON string.
pub fn escape(out: &mut (impl fmt::Write + ?Sized), mut text: &str) -> fmt::Result {
    loop {
        let (plain, rest) = text.split_at(plain_len(text.as_bytes()));
        out.write_str(plain)?;
        let mut rest = rest.chars();
        let Some(c) = rest.next() else { return Ok(()) };
        out.write_str(spell(c, &mut [0; 6]))?;
        text = rest.as_str();
    }
}

/// The characters of a valid string, from a character boundary in it up to its closing quote.
pub fn chars(mut bytes: &[u8]) -> impl Iterator<Item = char> {
    iter::from_fn(move || {
        let (c, len) = match *bytes.first()? {
            b'"' => return None,
            b'\\' => unescape(bytes)?,
            first => {
                let len = first.leading_ones().max(1) as usize;
                (str::from_utf8(bytes.get(..len)?).ok()?.chars().next()?, len)
            }
        };
        bytes = &bytes[len..];
        Some(c)
    })
}

/// Orders two valid strings, each given from just after its opening quote, by UTF-16 code units.
#[inline]
pub fn compare(a: &[u8], b: &[u8]) -> Ordering {
    for (i, (&x, &y)) in a.iter().zip(b).enumerate() {
        match (x, y) {
            (b'"', b'"') => break,
            (b'"', _) => return Ordering::Less,
            (_, b'"') => return Ordering::Greater,
            // UTF-8 and UTF-16 agree on the order of everything below U+E000.
            (b'\\' | 0xee.., _) | (_, b'\\' | 0xee..) => return compare_decoded(&a[i..], &b[i..]),
            _ if x != y => return x.cmp(&y),
            _ => {}
        }
    }
    Ordering::Equal
}

fn compare_decoded(a: &[u8], b: &[u8]) -> Ordering {
    let units = |c: char| {
        let mut units = [0; 2];
        c.encode_utf16(&mut units);
        u32::from(units[0]) << 16 | u32::from(units[1])
    };
    chars(a).map(units).cmp(chars(b).map(units))
}
