//! Reads a fuzzer's input as a script, so that a target gets past checksums and handshakes.

/// The steps of a script. Each is a byte that says what to do, a length, and that many bytes.
pub fn steps(mut script: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let step = move || {
        let (&[verb, length], rest) = script.split_first_chunk()?;
        let bytes;
        (bytes, script) = rest.split_at(rest.len().min(length.into()));
        Some((verb, bytes))
    };
    std::iter::from_fn(step).take(64)
}

/// Inverts the bits of `target` that are set in `mask`.
pub fn garble(target: &mut [u8], mask: &[u8]) {
    target.iter_mut().zip(mask).for_each(|(byte, m)| *byte ^= m);
}
