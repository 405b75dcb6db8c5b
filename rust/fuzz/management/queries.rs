// SPDX-License-Identifier: GPL-2.0

//! Requests to subnet administration.

use softib::proto::{
    fabric::{PortId, Start},
    wire::{
        administration::*,
        mad::{self, method::*, Datagram, Mad},
        subnet::port_info::SM_LID,
        Gid, Lid,
    },
};
use softib_sim::{
    client::{request, take_mads},
    routes::{assert_fresh_routes, lid},
    Managed, Subnet, Tree,
};

use super::{pass_time, replug};
use crate::input::Input;

fn membership(own: Gid, input: &mut Input<'_>) -> Mad {
    use member_record::*;
    let broadcast = Gid::new(0xff12, 0x401b, 0xffff, 0, 0, 0, 0xffff, 0xffff);
    let numbered = Gid::new(0xff12, 0, 0, 0, 0, 0, 0, input.mostly_among(&[1, 2]));
    let mut record = [0; LEN];
    MGID.set(
        &mut record,
        input.pick(&[numbered, numbered, broadcast, Gid::UNSPECIFIED]),
    );
    PORT_GID.set(&mut record, own);
    PKEY.set(&mut record, 0xffff);
    JOIN_STATE.set(&mut record, input.up_to(15) as u8);
    let joins = MGID.bit | PORT_GID.bit | JOIN_STATE.bit | PKEY.bit;
    let creates = joins | QKEY.bit | SL.bit | FLOW_LABEL.bit | TRAFFIC_CLASS.bit;
    let method = input.pick(&[SET, SET, DELETE, GET, GET_TABLE]);
    request(
        method,
        MEMBER_RECORD,
        input.pick(&[creates, joins, 0]),
        &record,
    )
}

fn path(own: Gid, other: Gid, input: &mut Input<'_>) -> Mad {
    use path_record::*;
    let mut record = [0; LEN];
    SGID.set(&mut record, own);
    DGID.set(&mut record, other);
    SLID.set(&mut record, Lid(input.up_to(12) as u16));
    DLID.set(&mut record, Lid(input.up_to(12) as u16));
    let mask = input.pick(&[
        SGID.bit | DGID.bit,
        SLID.bit | DLID.bit,
        SGID.bit,
        DLID.bit,
        0,
    ]);
    request(input.pick(&[GET, GET_TABLE]), PATH_RECORD, mask, &record)
}

fn subscription(input: &mut Input<'_>) -> Mad {
    use inform_info::*;
    let mut record = [0; LEN];
    FIRST_LID.set(&mut record, Lid(input.mostly(ANY)));
    IS_GENERIC.set(&mut record, 1);
    SUBSCRIBE.set(&mut record, (!input.one_in(4)).into());
    TYPE.set(&mut record, ANY);
    TRAP_NUMBER.set(&mut record, input.pick(&[ANY, 64, 65, 66, 67, 128, 144]));
    PRODUCER.set(&mut record, ANY_PRODUCER);
    request(SET, INFORM_INFO, 0, &record)
}

fn query(own: Gid, other: Gid, input: &mut Input<'_>) -> Mad {
    let mut query = match input.up_to(7) {
        0..=2 => membership(own, input),
        3..=4 => path(own, other, input),
        5 => subscription(input),
        _ => {
            let attribute = input.pick(&[NODE_RECORD, PORT_INFO_RECORD, CLASS_PORT_INFO]);
            request(
                input.pick(&[GET, GET_TABLE]),
                attribute,
                input.up_to(3).into(),
                &[0, input.up_to(12) as u8],
            )
        }
    };
    if input.one_in(4) {
        query.set(
            MASK,
            query.get(MASK) ^ ((input.up_to(3) as u64) << input.up_to(62)),
        );
        input.garble(&mut query.0[56..128], 4);
    }
    if input.one_in(8) {
        input.garble(&mut query.0[..56], 2);
    }
    query
}

/// Unlike a well-behaved client, it does not mind that the manager is out of reach.
fn post(net: &mut Managed, from: PortId, mad: Mad) {
    let mut datagram = Datagram::gmp(lid(net, from), net.port(from).get(SM_LID), mad);
    let Subnet { fabric, hosts } = &mut **net;
    let _ = fabric.post(Start::Sending(from), &mut datagram, hosts);
    net.run();
}

/// Clients query, join, leave and subscribe while cables come and go. None of it may disturb the routes.
pub fn queries(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    let mut transaction = 0;
    while input.has_more() {
        let from = input.pick(&hosts);
        match input.up_to(15) {
            0..=12 => {
                let other = input.pick(&[hosts, stubs].concat());
                let own = if input.is_odd() { other } else { from };
                let mut query = query(net.port(own).gid(), net.port(other).gid(), input);
                transaction += 1;
                query.set(mad::TRANSACTION, transaction);
                post(&mut net, from, query);
                let is_answer = |(_, datagram): &&(_, Datagram)| {
                    datagram.mad.get(mad::TRANSACTION) == transaction
                        && datagram.mad.get(mad::METHOD) != REPORT
                };
                let receivers: Vec<_> = net
                    .hosts
                    .mads
                    .iter()
                    .filter(is_answer)
                    .map(|&(port, _)| port)
                    .collect();
                assert!(
                    receivers.len() <= 1,
                    "{query:?} is answered at {receivers:?}"
                );
            }
            13 => {
                for mut report in take_mads(&mut net, from)
                    .into_iter()
                    .filter(|mad| mad.get(mad::METHOD) == REPORT)
                {
                    report.respond(Ok(()));
                    post(&mut net, from, report);
                }
            }
            14 => replug(&mut net, input),
            _ => pass_time(&mut net, input),
        }
    }
    net.settle();
    assert_fresh_routes(&mut net);
}
