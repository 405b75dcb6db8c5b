// SPDX-License-Identifier: GPL-2.0

//! Embedded managers that meet through tunnels.

use std::collections::BTreeSet;

use rand::{seq::SliceRandom, Rng};
use softib::proto::{
    fabric::{Kind, NodeId, PortEvent, PortId, Start},
    wire::{
        administration::{port_record, PORT_INFO_RECORD},
        mad::{class, method, Datagram, Mad},
        subnet::port_info::{capability, state, LID, SM_LID, STATE},
    },
};
use softib_sim::{
    client::{request, table, take_mads},
    for_each_seed,
    routes::lid,
    End, Machines, Managed, Subnet, Tree, MILLISECOND, SECOND,
};

/// Each machine has a switch, with an HCA on port 8.
const SWITCH: NodeId = NodeId(1);
const HOST: PortId = PortId {
    node: NodeId(2),
    number: 1,
};
/// Enough for a tunnel to time out, and for polls and sweeps that wait for their own timeouts.
const RECOVERY: u64 = 20 * SECOND;

/// Machines that are apart, and have not swept yet. The lower its salt, the lower a machine's GUIDs.
fn apart(salts: &[u64]) -> Machines {
    let mut machines = Machines::default();
    for &salt in salts {
        let mut net = Managed::default();
        net.add(Kind::Switch, 8);
        net.add_host(SWITCH.port(8));
        salt_guids(&mut net, salt);
        machines.add(net);
    }
    machines
}

fn salt_guids(net: &mut Subnet, salt: u64) {
    for node in [SWITCH, HOST.node] {
        let guid = (salt << 32) | (u64::from(node.0) << 8);
        net.fabric.change_guid(node, guid, &mut net.hosts);
    }
}

/// The end in `machine` of its tunnel to `peer`.
fn towards(machine: usize, peer: usize) -> End {
    (machine, SWITCH.port(peer as u8 + 1))
}

fn join(machines: &mut Machines, one: usize, other: usize) {
    machines.join(towards(one, other), towards(other, one));
}

/// Machines that have each managed their own fabric, and were then joined in a row.
fn row(salts: &[u64]) -> Machines {
    let mut machines = apart(salts);
    machines.run_for(SECOND);
    for next in 1..salts.len() {
        join(&mut machines, next - 1, next);
    }
    machines.run_for(SECOND);
    machines
}

fn standby_flags(net: &Managed) -> Vec<bool> {
    net.manager.subnets().map(|it| it.is_standby).collect()
}

fn sweeps(machines: &Machines, members: &[usize]) -> Vec<u64> {
    let sweeps = members.iter().map(|&it| machines[it].manager.last_sweep());
    sweeps.map(|sweep| sweep.number).collect()
}

fn has_reregistered(net: &mut Managed) -> bool {
    let events = std::mem::take(&mut net.hosts.events);
    events.contains(&(HOST, PortEvent::Reregister))
}

/// The `members` are one subnet, in which only `master` manages and all hosts reach each other.
fn assert_subnet(machines: &mut Machines, members: &[usize], master: usize) {
    let mut lids = BTreeSet::new();
    for &member in members {
        let net = &machines[member];
        assert_eq!(standby_flags(net), [member != master], "machine {member}");
        for port in [net.port(SWITCH.port(0)), net.port(HOST)] {
            assert_eq!(port.get(STATE), state::ACTIVE);
            assert_eq!(port.get(SM_LID), lid(&machines[master], HOST));
            assert!(lids.insert(port.get(LID)));
        }
    }
    for (&from, &to) in members
        .iter()
        .flat_map(|it| [it; 8].into_iter().zip(members))
    {
        let [source, destination] = [from, to].map(|it| lid(&machines[it], HOST));
        let mad = Mad::new(class::PERFORMANCE, method::GET, 0);
        let Subnet { fabric, hosts } = &mut *machines[from];
        let mut datagram = Datagram::gmp(source, destination, mad);
        let _ = fabric.post(Start::Sending(HOST), &mut datagram, hosts);
        machines.carry();
        let arrived = take_mads(&mut machines[to], HOST);
        assert!(arrived.iter().any(|it| it.0 == mad.0), "{from} to {to}");
    }
}

#[test]
fn the_lowest_guid_wins_and_the_other_clients_reregister() {
    for (salts, master) in [([1, 2, 3], 0), ([2, 1, 3], 1), ([3, 2, 1], 2)] {
        let mut machines = row(&salts);
        assert_subnet(&mut machines, &[0, 1, 2], master);
        for other in (0..3).filter(|&it| it != master) {
            assert!(has_reregistered(&mut machines[other]));
        }
    }
}

#[test]
fn a_standby_polls_each_second_and_nobody_sweeps() {
    let mut machines = row(&[1, 2]);
    machines.run_for(SECOND / 2);
    let (before, sent) = (sweeps(&machines, &[0, 1]), machines[1].bench.sent);
    machines.run_for(10 * SECOND);
    assert_eq!(sweeps(&machines, &[0, 1]), before);
    assert_eq!(machines[1].bench.sent - sent, 2 * 10);
}

#[test]
fn nothing_is_polled_once_the_other_machine_has_gone() {
    let mut machines = row(&[2, 1]);
    machines.kill(1);
    machines.run_for(RECOVERY);
    assert_subnet(&mut machines, &[0], 0);
    assert_eq!(machines[0].run(), None);
}

#[test]
fn the_next_in_line_takes_over_from_two_tunnels_away() {
    let mut machines = row(&[1, 3, 2]);
    let lids = [1, 2].map(|it| lid(&machines[it], HOST));
    // Without a manager beside the dead tunnel, only a poll can find out.
    machines[1].fabric.mailbox = None;
    for survivor in [1, 2] {
        machines[survivor].hosts.events.clear();
    }
    machines.kill(0);
    machines.run_for(RECOVERY);

    assert_eq!(standby_flags(&machines[2]), [false]);
    for (survivor, own) in [1, 2].into_iter().zip(lids) {
        let port = machines[survivor].port(HOST);
        assert_eq!((port.get(LID), port.get(SM_LID)), (own, lids[1]));
        assert!(has_reregistered(&mut machines[survivor]));
    }
}

#[test]
fn a_standby_notices_that_the_master_is_no_candidate_any_more() {
    let mut machines = row(&[1, 2]);
    machines[0].fabric.mailbox = None;
    machines.run_for(2 * SECOND);
    assert_eq!(standby_flags(&machines[1]), [false]);
}

#[test]
fn all_stand_by_for_opensm_until_it_stops_or_dies() {
    for dies in [false, true] {
        let mut machines = row(&[1, 2, 3]);
        machines[2]
            .fabric
            .change_capabilities(HOST, capability::IS_SM, 0);
        machines.run_for(SECOND);
        let own = lid(&machines[2], HOST);
        for machine in 0..3 {
            for port in [SWITCH.port(0), HOST] {
                machines[machine].control(port, |info| SM_LID.set(info, own));
            }
            machines[machine].hosts.events.clear();
        }
        machines.run_for(5 * SECOND);
        let flags = [0, 1, 2].map(|it| standby_flags(&machines[it]));
        assert_eq!(flags, [vec![true], vec![true], vec![]]);

        match dies {
            true => machines.kill(2),
            false => machines[2]
                .fabric
                .change_capabilities(HOST, 0, capability::IS_SM),
        }
        machines.run_for(RECOVERY);
        let members = &[0, 1, 2][..3 - usize::from(dies)];
        assert_subnet(&mut machines, members, 0);
        assert!(members
            .iter()
            .all(|&it| has_reregistered(&mut machines[it])));
    }
}

#[test]
fn a_master_that_has_missed_its_successor_stands_by() {
    let mut machines = apart(&[2, 3, 1]);
    join(&mut machines, 0, 1);
    machines.run_for(SECOND);
    // With no MasterSMLID, the switch sends no trap for the new link.
    machines[1].control(SWITCH.port(0), |info| SM_LID.set(info, Default::default()));
    join(&mut machines, 1, 2);
    machines.run_for(3 * SECOND);
    assert_subnet(&mut machines, &[0, 1, 2], 2);
}

#[test]
fn the_winner_repairs_what_the_loser_writes_late() {
    let mut alone = apart(&[2]);
    alone.run_for(SECOND);
    for position in 0..alone[0].bench.sent {
        let mut machines = apart(&[1, 2]);
        let meeting = |machines: &mut Machines| {
            join(machines, 0, 1);
            machines.run_for(100 * MILLISECOND);
        };
        machines
            .interruptions
            .insert((1, position), Box::new(meeting));
        machines.run_for(SECOND);
        assert!(machines.interruptions.is_empty());
        assert_subnet(&mut machines, &[0, 1], 0);
    }
}

#[test]
fn clients_reregister_after_a_master_that_only_they_have_seen() {
    let mut machines = row(&[1, 2]);
    machines[1].hosts.events.clear();
    // Only the standby's end of the tunnel times out.
    let Subnet { fabric, hosts } = &mut *machines[1];
    fabric.set_far_end(towards(1, 0).1, None, hosts);
    machines.run_for(SECOND);
    assert_subnet(&mut machines, &[1], 1);
    assert!(has_reregistered(&mut machines[1]));

    join(&mut machines, 0, 1);
    machines.run_for(SECOND);
    assert_subnet(&mut machines, &[0, 1], 0);
    assert!(has_reregistered(&mut machines[1]));
}

#[test]
fn clients_reregister_after_an_opensm_between_two_sweeps() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    net.fabric
        .change_capabilities(hosts[0], capability::IS_SM, 0);
    net.fabric
        .change_capabilities(hosts[0], 0, capability::IS_SM);
    net.settle();
    assert_eq!(
        net.hosts.events,
        hosts.map(|it| (it, PortEvent::Reregister))
    );
}

#[test]
fn ports_whose_guids_change_keep_their_lids() {
    let mut machines = apart(&[9, 2]);
    machines.run_for(SECOND);
    let before = lid(&machines[0], HOST);
    salt_guids(&mut machines[0], 1);
    join(&mut machines, 0, 1);
    machines.run_for(SECOND);
    assert_subnet(&mut machines, &[0, 1], 0);
    assert_eq!(lid(&machines[0], HOST), before);
    assert!(has_reregistered(&mut machines[0]));
}

#[test]
fn the_sa_does_not_show_who_is_a_candidate() {
    let Tree { mut net, hosts, .. } = Tree::settled();
    let all = request(method::GET_TABLE, PORT_INFO_RECORD, 0, &[]);
    let records = table(&mut net, hosts[1], all);
    let masks = records.iter().map(|it| port_record::CAPABILITIES.get(it));
    let shown = masks.fold(0, |all, mask| all | mask);
    assert_eq!(
        shown & (capability::CANDIDATE | capability::IS_SM),
        capability::IS_SM
    );
}

#[test]
fn each_part_has_one_master_whichever_tunnels_come_and_go() {
    for_each_seed(40, |mut random| {
        let mut salts = [1, 2, 3, 4, 5];
        salts.shuffle(&mut random);
        let (mut machines, mut tunnels) = (apart(&salts), BTreeSet::new());
        for _ in 0..4 {
            for _ in 0..random.gen_range(1..6) {
                let other = random.gen_range(1..salts.len());
                let one = random.gen_range(0..other);
                match tunnels.remove(&(one, other)) {
                    true => machines.cut(towards(one, other)),
                    false => {
                        tunnels.insert((one, other));
                        join(&mut machines, one, other);
                    }
                }
                machines.run_for(MILLISECOND << random.gen_range(0..13));
            }
            machines.run_for(3 * RECOVERY);

            let mut parts = [0, 1, 2, 3, 4];
            for &(one, other) in &tunnels {
                let (old, new) = (parts[one], parts[other]);
                parts = parts.map(|part| if part == old { new } else { part });
            }
            for part in BTreeSet::from(parts) {
                let members: Vec<_> = (0..5).filter(|&it| parts[it] == part).collect();
                let master = members.iter().min_by_key(|&&it| salts[it]).unwrap();
                assert_subnet(&mut machines, &members, *master);
            }
        }
    });
}
