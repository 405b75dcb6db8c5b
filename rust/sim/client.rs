// SPDX-License-Identifier: GPL-2.0

//! A client of the embedded manager's subnet administration.

use softib::proto::{
    fabric::{PortId, Start},
    wire::{
        administration::{rmpp, DATA_LEN, HEADER_LEN, MASK, STRIDE, VERSION},
        mad::{self, class, method, Datagram, Mad},
        subnet::port_info::SM_LID,
    },
};

use crate::{routes::lid, Managed, Subnet};

pub fn request(method: u8, attribute: u16, mask: u64, record: &[u8]) -> Mad {
    let mut request = Mad::new(class::ADMINISTRATION, method, attribute);
    request.set(mad::CLASS_VERSION, VERSION);
    request.set(MASK, mask);
    request.set_records(record);
    request
}

/// Sends a MAD to the port's manager, and returns what has come back by the time that it rests.
pub fn tell(net: &mut Managed, from: PortId, mad: Mad) -> Vec<Mad> {
    let mut datagram = Datagram::gmp(lid(net, from), net.port(from).get(SM_LID), mad);
    let Subnet { fabric, hosts } = &mut **net;
    assert_eq!(
        fabric.post(Start::Sending(from), &mut datagram, hosts),
        Ok(())
    );
    net.run();
    take_mads(net, from)
}

pub fn take_mads(net: &mut Subnet, at: PortId) -> Vec<Mad> {
    let own: Vec<_>;
    (own, net.hosts.mads) = net.hosts.mads.drain(..).partition(|&(port, _)| port == at);
    own.into_iter().map(|(_, datagram)| datagram.mad).collect()
}

/// The record of the one answer, or its status.
pub fn ask(net: &mut Managed, from: PortId, request: Mad) -> Result<Vec<u8>, u16> {
    let [answer] = tell(net, from, request)[..] else {
        panic!("there is not exactly one answer");
    };
    assert!(!answer.is_request() && !answer.get(rmpp::ACTIVE));
    match answer.get(mad::STATUS) {
        0 => Ok(answer.template().record.to_vec()),
        status => Err(status),
    }
}

pub fn acknowledgement(mut segment: Mad, window: u32) -> Mad {
    segment.set(mad::METHOD, method::GET_TABLE);
    segment.set(rmpp::TYPE, rmpp::ACK);
    segment.set(rmpp::WINDOW_END, segment.get(rmpp::SEGMENT) + window);
    segment
}

/// Receives a table with a window of three, and waits for the manager whenever nothing comes.
pub fn table(net: &mut Managed, from: PortId, request: Mad) -> Vec<Vec<u8>> {
    let mut segments = Vec::<Mad>::new();
    let mut arrived = tell(net, from, request);
    while !segments.last().is_some_and(|last| last.get(rmpp::LAST)) {
        let before = segments.len();
        for segment in arrived {
            assert_eq!(
                (segment.get(rmpp::TYPE), segment.get(mad::STATUS)),
                (rmpp::DATA, 0)
            );
            assert!(
                segment.get(rmpp::SEGMENT) as usize <= if before == 0 { 1 } else { before + 3 }
            );
            if segment.get(rmpp::SEGMENT) as usize == segments.len() + 1 {
                assert_eq!(segment.get(rmpp::FIRST), segments.is_empty());
                segments.push(segment);
            }
        }
        arrived = match segments[before..].last() {
            Some(&last) => tell(net, from, acknowledgement(last, 3)),
            None => {
                net.hosts.now = net.run().expect("the transfer goes on");
                net.run();
                take_mads(net, from)
            }
        };
    }
    let len = segments[0].get(rmpp::LENGTH) as usize - HEADER_LEN * segments.len();
    let last_len = segments.last().unwrap().get(rmpp::LENGTH) as usize - HEADER_LEN;
    assert_eq!(len, DATA_LEN * (segments.len() - 1) + last_len);
    let bytes: Vec<u8> = segments
        .iter()
        .flat_map(|segment| segment.template().record)
        .copied()
        .take(len)
        .collect();
    bytes
        .chunks(8 * usize::from(segments[0].get(STRIDE)).max(1))
        .map(<[u8]>::to_vec)
        .collect()
}
