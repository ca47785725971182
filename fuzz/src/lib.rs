//! The fuzz targets. `tests/replay.rs` runs them on `corpus/` as plain tests, and `libfuzzer/` under
//! libFuzzer. Some read their input as a script, to get past checksums and handshakes.

mod artifact;
mod csv;
mod evidence;
mod fact;
mod hello;
mod id_index;
mod journal;
mod json_line;
mod lineage_index;
mod link;
mod packed;
mod peer;
mod provisioning;
mod request;

use std::io::Write;

use tempfile::NamedTempFile;

/// Panics if the input breaks a rule. Otherwise it says whether the input got through the decoder,
/// which shows whether a corpus still reaches the code behind it.
pub type Target = fn(&[u8]) -> bool;

/// Each has a folder of its name in `corpus/`.
pub const TARGETS: [(&str, Target); 14] = [
    ("artifact", artifact::run),
    ("csv", csv::run),
    ("evidence", evidence::run),
    ("fact", fact::run),
    ("hello", hello::run),
    ("id_index", id_index::run),
    ("journal", journal::run),
    ("json_line", json_line::run),
    ("lineage_index", lineage_index::run),
    ("link", link::run),
    ("packed", packed::run),
    ("peer", peer::run),
    ("provisioning", provisioning::run),
    ("request", request::run),
];

/// The steps of a script. Each is a byte that says what to do, a length, and that many bytes.
fn steps(mut script: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let step = move || {
        let (&[verb, length], rest) = script.split_first_chunk()?;
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(length.into()));
        Some((verb, bytes))
    };
    std::iter::from_fn(step).take(64)
}

/// Inverts the bits of `target` that are set in `mask`.
fn garble(target: &mut [u8], mask: &[u8]) {
    target.iter_mut().zip(mask).for_each(|(byte, m)| *byte ^= m);
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().expect("a temporary file");
    file.write_all(bytes).expect("room for a temporary file");
    file
}
