// SPDX-License-Identifier: GPL-2.0

//! The performance management agent, against the specification's layouts.

use softib::proto::wire::{
    mad::{Mad, MAD_LEN},
    performance::{answer, PmaCounter, PmaCounters, PortCounters},
};

use crate::headers::hex;

fn counters() -> PortCounters {
    let mut counters = PortCounters::default();
    for (counter, amount) in [
        (PmaCounter::XmitData, 0x1_0000_0004),
        (PmaCounter::RcvData, 8),
        (PmaCounter::XmitPkts, 3),
        (PmaCounter::RcvPkts, 4),
        (PmaCounter::UnicastXmitPkts, 2),
        (PmaCounter::MulticastXmitPkts, 1),
        (PmaCounter::MulticastRcvPkts, 4),
        (PmaCounter::LinkDowned, 300),
        (PmaCounter::RcvErrors, 2),
        (PmaCounter::XmitDiscards, 5),
    ] {
        counters.add(counter, amount);
    }
    counters
}

/// A MAD for port 1 that starts with `header`.
fn request(header: &str) -> Mad {
    let mut request = Mad([0; MAD_LEN]);
    request.0[..18].copy_from_slice(&hex(header));
    request.0[65] = 1;
    request
}

fn ask(header: &str) -> [u8; MAD_LEN] {
    let mut mad = request(header);
    answer(&mut mad, Some(&mut counters()));
    mad.0
}

#[test]
fn narrow_counters_stop_at_their_maximum() {
    let response = ask("01040101 00000000 1122334455667788 0012");
    assert_eq!(
        response[..18],
        hex("01040181 00000000 1122334455667788 0012")
    );
    let counters = "00010000 000000ff 00020000 00000005 00000000 00000000 \
                    ffffffff 00000008 00000003 00000004";
    assert_eq!(response[64..104], hex(counters));
}

#[test]
fn wide_counters_count_words_and_packets() {
    let response = ask("01040101 00000000 1122334455667788 001d");
    let counters = "0001000000000000 0000000100000004 0000000000000008 \
                    0000000000000003 0000000000000004 0000000000000002 \
                    0000000000000000 0000000000000001 0000000000000004";
    assert_eq!(response[64..136], hex(counters));
}

#[test]
fn each_detail_has_its_place_and_adds_to_its_total() {
    let mut counters = PortCounters::default();
    for (counter, amount) in [
        (PmaCounter::LocalPhysicalErrors, 1),
        (PmaCounter::MalformedPacketErrors, 2),
        (PmaCounter::DlidMappingErrors, 3),
        (PmaCounter::LoopingErrors, 4),
        (PmaCounter::InactiveDiscards, 5),
        (PmaCounter::NeighborMtuDiscards, 6),
    ] {
        counters.add(counter, amount);
    }
    for (attribute, expected) in [
        ("0015", "00010000 00010002 00000003 00000004"),
        ("0016", "00010000 00050006 00000000 00000000"),
        ("0012", "00010000 00000000 00030000 0007000b"),
    ] {
        let mut mad = request(&format!("01040101 00000000 1122334455667788 {attribute}"));
        answer(&mut mad, Some(&mut counters));
        assert_eq!(mad.0[64..80], hex(expected));
    }
}

#[test]
fn a_set_resets_just_the_selected_counters() {
    let (mut mad, mut counters) = (
        request("01040102 00000000 1122334455667788 0012"),
        counters(),
    );
    mad.0[66..68].copy_from_slice(&hex("1004"));
    answer(&mut mad, Some(&mut counters));
    let left = [
        PmaCounter::LinkDowned,
        PmaCounter::XmitData,
        PmaCounter::RcvData,
    ]
    .map(|counter| counters.get(counter));
    assert_eq!((mad.0[3], mad.0[5], left), (0x81, 0, [0, 0, 8]));
}

#[test]
fn a_bad_request_gets_its_status() {
    assert_eq!(ask("01040102 00000000 1122334455667788 0001")[5], 0x0c);
    assert_eq!(ask("01040101 00000000 1122334455667788 0099")[5], 0x0c);
    assert_eq!(ask("01040112 00000000 1122334455667788 0012")[5], 0x08);
    assert_eq!(ask("01040201 00000000 1122334455667788 0012")[5], 0x04);
    let mut for_no_port = request("01040101 00000000 1122334455667788 0012");
    answer(&mut for_no_port, None::<&mut PortCounters>);
    assert_eq!(for_no_port.0[5], 0x1c);
}
