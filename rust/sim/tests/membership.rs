// SPDX-License-Identifier: GPL-2.0

//! The embedded manager's multicast groups, and their trees.

use std::collections::{BTreeMap, BTreeSet};

use rand::{seq::IteratorRandom, Rng};
use softib::proto::{
    fabric::{NodeId, PortEvent, PortId, TrainSize},
    wire::{
        administration::{member_record::*, MEMBER_RECORD, SM_KEY},
        mad::{method, Mad, Refused},
        subnet::port_info::{capability, state, NEIGHBOUR_MTU, STATE},
        Gid, Lid,
    },
};
use softib_sim::{
    client::{ask, request, table},
    for_each_seed,
    routes::{distances, route_headers},
    Managed, Tree,
};

use crate::{administration::set_cable_rate, sweeps::change_something};

const BROADCAST: Gid = Gid::new(0xff12, 0x401b, 0xffff, 0, 0, 0, 0xffff, 0xffff);
const JOINS: u64 = MGID.bit | PORT_GID.bit | JOIN_STATE.bit | PKEY.bit;
const CREATES: u64 = JOINS | QKEY.bit | SL.bit | FLOW_LABEL.bit | TRAFFIC_CLASS.bit;

pub fn group(number: u16) -> Gid {
    Gid::new(0xff12, 0, 0, 0, 0, 0, 0, number)
}

fn membership(net: &Managed, port: PortId, gid: Gid) -> [u8; LEN] {
    let mut record = [0; LEN];
    MGID.set(&mut record, gid);
    PORT_GID.set(&mut record, net.port(port).gid());
    PKEY.set(&mut record, 0xffff);
    JOIN_STATE.set(&mut record, 1);
    record
}

fn act(net: &mut Managed, method: u8, port: PortId, gid: Gid, mask: u64) -> Result<Vec<u8>, u16> {
    let record = membership(net, port, gid);
    ask(net, port, request(method, MEMBER_RECORD, mask, &record))
}

pub fn join(net: &mut Managed, port: PortId, gid: Gid) -> Lid {
    MLID.get(&act(net, method::SET, port, gid, CREATES).unwrap())
}

/// The other HCAs that get a packet, each as often as it does.
fn receivers(net: &mut Managed, from: PortId, group: Lid) -> Vec<PortId> {
    let mut reached = Vec::new();
    net.flood(
        from,
        &route_headers(Lid(0), group),
        TrainSize::probe(0),
        |at| reached.push(NodeId(at.host).port(at.number)),
    );
    reached.retain(|&port| port != from);
    reached.sort();
    reached
}

fn listing() -> Mad {
    request(method::GET_TABLE, MEMBER_RECORD, 0, &[])
}

#[test]
fn the_broadcast_group_is_there_from_the_start() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    assert_eq!(
        MGID.get(&table(&mut net, hosts[0], listing())[0]),
        BROADCAST
    );
    for host in [hosts[1], hosts[2]] {
        let record = act(&mut net, method::SET, host, BROADCAST, JOINS).unwrap();
        assert_eq!(
            (MLID.get(&record), QKEY.get(&record), MTU.value.get(&record)),
            (Lid(0xc000), 0x0b1b, 4)
        );
    }
    assert_eq!(receivers(&mut net, hosts[1], Lid(0xc000)), [hosts[2]]);

    let mut members = listing();
    members.set(SM_KEY, 1);
    let gids: Vec<_> = table(&mut net, hosts[0], members)
        .iter()
        .map(|record| PORT_GID.get(record))
        .collect();
    assert_eq!(gids, [hosts[1], hosts[2]].map(|host| net.port(host).gid()));
}

#[test]
fn a_port_that_is_too_slow_or_too_narrow_cannot_join() {
    let Tree { mut net, hosts, .. } = Tree::default();
    set_cable_rate(&mut net, hosts[1], "1xSDR");
    net.control(hosts[2], |info| NEIGHBOUR_MTU.set(info, 3));
    net.settle();
    let joins = hosts.map(|host| act(&mut net, method::SET, host, BROADCAST, JOINS).err());
    let refused = Some(Refused::InvalidRequest as u16);
    assert_eq!(joins, [None, refused, refused]);

    // A new group suits them all.
    for host in hosts {
        let record = act(&mut net, method::SET, host, group(1), CREATES).unwrap();
        assert_eq!([RATE, MTU].map(|each| each.value.get(&record)), [2, 3]);
    }
}

#[test]
fn a_group_goes_with_its_last_member() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let [lid, ..] = hosts.map(|host| join(&mut net, host, group(1)));
    act(&mut net, method::DELETE, hosts[0], group(1), JOINS).unwrap();
    act(&mut net, method::DELETE, hosts[1], group(1), JOINS).unwrap();
    assert_eq!(table(&mut net, hosts[0], listing()).len(), 2);
    net.plug(hosts[2], false);
    net.plug(hosts[2], true);
    net.settle();
    assert_eq!(table(&mut net, hosts[0], listing()).len(), 1);
    assert_eq!(join(&mut net, hosts[0], group(2)), lid);
    assert_eq!(receivers(&mut net, hosts[0], lid), []);
}

#[test]
fn a_group_without_a_name_gets_one() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let [one, other] = [(); 2].map(|()| {
        MGID.get(&act(&mut net, method::SET, hosts[1], Gid::UNSPECIFIED, CREATES).unwrap())
    });
    assert!(one.is_multicast() && other.is_multicast() && one != other);
    assert!(act(&mut net, method::SET, hosts[2], one, JOINS).is_ok());
}

#[test]
fn bad_joins_are_refused() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let other = net.port(hosts[2]).gid();
    type Change<'a> = &'a dyn Fn(&mut [u8]);
    let cases: [(u8, u64, Change, Refused); 8] = [
        (method::SET, JOINS, &|_| {}, Refused::TooFewComponents),
        (
            method::SET,
            CREATES,
            &|record| JOIN_STATE.set(record, 2),
            Refused::InvalidRequest,
        ),
        (
            method::SET,
            CREATES,
            &|record| PKEY.set(record, 0x8001),
            Refused::InvalidRequest,
        ),
        (
            method::SET,
            CREATES,
            &|record| PORT_GID.set(record, other),
            Refused::InvalidRequest,
        ),
        (
            method::SET,
            CREATES,
            &|record| PORT_GID.set(record, group(1)),
            Refused::InvalidGid,
        ),
        (
            method::SET,
            CREATES,
            &|record| MGID.set(record, other),
            Refused::InvalidGid,
        ),
        // With another Q_Key than the group has.
        (
            method::SET,
            CREATES,
            &|record| MGID.set(record, BROADCAST),
            Refused::InvalidRequest,
        ),
        (
            method::DELETE,
            JOINS,
            &|record| MGID.set(record, BROADCAST),
            Refused::InvalidRequest,
        ),
    ];
    for (method, mask, change, status) in cases {
        let mut record = membership(&net, hosts[1], group(1));
        change(&mut record);
        assert_eq!(
            ask(
                &mut net,
                hosts[1],
                request(method, MEMBER_RECORD, mask, &record)
            ),
            Err(status as u16)
        );
    }
    assert_eq!(table(&mut net, hosts[0], listing()).len(), 1);
}

#[test]
fn there_are_as_many_groups_as_a_switch_can_hold() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let last = (1..1024)
        .map(|number| join(&mut net, hosts[1], group(number)))
        .max()
        .unwrap();
    assert_eq!(
        act(&mut net, method::SET, hosts[1], group(1024), CREATES),
        Err(Refused::NoResources as u16)
    );
    assert_eq!(join(&mut net, hosts[2], group(1023)), last);
    assert_eq!(receivers(&mut net, hosts[1], last), [hosts[2]]);
}

#[test]
fn the_trees_of_another_manager_are_cleared() {
    let Tree {
        mut net,
        leaves,
        hosts,
        ..
    } = Tree::settled();
    let (far, near) = (Lid(0xc3ff), net.add_host(leaves[0].port(19)));
    net.fabric
        .change_capabilities(hosts[1], capability::IS_SM, 0);
    net.settle();
    net.add_member(leaves[0].port(19), far);
    net.fabric
        .change_capabilities(hosts[1], 0, capability::IS_SM);
    net.settle();
    assert_eq!(net.port(near).get(STATE), state::ACTIVE);
    assert_eq!(receivers(&mut net, hosts[0], far), []);
}

#[test]
fn fresh_routes_bring_each_member_one_copy() {
    for_each_seed(100, |mut random| {
        let mut net = Tree::settled().net;
        let mut members = BTreeMap::<(u16, PortId), Lid>::new();
        for _ in 0..60 {
            let is_active = |port: &PortId| net.port(*port).get(STATE) == state::ACTIVE;
            let (number, host) = (
                random.gen_range(0..3),
                net.hosts
                    .ports
                    .iter()
                    .copied()
                    .filter(is_active)
                    .choose(&mut random),
            );
            match host.filter(|_| random.gen()) {
                Some(host) if members.remove(&(number, host)).is_some() => {
                    act(&mut net, method::DELETE, host, group(number), JOINS).unwrap();
                }
                Some(host) => {
                    members.insert((number, host), join(&mut net, host, group(number)));
                }
                None => change_something(&mut net, &mut random),
            }
            net.settle();
            // As the RDMA core does.
            let reset: BTreeSet<_> = net
                .hosts
                .events
                .drain(..)
                .filter(|(_, event)| [PortEvent::Inactive, PortEvent::Reregister].contains(event))
                .map(|(port, _)| port)
                .collect();
            members.retain(|(_, port), _| !reset.contains(port));

            for (&(number, from), &lid) in &members {
                let reachable = distances(&net, from);
                let others = members.keys().filter(|&&(other, port)| {
                    other == number && port != from && reachable.contains_key(&port)
                });
                let mut expected: Vec<_> = others.map(|&(_, port)| port).collect();
                // A cable between two HCAs carries everything.
                let direct = net
                    .port(from)
                    .peer()
                    .filter(|peer| net.hosts.ports.contains(peer));
                expected = direct.map_or(expected, |peer| vec![peer]);
                assert_eq!(receivers(&mut net, from, lid), expected);
            }
        }
    });
}
