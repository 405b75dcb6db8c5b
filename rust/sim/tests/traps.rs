// SPDX-License-Identifier: GPL-2.0

//! Traps, and the invariant "SMP accounting".

use rand::Rng;
use softib::proto::{
    fabric::{MadCounts, PortId, Start},
    wire::{
        mad::{self, method, Datagram},
        subnet::{notice, port_info::capability},
    },
};
use softib_sim::{for_each_seed, Subnet, MILLISECOND};

use crate::forwarding::{lid, Ring};

fn repress(subnet: &mut Subnet, (at, mut trap): (PortId, Datagram)) {
    trap.mad.set(mad::METHOD, method::TRAP_REPRESS);
    trap.reverse();
    let _ = subnet
        .fabric
        .post(Start::Sending(at), &mut trap, &mut subnet.hosts);
}

/// Lets the clock run until no trap is left.
fn settle(subnet: &mut Subnet) -> MadCounts {
    while let Some(deadline) = subnet.fabric.send_traps(&mut subnet.hosts) {
        assert!(deadline > subnet.hosts.now);
        subnet.hosts.now = deadline;
    }
    subnet.fabric.trap_account()
}

fn pull_last_host() -> Ring {
    let mut ring = Ring::routed();
    ring.subnet
        .fabric
        .plug(ring.hosts[2], false, &mut ring.subnet.hosts)
        .unwrap();
    ring
}

#[test]
fn a_switch_reports_a_link_until_it_is_repressed() {
    let Ring {
        mut subnet,
        switches,
        hosts,
    } = pull_last_host();
    subnet.fabric.send_traps(&mut subnet.hosts);
    let (at, trap) = subnet.hosts.mads.pop().unwrap();
    let said = trap.mad.attribute();
    assert_eq!(
        (
            at,
            notice::TRAP_NUMBER.get(&said),
            notice::SWITCH.get(&said)
        ),
        (hosts[0], 128, lid(switches[2]))
    );
    for _ in 0..2 {
        repress(&mut subnet, (at, trap));
    }
    assert_eq!(
        settle(&mut subnet),
        MadCounts {
            sent: 1,
            answered: 1,
            ..MadCounts::default()
        }
    );
}

#[test]
fn a_port_reports_a_new_capability() {
    let Ring {
        mut subnet, hosts, ..
    } = Ring::routed();
    subnet
        .fabric
        .change_capabilities(hosts[1], capability::IS_SM, 0);
    subnet.fabric.send_traps(&mut subnet.hosts);
    let said = subnet.hosts.mads.pop().unwrap().1.mad.attribute();
    assert_eq!(
        (notice::TRAP_NUMBER.get(&said), notice::PORT.get(&said)),
        (144, lid(hosts[1].node))
    );
    assert_ne!(notice::CAPABILITIES.get(&said) & capability::IS_SM, 0);
}

#[test]
fn smp_accounting_retires_an_unanswered_trap_by_timeout() {
    let mut subnet = pull_last_host().subnet;
    assert_eq!(
        settle(&mut subnet),
        MadCounts {
            sent: 4,
            timed_out: 1,
            ..MadCounts::default()
        }
    );
}

#[test]
fn smp_accounting_retires_a_trap_at_once_when_its_send_fails() {
    let mut subnet = pull_last_host().subnet;
    subnet.hosts.listens = false;
    assert_eq!(subnet.fabric.send_traps(&mut subnet.hosts), None);
    assert_eq!(
        subnet.fabric.trap_account(),
        MadCounts {
            sent: 1,
            failed: 1,
            ..MadCounts::default()
        }
    );
}

#[test]
fn smp_accounting_returns_to_zero_whatever_happens() {
    for_each_seed(300, |mut random| {
        let Ring {
            mut subnet,
            switches,
            hosts,
        } = Ring::routed();
        let retired = |account: MadCounts| account.answered + account.timed_out + account.failed;
        let mut accepted = 0;
        for _ in 0..60 {
            let (index, before) = (random.gen_range(0..3), subnet.fabric.trap_account());
            match random.gen_range(0..6) {
                0 => subnet
                    .fabric
                    .plug(hosts[index.max(1)], random.gen(), &mut subnet.hosts)
                    .unwrap(),
                1 => subnet
                    .fabric
                    .change_capabilities(hosts[index], random.gen(), random.gen()),
                2 => subnet.hosts.listens = random.gen_ratio(3, 4),
                3 => {
                    subnet.hosts.now = subnet
                        .hosts
                        .now
                        .after(random.gen_range(0..1500) * MILLISECOND)
                }
                4 if random.gen_ratio(1, 20) => {
                    subnet.fabric.power_off(switches[index], &mut subnet.hosts)
                }
                _ => {}
            }
            accepted += u64::from(subnet.fabric.trap_account().outstanding - before.outstanding);
            subnet.fabric.send_traps(&mut subnet.hosts);
            // Late, repeated or never.
            if let Some(&trap) = subnet
                .hosts
                .mads
                .get(random.gen_range(0..=subnet.hosts.mads.len()))
            {
                repress(&mut subnet, trap);
            }
            let account = subnet.fabric.trap_account();
            assert_eq!(accepted, retired(account) + u64::from(account.outstanding));
            assert_eq!(account.on_the_wire, account.outstanding);
        }
        let account = settle(&mut subnet);
        assert_eq!(
            (account.outstanding, account.on_the_wire, retired(account)),
            (0, 0, accepted)
        );
    });
}
