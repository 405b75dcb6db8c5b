// SPDX-License-Identifier: GPL-2.0

//! Checksum offload, against packets that another program has summed.

use softib::proto::wire::ipoib::{fill_checksums, has_good_checksums};

use crate::headers::hex;

const HEADER_CHECKSUM: usize = 14;
/// Each with the offset of its TCP or UDP checksum. The second has IP options, and the last sums to zero.
pub const PACKETS: [(&str, usize); 3] = [
    ("08000000 4500002100014000401126c90a0000010a000002 00010002000da7fc68656c6c6f", 30),
    ("08000000 4600002f00014000400623c50a0000010a00000201010100 00010002000000030000000450180009124b0000686921", 44),
    ("08000000 4500001e00014000401126cc0a0000010a000002 00010002000affffebd4", 30),
];

#[test]
fn both_checksums_are_filled_in_whatever_they_held() {
    for (packet, checksum) in PACKETS {
        let mut bytes = hex(packet);
        bytes[HEADER_CHECKSUM] ^= 0x5a;
        bytes[checksum] ^= 0xa5;
        fill_checksums(&mut bytes);
        assert_eq!(bytes, hex(packet));
    }
}

#[test]
fn honest_checksums_pass_no_changed_bit_and_no_cut_packet() {
    for (packet, _) in PACKETS {
        let good = hex(packet);
        assert!(has_good_checksums(&good));
        // Nothing covers the reserved half of the IPoIB header.
        for bit in (0..16).chain(32..good.len() * 8) {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(!has_good_checksums(&bad), "bit {bit}");
        }
        assert!((0..good.len()).all(|len| !has_good_checksums(&good[..len])));
    }
}

#[test]
fn honest_checksums_vouch_for_no_fragment_and_no_absent_checksum() {
    let (packet, checksum) = PACKETS[2];
    let mut absent = hex(packet);
    absent[checksum..][..2].fill(0);
    assert!(!has_good_checksums(&absent));

    // The bit moves between two words, so the header's sum stays right.
    let mut fragment = hex(packet);
    (fragment[9], fragment[11]) = (0, 1);
    assert!(!has_good_checksums(&fragment));
    assert_eq!(fill_checksums(&mut fragment), None);
}
