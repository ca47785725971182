//! CRC-32 (ISO-HDLC): from a small table on devices, from the processor where there is one.

#[cfg(feature = "fast-crc")]
pub(crate) fn crc32(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

#[cfg(not(feature = "fast-crc"))]
pub(crate) fn crc32(bytes: &[u8]) -> u32 {
    static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    CRC.checksum(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_implementations_give_the_standard_check_value() {
        let table = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
        assert_eq!(table.checksum(b"123456789"), 0xCBF4_3926);
        assert_eq!(super::crc32(b"123456789"), 0xCBF4_3926);
    }
}
