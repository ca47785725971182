//! A provisioning block that parses can be written again.

use bsfg_core::link::Provisioning;

fn check(block: &[u8]) -> bool {
    let Ok(parsed) = Provisioning::parse(block) else {
        return false;
    };
    let mut out = [0; Provisioning::BYTES_MAX];
    let again = parsed.encode(&mut out).expect("the block encodes");
    assert_eq!(Provisioning::parse(again), Ok(parsed));
    true
}

pub fn run(bytes: &[u8]) -> bool {
    check(bytes);
    // The same bytes as the fields of a block whose checksum holds.
    [1, 2]
        .map(|version| check_fields(version, bytes))
        .contains(&true)
}

fn check_fields(version: u8, bytes: &[u8]) -> bool {
    let mut block = [&b"BSFGPROV"[..], &[version]].concat();
    block.extend((bytes.len() as u16).to_le_bytes());
    block.extend(bytes);
    block.extend(crc32fast::hash(&block).to_le_bytes());
    let is_sound = Provisioning::parse(&block) != Err(bsfg_core::link::ProvisioningError::Foreign);
    assert!(is_sound, "the block's opening has changed");
    check(&block)
}
