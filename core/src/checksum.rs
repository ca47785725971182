//! CRC-32 (ISO-HDLC): from the processor on gateways; from a table on small Linux boxes; and bit by
//! bit on microcontrollers, which are shorter of flash than of time.

#[cfg(feature = "fast-crc")]
pub fn crc32(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

#[cfg(not(feature = "fast-crc"))]
pub fn crc32(bytes: &[u8]) -> u32 {
    #[cfg(target_os = "none")]
    type Crc = crc::Crc<u32, crc::NoTable>;
    #[cfg(not(target_os = "none"))]
    type Crc = crc::Crc<u32>;
    static CRC: Crc = Crc::new(&crc::CRC_32_ISO_HDLC);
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
