// SPDX-License-Identifier: GPL-2.0

//! The performance management agent, which answers MADs that ask for a port's counters.

use super::bytes::Writer;
use crate::proto::counter::Counter;

/// Bytes in a management datagram.
pub const MAD_LEN: usize = 256;

const PERFORMANCE_CLASS: u8 = 0x04;
const GET: u8 = 0x01;
const SET: u8 = 0x02;
const GET_RESPONSE: u8 = 0x81;
const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;
/// The capability of 64-bit counters, those for unicast and multicast included.
const EXTENDED_WIDTH: u16 = 1 << 9;
const BAD_VERSION: u16 = 0x0004;
const UNSUPPORTED: u16 = 0x000c;
const HEADER_LEN: usize = 24;
const DATA_OFFSET: usize = 64;

/// The response to `request`, if that is a request of the performance class.
pub fn answer(request: &[u8; MAD_LEN], read: impl Fn(Counter) -> u64) -> Option<[u8; MAD_LEN]> {
    let [base_version, PERFORMANCE_CLASS, class_version, method @ (GET | SET), ..] = *request
    else {
        return None;
    };
    let attribute = u16::from_be_bytes([request[16], request[17]]);
    let port = request[DATA_OFFSET + 1];
    // Data is counted in words.
    let traffic = [
        read(Counter::SentBytes) / 4,
        read(Counter::ReceivedBytes) / 4,
        read(Counter::SentPackets),
        read(Counter::ReceivedPackets),
    ];

    let mut response = [0; MAD_LEN];
    response[..HEADER_LEN].copy_from_slice(&request[..HEADER_LEN]);
    let mut to = Writer::new(&mut response[DATA_OFFSET..]);
    let mut status = 0;
    match (method, attribute) {
        _ if (base_version, class_version) != (1, 1) => status = BAD_VERSION,
        (GET, CLASS_PORT_INFO) => {
            to.bytes([base_version, class_version]);
            to.u16(EXTENDED_WIDTH);
        }
        (GET, PORT_COUNTERS) => {
            // These counters stop at their maximum.
            let errors = read(Counter::Malformed).saturating_add(read(Counter::IcrcErrors));
            let downs = read(Counter::LinkDowned).try_into().unwrap_or(u8::MAX);
            to.bytes([0, port, 0, 0, 0, 0, 0, downs]);
            to.u16(errors.try_into().unwrap_or(u16::MAX));
            to.bytes([0; 4]);
            to.u16(read(Counter::SendErrors).try_into().unwrap_or(u16::MAX));
            to.bytes([0; 8]);
            traffic
                .into_iter()
                .for_each(|count| to.u32(count.try_into().unwrap_or(u32::MAX)));
        }
        (GET, PORT_COUNTERS_EXTENDED) => {
            to.bytes([0, port, 0, 0, 0, 0, 0, 0]);
            traffic.into_iter().for_each(|count| to.u64(count));
            let [.., sent, received] = traffic;
            let multicast = [Counter::SentMulticast, Counter::ReceivedMulticast].map(read);
            to.u64(sent.saturating_sub(multicast[0]));
            to.u64(received.saturating_sub(multicast[1]));
            multicast.into_iter().for_each(|count| to.u64(count));
        }
        _ => status = UNSUPPORTED,
    }
    response[3] = GET_RESPONSE;
    [response[4], response[5]] = status.to_be_bytes();
    Some(response)
}
