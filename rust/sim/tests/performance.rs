// SPDX-License-Identifier: GPL-2.0

//! The performance management agent, against the specification's layouts.

use softib::proto::{
    counter::Counter,
    wire::performance::{answer, MAD_LEN},
};

use crate::headers::hex;

/// The response to a MAD for port 1 that starts with `header`.
fn ask(header: &str) -> Option<[u8; MAD_LEN]> {
    let mut request = [0; MAD_LEN];
    request[..18].copy_from_slice(&hex(header));
    request[65] = 1;
    answer(&request, |counter| match counter {
        Counter::SentBytes => 0x4_0000_0010,
        Counter::ReceivedBytes => 0x20,
        Counter::SentPackets => 3,
        Counter::ReceivedPackets => 4,
        Counter::SentMulticast => 1,
        Counter::ReceivedMulticast => 4,
        Counter::LinkDowned => 300,
        Counter::IcrcErrors | Counter::Malformed => 1,
        Counter::SendErrors => 5,
        _ => 0,
    })
}

#[test]
fn narrow_counters_stop_at_their_maximum() {
    let response = ask("01040101 00000000 1122334455667788 0012").unwrap();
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
    let response = ask("01040101 00000000 1122334455667788 001d").unwrap();
    let counters = "0001000000000000 0000000100000004 0000000000000008 \
                    0000000000000003 0000000000000004 0000000000000002 \
                    0000000000000000 0000000000000001 0000000000000004";
    assert_eq!(response[64..136], hex(counters));
}

#[test]
fn other_requests_get_a_status_and_other_classes_pass() {
    let status = |header| ask(header).map(|response| response[5]);
    assert_eq!(
        status("01040102 00000000 1122334455667788 0012"),
        Some(0x0c)
    );
    assert_eq!(
        status("01040101 00000000 1122334455667788 0099"),
        Some(0x0c)
    );
    assert_eq!(
        status("01040201 00000000 1122334455667788 0012"),
        Some(0x04)
    );
    assert_eq!(status("01040181 00000000 1122334455667788 0012"), None);
    assert_eq!(status("01070203 00000000 1122334455667788 0010"), None);
}
