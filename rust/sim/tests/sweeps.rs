// SPDX-License-Identifier: GPL-2.0

//! The embedded manager's sweeps, and the invariants "SMP accounting" and "Fresh routes".

use std::collections::BTreeMap;

use rand::{seq::IteratorRandom, Rng};
use softib::proto::{
    fabric::{Kind, Mailbox, NodeId, PortEvent, PortId},
    sm::{Manager, SmContext},
    wire::{
        subnet::{port_info::*, PKEY_TABLE, SL_TO_VL_TABLE, VL_ARBITRATION},
        Lid,
    },
};
use softib_sim::{
    add_stub, for_each_seed,
    routes::{assert_fresh_routes, distances, lid, linear_table, Tables},
    Heap, Managed, Mishap, Random, Subnet, Tree, MILLISECOND,
};

fn sweeps(net: &Managed) -> u64 {
    net.manager.last_sweep().number
}

fn lids(net: &Subnet, from: PortId) -> BTreeMap<PortId, Lid> {
    distances(net, from)
        .into_keys()
        .map(|port| (port, lid(net, port)))
        .collect()
}

#[test]
fn one_sweep_brings_a_fat_tree_up() {
    let mut net = Tree::settled().net;
    assert_fresh_routes(&mut net);
    assert_eq!(sweeps(&net), 1);
    assert_eq!(net.bench.smps.sent, net.bench.smps.answered);
    assert!(net.bench.most_outstanding > 1);
}

#[test]
fn two_hcas_need_no_switch() {
    let mut net = Managed::default();
    let first = net.add(Kind::Adapter, 2);
    net.assign(first);
    let others = [1, 2].map(|number| net.add_host(first.port(number)));
    net.settle();
    assert_fresh_routes(&mut net);
    assert_eq!(net.manager.subnets().count(), others.len());
}

#[test]
fn routes_are_spread_over_equal_ports() {
    let Tree {
        mut net, leaves, ..
    } = Tree::default();
    let far: Vec<_> = (5..=20)
        .map(|number| add_stub(&mut net, leaves[1].port(number)))
        .collect();
    net.settle();
    let table = linear_table(&mut net, leaves[0]);
    let by = |exit| {
        far.iter()
            .filter(|&&stub| table[&lid(&net, stub)] == exit)
            .count()
    };
    assert_eq!([by(3), by(4)], [8, 8]);
}

#[test]
fn a_burst_of_changes_starts_one_sweep() {
    let Tree { mut net, stubs, .. } = Tree::settled();
    for step in 0..100 {
        net.plug(stubs[step % 3], step % 6 >= 3);
        net.run();
        net.hosts.now = net.hosts.now.after(MILLISECOND);
    }
    net.settle();
    assert_eq!(sweeps(&net), 2);
    assert_eq!(net.fabric.trap_account().answered, 100);
    assert_fresh_routes(&mut net);
}

#[test]
fn endless_changes_do_not_put_the_sweep_off() {
    let Tree { mut net, stubs, .. } = Tree::settled();
    for step in 0..3500 {
        net.plug(stubs[0], step % 2 == 1);
        net.run();
        net.hosts.now = net.hosts.now.after(MILLISECOND);
    }
    assert_eq!(sweeps(&net), 4);
}

#[test]
fn a_trap_alone_starts_a_sweep() {
    let Tree { mut net, stubs, .. } = Tree::settled();
    net.fabric.describe(stubs[2].node, &[b'x'; 64]);
    net.settle();
    assert_eq!((sweeps(&net), net.fabric.trap_account().answered), (2, 1));
    assert_eq!(net.hosts.events, []);
}

#[test]
fn a_port_gets_its_lid_back_and_no_newcomer_does() {
    let Tree {
        mut net,
        leaves,
        hosts: ends,
        stubs,
        ..
    } = Tree::settled();
    let before = lids(&net, ends[0]);
    let Subnet { fabric, hosts } = &mut *net;
    fabric.power_off(stubs[0].node, hosts);
    net.settle();
    let newcomer = add_stub(&mut net, leaves[0].port(9));
    net.settle();
    let Subnet { fabric, hosts } = &mut *net;
    fabric.power_on(stubs[0].node, hosts);
    net.settle();

    let mut after = lids(&net, ends[0]);
    after.remove(&newcomer);
    assert_eq!(after, before);
    assert_fresh_routes(&mut net);
}

#[test]
fn of_two_ports_with_one_lid_its_holder_keeps_it() {
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    let (before, taken) = (lids(&net, hosts[0]), lid(&net, stubs[2]));
    net.control(stubs[0], |info| LID.set(info, taken));
    net.fabric.mailbox.as_mut().unwrap().hurry();
    net.settle();
    assert_eq!(lids(&net, hosts[0]), before);
}

#[test]
fn it_gives_way_and_resumes_with_what_the_other_has_set() {
    let Tree {
        mut net,
        hosts,
        stubs,
        ..
    } = Tree::settled();
    let sets = net.bench.sets;
    for manager in [hosts[1], hosts[2]] {
        net.fabric
            .change_capabilities(manager, capability::IS_SM, 0);
    }
    net.settle();
    net.control(stubs[1], |info| {
        LID.set(info, Lid(0x100));
        LMC.set(info, 2);
        M_KEY.set(info, 7);
    });
    net.update(hosts[2], PKEY_TABLE, 0, |table| {
        table[..4].copy_from_slice(&[0x7f, 0xff, 0x80, 5])
    });
    net.plug(stubs[0], false);
    net.fabric
        .change_capabilities(hosts[1], 0, capability::IS_SM);
    net.settle();
    assert_eq!((net.bench.sets, net.manager.subnets().count()), (sets, 0));

    let before = lids(&net, hosts[0]);
    net.hosts.events.clear();
    net.fabric
        .change_capabilities(hosts[2], 0, capability::IS_SM);
    net.settle();
    assert_fresh_routes(&mut net);
    assert_eq!(lids(&net, hosts[0]), before);
    assert!(net.port(hosts[2]).pkeys().take(2).eq([0xffff, 0x8005]));
    for host in hosts {
        let asked = net
            .hosts
            .events
            .iter()
            .filter(|&&event| event == (host, PortEvent::Reregister));
        assert_eq!(asked.count(), 1);
    }
}

/// All that is set about lanes and partitions at the two ends of a leaf's cable to its host.
fn lane_settings(net: &mut Subnet, host: PortId) -> Vec<Vec<u8>> {
    let mut settings = Vec::new();
    for port in [host, net.port(host).peer().unwrap()] {
        for (attribute, modifier) in lane_tables(port) {
            net.update(port, attribute, modifier, |it| settings.push(it.to_vec()));
        }
        let port = net.port(port);
        let enforces = port.get(INBOUND_ENFORCEMENT) || port.get(OUTBOUND_ENFORCEMENT);
        settings.push(vec![port.get(OPERATIONAL_VLS), enforces.into()]);
    }
    settings
}

fn lane_tables(port: PortId) -> [(u16, u32); 3] {
    [
        (SL_TO_VL_TABLE, 0x300),
        (VL_ARBITRATION, 0x1_0000),
        (VL_ARBITRATION, 0x3_0000),
    ]
    .map(|(attribute, modifier)| (attribute, modifier | u32::from(port.number)))
}

#[test]
fn it_undoes_the_lanes_and_the_enforcement_of_the_other_even_if_an_smp_fails() {
    for position in 0.. {
        let Tree { mut net, hosts, .. } = Tree::settled();
        let before = lane_settings(&mut net, hosts[1]);
        net.fabric
            .change_capabilities(hosts[2], capability::IS_SM, 0);
        net.settle();
        for port in [hosts[1], net.port(hosts[1]).peer().unwrap()] {
            for (attribute, modifier) in lane_tables(port) {
                assert_eq!(net.update(port, attribute, modifier, |it| it.fill(0x07)), 0);
            }
            net.control(port, |info| {
                OPERATIONAL_VLS.set(info, 1);
                INBOUND_ENFORCEMENT.set(info, true);
                OUTBOUND_ENFORCEMENT.set(info, true);
            });
        }

        let failing = net.bench.sent + position;
        net.bench.mishaps.insert(failing, Mishap::Fails);
        net.fabric
            .change_capabilities(hosts[2], 0, capability::IS_SM);
        net.settle();
        assert_eq!(lane_settings(&mut net, hosts[1]), before, "SMP {position}");
        if !net.bench.mishaps.is_empty() {
            break;
        }
    }
}

#[test]
fn it_sets_nothing_once_another_manager_has_started() {
    for position in 0..Tree::settled().net.bench.sent {
        let Tree { mut net, hosts, .. } = Tree::default();
        net.bench
            .mishaps
            .insert(position, Mishap::Announces(hosts[2], capability::IS_SM));
        net.settle();

        let mut undisturbed = Tree::default().net;
        undisturbed.settle();
        let gets = undisturbed.bench.sent - undisturbed.bench.sets;
        assert_eq!(net.bench.sets, (position + 1).saturating_sub(gets));
        assert_eq!(
            (net.manager.subnets().count(), net.bench.smps.outstanding),
            (0, 0)
        );
    }
}

#[test]
fn it_keeps_the_part_that_another_manager_cannot_reach() {
    let Tree {
        mut net,
        leaves,
        hosts,
        ..
    } = Tree::settled();
    net.fabric
        .change_capabilities(hosts[0], capability::IS_SM, 0);
    net.plug(leaves[0].port(3), false);
    net.plug(leaves[0].port(4), false);
    net.settle();
    let seats: Vec<_> = net.manager.subnets().map(|subnet| subnet.sm_port).collect();
    assert_eq!(seats, [hosts[1]]);
    assert_eq!(net.port(hosts[2]).get(SM_LID), lid(&net, hosts[1]));
}

#[test]
fn a_mute_hca_does_not_keep_the_others_down() {
    let Tree { mut net, hosts, .. } = Tree::default();
    net.bench.mute.insert(hosts[1]);
    net.settle();
    assert_eq!(net.port(hosts[2]).get(STATE), state::ACTIVE);
    assert!(!net.manager.last_sweep().is_complete);
    assert_eq!(net.bench.smps.outstanding, 0);
    assert!(net.bench.smps.timed_out > 0);
}

#[test]
fn smp_accounting_retires_each_smp_at_once_when_its_send_fails() {
    for position in 0..Tree::settled().net.bench.sent {
        let mut net = Tree::default().net;
        net.bench.mishaps.insert(position, Mishap::Fails);
        net.settle();
        let smps = net.bench.smps;
        assert_eq!(
            (smps.failed, smps.timed_out, smps.answered),
            (1, 0, smps.sent - 1),
            "SMP {position}"
        );
        assert_fresh_routes(&mut net);
    }
}

#[test]
fn smp_accounting_repeats_each_smp_that_is_lost() {
    for position in 0..Tree::settled().net.bench.sent {
        let mut net = Tree::default().net;
        net.bench.mishaps.insert(position, Mishap::IsLost);
        net.settle();
        let smps = net.bench.smps;
        assert_eq!(
            (sweeps(&net), smps.answered),
            (1, smps.sent - 1),
            "SMP {position}"
        );
        assert_fresh_routes(&mut net);
    }
}

#[test]
fn a_sweep_without_memory_is_repeated() {
    for position in 0.. {
        let mut net = Tree::default().net;
        Heap::fail_after(Some(position));
        net.settle();
        if Heap::fail_after(None) {
            return assert!(position > 100);
        }
        assert_eq!(sweeps(&net), 2, "allocation {position}");
        assert_fresh_routes(&mut net);
    }
}

fn some_port(net: &Subnet, random: &mut Random, has_cable: bool) -> Option<PortId> {
    let ports = net
        .nodes()
        .flat_map(|(id, node)| node.cable_ports().map(move |number| id.port(number)));
    ports
        .filter(|&port| net.port(port).peer().is_some() == has_cable)
        .choose(random)
}

/// Adds or takes away a node or a cable.
pub fn change_something(net: &mut Managed, random: &mut Random) {
    let node = net
        .nodes()
        .map(|(id, _)| id)
        .choose(random)
        .unwrap_or(NodeId(0));
    let [free, other] = [(); 2].map(|()| some_port(net, random, false));
    let cabled = some_port(net, random, true);
    match (random.gen_range(0..12), free, cabled) {
        (0, Some(free), _) => {
            net.add_host(free);
        }
        (1, Some(free), _) => {
            let new = net.add(
                if random.gen() {
                    Kind::Switch
                } else {
                    Kind::Adapter
                },
                random.gen_range(1..6),
            );
            net.connect(new.port(1), free);
        }
        (2..=4, Some(free), _) if other != Some(free) => net.connect(free, other.unwrap()),
        (5..=7, _, Some(cabled)) => net.plug(cabled, random.gen()),
        (choice, ..) => {
            let is_host = net.hosts.ports.contains(&node.port(1));
            let Subnet { fabric, hosts } = &mut **net;
            match (choice, cabled) {
                (8, Some(cabled)) => fabric.disconnect(cabled, hosts),
                (9, _) => fabric.power_off(node, hosts),
                _ => {
                    if is_host {
                        fabric.assign(node, node.0);
                    }
                    fabric.power_on(node, hosts);
                }
            }
        }
    }
}

fn managed_tables(net: &mut Managed) -> Tables {
    let subnets = net.manager.subnets();
    let ports = subnets.flat_map(|subnet| distances(net, subnet.sm_port).into_keys());
    let switches: Vec<_> = ports.filter(|port| port.number == 0).collect();
    switches
        .into_iter()
        .map(|switch| (switch.node, linear_table(net, switch.node)))
        .collect()
}

#[test]
fn fresh_routes_follow_any_sequence_of_changes() {
    for_each_seed(150, |mut random| {
        let mut net = Tree::settled().net;
        let mut known = BTreeMap::new();
        for _ in 0..25 {
            for _ in 0..random.gen_range(1..5) {
                change_something(&mut net, &mut random);
            }
            net.settle();
            assert_fresh_routes(&mut net);
            for subnet in net.manager.subnets() {
                for (port, lid) in lids(&net, subnet.sm_port) {
                    assert_eq!(*known.entry(port).or_insert(lid), lid);
                }
            }
        }

        // A manager that has seen none of the changes comes to the same routes.
        let before = managed_tables(&mut net);
        net.manager = Manager::default();
        net.bench.mail(Mailbox::hurry);
        net.settle();
        assert_eq!(managed_tables(&mut net), before);
    });
}

#[test]
fn smp_accounting_and_fresh_routes_outlast_cables_that_move_during_sweeps() {
    let mut failed = 0;
    for_each_seed(300, |mut random| {
        let mut net = Tree::default().net;
        for _ in 0..12 {
            let mishap = match random.gen_range(0..6) {
                0 => Mishap::IsLost,
                _ => Mishap::Plugs(some_port(&net, &mut random, true).unwrap(), random.gen()),
            };
            net.bench.mishaps.insert(random.gen_range(0..600), mishap);
        }
        net.settle();
        assert_fresh_routes(&mut net);
        failed += net.bench.smps.failed;
    });
    assert!(failed > 0 || std::env::var_os("SOFTIB_SEED").is_some());
}
