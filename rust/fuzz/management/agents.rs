// SPDX-License-Identifier: GPL-2.0

//! MADs for the agents of switches and adapters, as a broken subnet manager would send them.

use softib::proto::{
    fabric::{NodeId, PortId, Start, TrainSize},
    wire::{
        mad::{self, class, method, Datagram, Mad},
        subnet::{port_info, *},
        Lid,
    },
};
use softib_sim::{
    client::take_mads,
    routes::{lid, route_headers},
    Managed, Subnet, Tree,
};

use super::{cabled_port, pass_time, replug, sweep};
use crate::input::Input;

/// The first are also the counters of performance management.
const ATTRIBUTES: [u16; 13] = [
    0x01,
    0x1d,
    SWITCH_INFO,
    NOTICE,
    NODE_DESCRIPTION,
    NODE_INFO,
    GUID_INFO,
    PORT_INFO,
    PORT_INFO,
    PKEY_TABLE,
    LFT,
    MFT,
    SM_INFO,
];

fn some_lid(input: &mut Input<'_>) -> Lid {
    let usual = match input.one_in(8) {
        true => input.pick(&[0xbfff, 0xc000, 0xc001, 0xffff]),
        false => input.up_to(12) as u16,
    };
    Lid(input.mostly(usual))
}

fn request(class: u8, input: &mut Input<'_>) -> Mad {
    use method::*;
    let method = input.mostly_among(&[SET, SET, SET, GET, TRAP, TRAP_REPRESS, GET_RESPONSE]);
    let mut request = Mad::new(class, method, input.mostly_among(&ATTRIBUTES));
    let modifier = input.pick(&[0, 0, 0, 1, 2, 3, 4, 31, 767, 1 << 28]);
    request.set(mad::MODIFIER, input.near(modifier));
    request.set(mad::M_KEY, input.mostly(0));
    input.garble(&mut request.0[64..128], 4);
    request
}

fn directed(input: &mut Input<'_>) -> Datagram {
    let mut smp = request(class::DIRECTED, input);
    let hops = input.mostly_among(&[1, 2, 3, 4, mad::MAX_HOPS]);
    smp.set(mad::HOP_COUNT, hops);
    smp.set(mad::HOP_POINTER, input.mostly(1));
    // A long path goes round and round.
    let round = [(); 4].map(|()| input.up_to(4) as u8);
    for (exit, &number) in smp.initial_path().iter_mut().zip(round.iter().cycle()) {
        *exit = number;
    }
    let [source, destination, next] = [(); 3].map(|()| match input.one_in(8) {
        true => some_lid(input),
        false => Lid::PERMISSIVE,
    });
    smp.set(mad::DIRECTED_SOURCE, source);
    smp.set(mad::DIRECTED_DESTINATION, destination);
    Datagram::smp(Lid::PERMISSIVE, next, smp)
}

/// A MAD gets at most one answer, with its own transaction.
fn post(net: &mut Managed, from: PortId, input: &mut Input<'_>) {
    let mut datagram = match input.up_to(2) {
        0 => directed(input),
        1 => Datagram::smp(
            lid(net, from),
            some_lid(input),
            request(class::SUBNET, input),
        ),
        _ => Datagram::gmp(
            lid(net, from),
            some_lid(input),
            request(input.mostly(class::PERFORMANCE), input),
        ),
    };
    if input.one_in(8) {
        let mut packet = datagram.encode();
        input.garble(&mut packet, 4);
        datagram = Datagram::parse(datagram.route_headers, &packet).unwrap_or(datagram);
    }
    let transaction = datagram.mad.get(mad::TRANSACTION);
    let Subnet { fabric, hosts } = &mut **net;
    hosts.mads.clear();
    let _ = fabric.post(Start::Sending(from), &mut datagram, hosts);
    assert!(hosts.mads.len() <= 1);
    for answer in take_mads(net, from) {
        assert_eq!(answer.get(mad::TRANSACTION), transaction);
    }
}

/// Sets an attribute to nearly what it is, which passes more checks than an invented one.
fn alter(net: &mut Managed, input: &mut Input<'_>) {
    let (at, mut smp) = (cabled_port(net, input), request(class::SUBNET, input));
    smp.set(mad::METHOD, method::GET);
    let Some(mut value) = net.ask(at, smp).map(|answer| answer.attribute()) else {
        return;
    };
    match smp.get(mad::ATTRIBUTE) {
        PORT_INFO => {
            port_info::STATE.set(&mut value, input.up_to(4) as u8);
            port_info::PHYSICAL_STATE.set(&mut value, input.mostly(0) % 16);
        }
        LFT => value[input.index(12)] = input.up_to(4) as u8,
        _ => {}
    }
    input.garble(&mut value, 2);
    smp.set(mad::METHOD, method::SET);
    smp.set_attribute(&value);
    net.ask(at, smp);
}

/// Whatever the tables say, a packet's way ends, only at a port with its LID, and at none twice.
fn send_data(net: &mut Managed, from: PortId, input: &mut Input<'_>) {
    let to = some_lid(input);
    let route_headers = route_headers(lid(net, from), to);
    if let Some(arrival) = net
        .route(from, &route_headers, TrainSize::probe(0))
        .ok()
        .filter(|arrival| arrival.host.is_some())
    {
        let mask = !0 << net.port(arrival.port).get(port_info::LMC);
        assert_eq!(lid(net, arrival.port).0 & mask, to.0 & mask);
    }
    let mut reached = Vec::new();
    net.flood(from, &route_headers, TrainSize::probe(0), |at| {
        let port = NodeId(at.host).port(at.number);
        assert!(!reached.contains(&port), "{port:?} gets two copies");
        reached.push(port);
    });
}

/// Any MAD goes to any agent, and packets and the embedded manager then meet what it has set.
pub fn agents(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let Tree { mut net, hosts, .. } = Tree::settled();
    while input.has_more() {
        match input.up_to(15) {
            0..=5 => post(&mut net, input.pick(&hosts), input),
            6..=10 => alter(&mut net, input),
            11..=13 => send_data(&mut net, input.pick(&hosts), input),
            14 => replug(&mut net, input),
            _ => pass_time(&mut net, input),
        }
    }
    sweep(&mut net);
}
