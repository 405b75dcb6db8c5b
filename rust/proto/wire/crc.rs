// SPDX-License-Identifier: GPL-2.0

//! The CRC-32 of Ethernet.

const POLYNOMIAL: u32 = 0xedb8_8320;
/// Below this, saving and restoring the vector registers costs more than using them gains.
const SHORT: usize = 256;

/// The environment's CRC, which is the faster one on long input.
pub trait Crc32 {
    /// Feeds `bytes` to the bare shift register: neither `crc` nor the result is inverted.
    fn update(crc: u32, bytes: &[u8]) -> u32;
}

/// Row `n` holds the CRC of each byte when `n` zeros follow it.
#[expect(clippy::indexing_slicing, reason = "evaluated at build time")]
static TABLES: [[u32; 256]; 4] = {
    let mut tables = [[0; 256]; 4];
    let mut byte = 0;
    while byte < 256 {
        let (mut crc, mut bit) = (byte as u32, 0);
        while bit < 32 {
            crc = (crc >> 1) ^ ((crc & 1) * POLYNOMIAL);
            tables[bit / 8][byte] = crc;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

/// As [`Crc32::update`], but headers and small packets are done here.
pub(super) fn update<C: Crc32>(mut crc: u32, mut bytes: &[u8]) -> u32 {
    if bytes.len() >= SHORT || bytes.len() % 4 != 0 {
        return C::update(crc, bytes);
    }
    let look_up = |table: &[u32; 256], byte: u8| table.get(usize::from(byte)).copied().unwrap_or(0);
    while let Some((word, rest)) = bytes.split_first_chunk() {
        let [a, b, c, d] = (crc ^ u32::from_le_bytes(*word)).to_le_bytes();
        crc = look_up(&TABLES[3], a)
            ^ look_up(&TABLES[2], b)
            ^ look_up(&TABLES[1], c)
            ^ look_up(&TABLES[0], d);
        bytes = rest;
    }
    crc
}
