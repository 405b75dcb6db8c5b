// SPDX-License-Identifier: GPL-2.0

//! The embedded manager's records, tables and reports.

use rand::Rng;
use softib::proto::{
    fabric::PortId,
    wire::{
        administration::*,
        mad::{self, method::*, Mad, Refused},
        records,
        subnet::{notice, port_info, PKEY_TABLE},
        Gid, Lid, Rate,
    },
};
use softib_sim::{
    client::{acknowledgement, ask, request, table, take_mads, tell},
    for_each_seed,
    routes::{assert_fresh_routes, lid},
    Managed, Mishap, Subnet, Tree,
};

const STATIONS: usize = 11;

pub fn all(attribute: u16) -> Mad {
    request(GET_TABLE, attribute, 0, &[])
}

/// Asks for the path from `from` to `to` by their GIDs, and for whatever `more` adds.
fn path(
    net: &mut Managed,
    from: PortId,
    to: PortId,
    more: impl FnOnce(&mut [u8]) -> u64,
) -> Result<Vec<u8>, u16> {
    use path_record::*;
    let mut record = [0; LEN];
    SGID.set(&mut record, net.port(from).gid());
    DGID.set(&mut record, net.port(to).gid());
    let mask = SGID.bit | DGID.bit | more(&mut record);
    ask(net, from, request(GET, PATH_RECORD, mask, &record))
}

#[test]
fn a_path_has_both_lids_and_what_was_asked_for() {
    use path_record::*;
    let Tree { mut net, hosts, .. } = Tree::settled();
    for (from, to) in [
        (hosts[0], hosts[0]),
        (hosts[0], hosts[1]),
        (hosts[2], hosts[0]),
    ] {
        let found = path(&mut net, from, to, |record| {
            SERVICE_LOW.set(record, 4420);
            SERVICE_LOW.bit
        })
        .unwrap();
        assert_eq!(
            [SLID.get(&found), DLID.get(&found)],
            [lid(&net, from), lid(&net, to)]
        );
        assert_eq!(
            (
                SERVICE_LOW.get(&found),
                PKEY.get(&found),
                REVERSIBLE.get(&found)
            ),
            (4420, 0xffff, true)
        );
        assert_eq!(
            [MTU, RATE, LIFETIME].map(|each| each.value.get(&found)),
            [5, 7, if from == to { 0 } else { 18 }]
        );
    }
}

#[test]
fn a_path_keeps_to_its_bounds() {
    use path_record::*;
    let Tree { mut net, hosts, .. } = Tree::settled();
    let none = Err(Refused::NoRecords as u16);
    for (bounded, selector, bound, expected) in [
        (MTU, 0, 3, Ok(5)),
        (MTU, 0, 5, none),
        (MTU, 1, 4, Ok(3)),
        (MTU, 1, 1, none),
        (MTU, 2, 2, Ok(2)),
        (MTU, 3, 1, Ok(5)),
        (RATE, 1, 3, Ok(5)),
        (RATE, 1, 16, Ok(7)),
        (RATE, 2, 16, none),
    ] {
        let found = path(&mut net, hosts[1], hosts[2], |record| {
            bounded.selector.set(record, selector);
            bounded.value.set(record, bound);
            bounded.selector.bit | bounded.value.bit
        });
        assert_eq!(found.map(|found| bounded.value.get(&found)), expected);
    }
}

pub fn set_cable_rate(net: &mut Subnet, at: PortId, rate: &str) {
    let Subnet { fabric, hosts } = net;
    let rate = Rate::parse(rate).unwrap();
    fabric.set_cable_rate(at, rate, hosts).unwrap();
}

#[test]
fn a_path_has_the_rate_and_the_mtu_of_its_worst_link() {
    use path_record::*;
    let Tree {
        mut net,
        hosts,
        leaves,
        ..
    } = Tree::default();
    for (host, leaf) in hosts.into_iter().zip(leaves) {
        set_cable_rate(&mut net, host, "4xHDR");
        let trunks = if leaf == leaves[2] { "1xDDR" } else { "4xEDR" };
        set_cable_rate(&mut net, leaf.port(3), trunks);
        set_cable_rate(&mut net, leaf.port(4), trunks);
    }
    net.settle();
    for number in [3, 4] {
        net.control(leaves[1].port(number), |info| {
            port_info::NEIGHBOUR_MTU.set(info, 3)
        });
    }
    net.plug(hosts[2], false);
    net.plug(hosts[2], true);
    net.settle();
    let found = hosts.map(|to| {
        let record = path(&mut net, hosts[0], to, |_| 0).unwrap();
        [RATE, MTU].map(|each| each.value.get(&record))
    });
    // 200, 100 and 5 Gb/s.
    assert_eq!(found, [[17, 5], [16, 3], [5, 5]]);
}

#[test]
fn a_path_to_a_group_has_its_lid_and_its_mtu() {
    use path_record::*;
    let Tree { mut net, hosts, .. } = Tree::settled();
    let mut to = |last| {
        path(&mut net, hosts[1], hosts[1], |record| {
            DGID.set(
                record,
                Gid::new(0xff12, 0x401b, 0xffff, 0, 0, 0, 0xffff, last),
            );
            0
        })
        .map(|record| (DLID.get(&record), MTU.value.get(&record)))
    };
    assert_eq!(to(0xffff), Ok((Lid(0xc000), 4)));
    assert_eq!(to(7), Err(Refused::NoRecords as u16));
}

#[test]
fn a_path_needs_a_shared_partition_and_a_way() {
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    for (port, high) in [(hosts[0], 0x80), (hosts[1], 0), (hosts[2], 0)] {
        net.update(port, PKEY_TABLE, 0, |table| {
            table[2..4].copy_from_slice(&[high, 9])
        });
    }
    net.plug(stubs[0], false);
    net.settle();
    let in_nine = |record: &mut [u8]| {
        path_record::PKEY.set(record, 0x8009);
        path_record::PKEY.bit
    };
    let found =
        [hosts[0], hosts[2], stubs[1]].map(|to| path(&mut net, hosts[1], to, in_nine).is_ok());
    assert_eq!(found, [true, false, false]);
    assert_eq!(
        path(&mut net, hosts[1], stubs[0], |_| 0),
        Err(Refused::NoRecords as u16)
    );
}

#[test]
fn tables_have_every_record() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let nodes = table(&mut net, hosts[1], all(NODE_RECORD));
    let mut lids: Vec<_> = nodes
        .iter()
        .map(|record| records::LID.get(record).0)
        .collect();
    lids.sort();
    assert!(lids.into_iter().eq(1..=STATIONS as u16));
    assert_eq!(
        table(&mut net, hosts[0], all(PORT_INFO_RECORD)).len(),
        6 + 3 * 21 + 2 * 4
    );
    assert_eq!(
        table(&mut net, hosts[2], all(PATH_RECORD)).len(),
        STATIONS * STATIONS
    );
    assert_eq!(net.run(), None);
}

#[test]
fn records_are_picked_by_their_components() {
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    net.fabric.change_capabilities(hosts[2], 1 << 19, 0);
    net.fabric.describe(stubs[1].node, &[b'x'; 64]);
    net.settle();

    let mut wanted = [0; node_record::LEN];
    wanted[44..108].fill(b'x');
    let found = ask(
        &mut net,
        hosts[1],
        request(GET, NODE_RECORD, 1 << 14, &wanted),
    )
    .unwrap();
    assert_eq!(records::LID.get(&found), lid(&net, stubs[1]));

    let mut wanted = [0; port_record::LEN];
    port_record::CAPABILITIES.set(&mut wanted, 1 << 19);
    let mut query = request(
        GET_TABLE,
        PORT_INFO_RECORD,
        port_record::CAPABILITIES.bit,
        &wanted,
    );
    assert!(table(&mut net, hosts[1], query).is_empty());
    query.set(mad::MODIFIER, port_record::AT_LEAST);
    let found: Vec<_> = table(&mut net, hosts[1], query)
        .iter()
        .map(|record| port_info::LID.get(&record[4..]))
        .collect();
    assert_eq!(found, [lid(&net, hosts[2])]);
}

#[test]
fn what_it_cannot_do_gets_the_standard_status() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let mut old = request(GET, CLASS_PORT_INFO, 0, &[]);
    old.set(mad::CLASS_VERSION, 1);
    for (query, status) in [
        (old, Refused::BadVersion),
        (request(0x14, PATH_RECORD, 0, &[]), Refused::UnknownMethod),
        (all(0x3a), Refused::UnknownAttribute),
        (request(SET, NODE_RECORD, 0, &[]), Refused::UnknownAttribute),
        (request(GET, NODE_RECORD, 0, &[]), Refused::TooManyRecords),
        (request(GET, NODE_RECORD, 1, &[0, 99]), Refused::NoRecords),
        (
            request(SET, MEMBER_RECORD, 1, &[]),
            Refused::TooFewComponents,
        ),
        (request(SET, INFORM_INFO, 0, &[]), Refused::InvalidRequest),
    ] {
        assert_eq!(ask(&mut net, hosts[1], query), Err(status as u16));
    }
}

#[test]
fn a_table_outlasts_the_loss_of_any_segment() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let whole = table(&mut net, hosts[1], all(NODE_RECORD));
    for lost in 0..(STATIONS * node_record::LEN).div_ceil(DATA_LEN) as u64 {
        net.bench
            .mishaps
            .insert(net.bench.sent + lost, Mishap::IsLost);
        assert_eq!(table(&mut net, hosts[1], all(NODE_RECORD)), whole);
        assert!(net.bench.mishaps.is_empty());
    }
}

#[test]
fn a_table_ends_when_its_receiver_stops_or_is_silent() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let mut stop = acknowledgement(tell(&mut net, hosts[1], all(NODE_RECORD))[0], 5);
    assert_eq!(tell(&mut net, hosts[1], all(NODE_RECORD)), []);
    stop.set(rmpp::TYPE, rmpp::ABORT);
    assert_eq!((tell(&mut net, hosts[1], stop), net.run()), (vec![], None));

    tell(&mut net, hosts[1], all(NODE_RECORD));
    net.settle();
    let kinds: Vec<_> = take_mads(&mut net, hosts[1])
        .iter()
        .map(|mad| mad.get(rmpp::TYPE))
        .collect();
    assert_eq!(
        kinds,
        [rmpp::DATA, rmpp::DATA, rmpp::DATA, rmpp::DATA, rmpp::ABORT]
    );
}

#[test]
fn too_many_tables_at_once_are_refused() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let statuses = (0..129).map(|transaction| {
        let mut query = all(NODE_RECORD);
        query.set(mad::TRANSACTION, transaction);
        tell(&mut net, hosts[1], query)[0].get(mad::STATUS)
    });
    assert!(statuses.eq([0; 128].into_iter().chain([Refused::NoResources as u16])));
}

pub fn subscription(trap: u16, subscribe: bool) -> Mad {
    use inform_info::*;
    let mut record = [0; LEN];
    FIRST_LID.set(&mut record, Lid(ANY));
    IS_GENERIC.set(&mut record, 1);
    SUBSCRIBE.set(&mut record, subscribe.into());
    TYPE.set(&mut record, ANY);
    TRAP_NUMBER.set(&mut record, trap);
    PRODUCER.set(&mut record, ANY_PRODUCER);
    request(SET, INFORM_INFO, 0, &record)
}

/// Lets the manager sweep, and answers its reports. Returns their notices.
fn reports(net: &mut Managed, at: PortId) -> Vec<Vec<u8>> {
    let mut notices = Vec::new();
    loop {
        let deadline = net.run();
        let arrived = take_mads(net, at);
        for mut report in arrived.iter().copied() {
            notices.push(report.template().record.to_vec());
            report.respond(Ok(()));
            assert_eq!(tell(net, at, report), []);
        }
        match deadline {
            Some(deadline) if arrived.is_empty() => net.hosts.now = deadline,
            Some(_) => {}
            None => return notices,
        }
    }
}

#[test]
fn a_subscriber_hears_of_what_it_has_asked_for() {
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    let numbers = |notices: &[Vec<u8>]| {
        notices
            .iter()
            .map(|each| notice::TRAP_NUMBER.get(each))
            .collect::<Vec<_>>()
    };
    ask(&mut net, hosts[1], subscription(inform_info::ANY, true)).unwrap();
    net.plug(stubs[0], false);
    let notices = reports(&mut net, hosts[1]);
    assert_eq!(numbers(&notices), [128, 65]);
    assert_eq!(report::SUBJECT.get(&notices[1]), net.port(stubs[0]).gid());

    net.fabric.change_capabilities(hosts[2], 1 << 19, 0);
    let notices = reports(&mut net, hosts[1]);
    assert_eq!(
        (numbers(&notices), notice::PORT.get(&notices[0])),
        (vec![144], lid(&net, hosts[2]))
    );

    ask(&mut net, hosts[1], subscription(inform_info::ANY, false)).unwrap();
    ask(&mut net, hosts[1], subscription(64, true)).unwrap();
    net.plug(stubs[0], true);
    assert_eq!(numbers(&reports(&mut net, hosts[1])), [64]);
}

#[test]
fn a_silent_subscriber_is_forgotten() {
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    ask(&mut net, hosts[1], subscription(65, true)).unwrap();
    for (stub, attempts) in [(stubs[0], 4), (stubs[1], 0)] {
        net.plug(stub, false);
        net.settle();
        assert_eq!(take_mads(&mut net, hosts[1]).len(), attempts);
    }
}

#[test]
fn random_requests_do_no_harm() {
    for_each_seed(30, |mut random| {
        let Tree { mut net, hosts, .. } = Tree::settled();
        for _ in 0..500 {
            let from = hosts[random.gen_range(0..3)];
            let mut record = [0; member_record::LEN];
            record[0] = 0xff;
            member_record::PORT_GID.set(&mut record, net.port(from).gid());
            member_record::PKEY.set(&mut record, 0xffff);
            member_record::JOIN_STATE.set(&mut record, random.gen());
            let method = [GET, SET, GET_TABLE, DELETE][random.gen_range(0..4)];
            let attribute = [
                INFORM_INFO,
                NODE_RECORD,
                PORT_INFO_RECORD,
                PATH_RECORD,
                MEMBER_RECORD,
                records::service::ID,
                random.gen_range(0x11..0x37),
            ][random.gen_range(0..7)];
            let mask = [0, 0x1_30c7, random.gen()][random.gen_range(0..3)];
            let mut query = request(method, attribute, mask, &record);
            for _ in 0..random.gen_range(0..6) {
                query.0[random.gen_range(8..128)] = random.gen();
            }
            tell(&mut net, from, query);
        }
        net.settle();
        assert_fresh_routes(&mut net);
    });
}
