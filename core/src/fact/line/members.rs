//! Reads the JSON object on a line, member by member.

use crate::fact::FactError;
use crate::fact::error::{Excerpt, Reason};
use crate::fact::json::string::{self, Stop};
use crate::fact::json::{self, Scanner};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// Any line may start with a byte order mark, since files get joined end to end.
pub(super) fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix(BOM).unwrap_or(line)
}

/// A reader that stands between members, or at a member's value.
pub struct Members<'a> {
    scanner: Scanner<'a>,
    /// Where the text of strings that have escapes goes.
    pub(super) spare: &'a mut [u8],
    /// Whether the last thing read was an opening bracket.
    at_first: bool,
}

impl<'a> Members<'a> {
    /// Stands before the line's first member.
    pub fn open(line: &'a [u8], spare: &'a mut [u8]) -> Result<Self, FactError> {
        let text = str::from_utf8(without_bom(line)).map_err(|_| {
            Reason::Invalid("is not UTF-8; save the file in that encoding").of("line")
        })?;
        let mut members = Self {
            scanner: Scanner::new(text),
            spare,
            at_first: true,
        };
        members.scanner.skip_space();
        if members.scanner.peek() == Some(b'[') {
            let advice = "is an array; give one object a line, as `jq -c '.[]'` prints them";
            return Err(Reason::Invalid(advice).of("line"));
        }
        let opened = members
            .scanner
            .expect(b'{', "`{`, since each line is one JSON object");
        opened.map_err(|reason| reason.of("line"))?;
        Ok(members)
    }

    /// The name of the line's next member. `None` once the object, and the line, have ended.
    pub fn next_field(&mut self) -> Result<Option<&'a str>, FactError> {
        let name = self
            .next_name()
            .map_err(|reason| self.blame("line", reason))?;
        if name.is_none() {
            self.scanner.skip_space();
            self.scanner
                .expect_end()
                .map_err(|reason| reason.of("line"))?;
        }
        Ok(name)
    }

    /// The error for a member that is not expected.
    pub fn unknown(name: &str) -> FactError {
        Reason::Unknown(Excerpt::new(name.chars())).of("line")
    }

    /// The error for a member that was already given.
    pub fn repeated(name: &str) -> FactError {
        Reason::Repeated(Excerpt::new(name.chars())).of("line")
    }

    /// Reads a string, or `null`.
    pub fn text(&mut self, field: &'static str) -> Result<Option<&'a str>, FactError> {
        if self.scanner.eat_word("null") {
            return Ok(None);
        }
        let text = match self.scanner.eat(b'"') {
            true => self.string(),
            false => Err(Reason::Invalid("must be text in double quotes")),
        };
        text.map(Some).map_err(|reason| self.blame(field, reason))
    }

    /// Reads a whole number, or `null`.
    pub fn integer(&mut self, field: &'static str) -> Result<Option<u64>, FactError> {
        match self.json(field)? {
            "null" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| {
                Reason::Invalid("must be a whole number, not negative, without quotes").of(field)
            }),
        }
    }

    /// Reads any value, as it is written.
    pub fn json(&mut self, field: &'static str) -> Result<&'a str, FactError> {
        json::value(&mut self.scanner).map_err(|reason| self.blame(field, reason))
    }

    /// Steps into an array or an object. False if the value is `null`.
    pub(super) fn enter(&mut self, bracket: u8, otherwise: &'static str) -> Result<bool, Reason> {
        self.at_first = self.scanner.eat(bracket);
        match self.at_first || self.scanner.eat_word("null") {
            true => Ok(self.at_first),
            false => Err(Reason::Invalid(otherwise)),
        }
    }

    /// Steps to the next item, or past the closing bracket (false).
    pub(super) fn next_item(&mut self, bracket: u8) -> Result<bool, Reason> {
        let at_first = core::mem::take(&mut self.at_first);
        self.scanner.skip_space();
        if self.scanner.eat(bracket) {
            return Ok(false);
        }
        if !at_first {
            self.scanner.expect(b',', "`,` or a closing bracket")?;
            self.scanner.skip_space();
        }
        Ok(true)
    }

    pub(super) fn next_name(&mut self) -> Result<Option<&'a str>, Reason> {
        if !self.next_item(b'}')? {
            return Ok(None);
        }
        self.scanner.expect(b'"', "a name in double quotes")?;
        let name = self.string()?;
        self.scanner.skip_space();
        self.scanner.expect(b':', "`:`")?;
        self.scanner.skip_space();
        Ok(Some(name))
    }

    /// A fault at the very end of the line means that the rest is missing, or on the next line.
    pub(super) fn blame(&self, field: &'static str, reason: Reason) -> FactError {
        if self.scanner.rest().trim_ascii().is_empty() && !matches!(reason, Reason::Exceeds { .. })
        {
            let advice = "ends before its object does; put each on one line, as `jq -c .` does";
            return Reason::Invalid(advice).of("line");
        }
        reason.of(field)
    }

    /// Reads from after the opening quote. Without escapes, the text is borrowed from the line.
    fn string(&mut self) -> Result<&'a str, Reason> {
        let start = self.scanner.at;
        if let (end, Stop::Quote) = string::run(&mut self.scanner)? {
            return Ok(&self.scanner.text[start..end]);
        }
        while let (_, Stop::Escape(_)) = string::run(&mut self.scanner)? {}
        let (mut len, limit) = (0, self.spare.len());
        for c in string::chars(&self.scanner.text.as_bytes()[start..]) {
            let room = self.spare[len..].get_mut(..c.len_utf8());
            len += c
                .encode_utf8(room.ok_or(Reason::exceeds(limit, "bytes"))?)
                .len();
        }
        let (text, spare) = core::mem::take(&mut self.spare).split_at_mut(len);
        self.spare = spare;
        str::from_utf8(text).map_err(|_| Reason::NOT_UTF8)
    }
}
