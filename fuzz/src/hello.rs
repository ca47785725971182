//! A hello or a channel's purpose that decodes has only names that fit a key, and two ends that
//! read each other's hello come to the same verdict.

use bsfg_core::zone::state::Pulled;
use bsfg_net::Purpose;
use bsfg_net::hello::Hello;

pub fn run(bytes: &[u8]) -> bool {
    if let Ok(Purpose::Facts { stream }) = postcard::from_bytes(bytes) {
        Pulled::key(&stream, "A");
    }
    let Ok(theirs) = postcard::from_bytes::<Hello>(bytes) else {
        return false;
    };
    Pulled::key("operational", &theirs.from);
    let ours = Hello::new("B", &theirs.from, 1, bsfg_core::peer::VERSIONS)
        .expect("a name that decodes can be answered");
    let version = ours.agree(&theirs).ok();
    assert_eq!(version, theirs.agree(&ours).ok());
    version.is_some()
}
