//! An artifact request that decodes names a stream that fits a key, and says the same when it is
//! encoded again. Replies and credits decode without a panic.

use bsfg_core::fact::ZONE_BYTES_MAX;
use bsfg_core::zone::state::Moved;
use bsfg_gateway::link::artifact::wire::{Credit, Reply, Request, decode, encode};

pub fn run(bytes: &[u8]) -> bool {
    let _ = (decode::<Reply>(bytes), decode::<Credit>(bytes));
    let Ok((request, _)) = decode::<Request>(bytes) else {
        return false;
    };
    Moved::key(&request.stream, &"p".repeat(ZONE_BYTES_MAX));
    let encoded = encode(&request);
    let (again, rest) = decode::<Request>(&encoded).expect("the request decodes again");
    assert!(rest.is_empty() && encode(&again) == encoded);
    true
}
