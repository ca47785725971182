//! Whatever a peer has compressed expands to no more than a frame, and whatever we compress comes
//! back as it was.

use bsfg_net::FRAME_BYTES_MAX;
use bsfg_net::pack::{Form, pack, unpack};

pub fn run(bytes: &[u8]) -> bool {
    let (form, packed) = pack(bytes).expect("room to compress");
    assert_eq!(unpack(form, packed.into()).expect("our own packing"), bytes);

    // The second has any tags and rows inside a sound frame, which chance would seldom make.
    let (tags, rows) = bytes.split_at(
        bytes
            .len()
            .min(bytes.first().map_or(0, |&n| 1 + usize::from(n))),
    );
    let framed = [tags, &pack(rows).expect("room to compress").1].concat();
    for (form, bytes) in [(Form::Packed, bytes.to_vec()), (Form::Page, framed)] {
        if let Ok(message) = unpack(form, bytes.into()) {
            assert!(message.len() <= FRAME_BYTES_MAX);
        }
    }
    form == Form::Page
}
