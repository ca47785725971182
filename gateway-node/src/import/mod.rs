//! Turning users' files into facts.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A user's file without its byte-order mark, and as UTF-8 if the mark says UTF-16.
pub fn text(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}
