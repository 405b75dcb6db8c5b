// SPDX-License-Identifier: GPL-2.0

//! The datagrams that reach a tunnel's UDP port, and the packets in them.

use softib::proto::{
    fabric::{
        tunnel::{Content, Message, Token, TunnelEnd, MAX_LEN},
        Load, Start, TrainSize,
    },
    wire::{mad::Datagram, Grh, Lid, RouteHeaders},
};
use softib_sim::{Subnet, Tree};

use crate::input::Input;

/// Returns a valid datagram of `peer`, or now and then anything.
fn datagram(input: &mut Input<'_>, peer: &mut TunnelEnd, net: &Subnet) -> Vec<u8> {
    let (len, mut buffer) = (input.mostly_among::<u8>(&[4, 70, 255]), [0; MAX_LEN]);
    let mut packet = input.bytes(64).to_vec();
    packet.resize(4 * usize::from(len), 0);
    let headers = RouteHeaders {
        slid: Lid(input.any()),
        dlid: Lid(input.mostly_among(&[1, 2, 5, 0xc000, 0xffff])),
        sl: input.up_to(15) as u8,
        vl: input.mostly_among(&[0, 7, 15]),
        grh: input.one_in(4).then(|| Grh {
            sgid: input.any::<u128>().into(),
            dgid: input.any::<u128>().into(),
            flow_label: 0,
            traffic_class: 0,
            hop_limit: 0,
        }),
    };
    let status = peer.status(net.hosts.now, |_| 0).filter(|_| input.any());
    let message = status.unwrap_or_else(|| peer.wrap(headers, input.any(), &packet));
    let mut bytes = message.encode(&mut buffer).unwrap().to_vec();
    if input.one_in(4) {
        input.garble(&mut bytes, 4);
        bytes.resize(
            input.near(bytes.len() as u32).min(2 * MAX_LEN as u32) as usize,
            0,
        );
    }
    bytes
}

/// What parses must mean the same when it is written again, and must not upset the fabric.
pub fn tunnels(bytes: &[u8]) {
    let (mut input, mut tree) = (Input::new(bytes), Tree::settled());
    let (port, token) = (tree.leaves[0].port(9), Token::new("a-shared-word").unwrap());
    let [mut end, mut peer] = [1, 2].map(|session| TunnelEnd::new(token, session));
    tree.net.fabric.attach_tunnel(port).unwrap();
    check(bytes);
    while input.has_more() {
        let datagram = datagram(&mut input, &mut peer, &tree.net);
        let Subnet { fabric, hosts } = &mut *tree.net;
        hosts.now = hosts.now.after(input.up_to(u32::MAX).into());
        let message = check(&datagram).filter(|message| message.token == token);
        let admitted = message.filter(|message| end.receive(message, hosts.now, |_| 0));
        end.train(fabric, port, hosts);
        if let Some(status) = end.status(hosts.now, |_| 0) {
            peer.receive(&status, hosts.now, |_| 0);
            // The peer has no port of its own, so this offers the end what it offers itself.
            if let Content::Status { offer, .. } = status.content {
                fabric.set_far_end(port, offer, hosts);
            }
        }

        let Some(Content::Packet {
            headers, packet, ..
        }) = admitted.map(|message| message.content)
        else {
            continue;
        };
        let size = TrainSize {
            packets: 1,
            bytes: packet.len(),
            packet_len: packet.len(),
        };
        let load = Load {
            headers: &headers,
            pkey: Some(input.any()),
            size,
        };
        load.flood(fabric, Start::Entering(port), drop);
        let _ = load.route(fabric, Start::Entering(port));
        if let Some(mut mad) = packet
            .try_into()
            .ok()
            .and_then(|packet| Datagram::parse(headers, packet))
        {
            let _ = fabric.post(Start::Entering(port), &mut mad, hosts);
        }
    }
}

fn check(datagram: &[u8]) -> Option<Message<'_>> {
    let (message, mut buffer) = (Message::parse(datagram).ok()?, [0; MAX_LEN]);
    let again = message.encode(&mut buffer).expect("a valid message fits");
    assert_eq!(
        (again.len(), Message::parse(again)),
        (datagram.len(), Ok(message))
    );
    Some(message)
}
