// SPDX-License-Identifier: GPL-2.0

//! Sweeps whose SMPs are lost or wrongly answered, in a fabric that changes meanwhile.

use softib::proto::{
    fabric::{Kind, Mailbox, PortId},
    sm::SmContext,
};
use softib_sim::{routes::assert_fresh_routes, Heap, Managed, Mishap, Tree};

use super::{cabled_port, pass_time, replug, sweep};
use crate::input::Input;

const MAX_NODES: usize = 24;
/// About as many as one sweep sends.
const SMPS: u32 = 255;
/// Enough for a sweep and all its repeats.
const MAX_RUNS: usize = 20;

fn free_port(net: &Managed, input: &mut Input<'_>) -> Option<PortId> {
    let ports = net
        .nodes()
        .flat_map(|(id, node)| node.cable_ports().map(move |number| id.port(number)));
    let free: Vec<_> = ports
        .filter(|&port| net.port(port).peer().is_none())
        .collect();
    (!free.is_empty()).then(|| input.pick(&free))
}

fn grow(net: &mut Managed, input: &mut Input<'_>) {
    let Some(free) = free_port(net, input).filter(|_| net.nodes().count() < MAX_NODES) else {
        return;
    };
    let other = match input.up_to(2) {
        0 => Some(net.add(Kind::Switch, 1 + input.up_to(3) as u8).port(1)),
        1 => Some(net.add(Kind::Adapter, 1 + input.up_to(1) as u8).port(1)),
        _ => free_port(net, input).filter(|&other| other != free),
    };
    if let Some(other) = other {
        net.connect(free, other);
    }
}

fn mishap(net: &Managed, input: &mut Input<'_>) -> Mishap {
    match input.up_to(7) {
        0 => Mishap::Fails,
        1 => Mishap::IsLost,
        2 => Mishap::Plugs(cabled_port(net, input), input.any()),
        3 => Mishap::IsMisanswered(input.any(), input.any()),
        // In the attribute.
        _ => Mishap::IsMisanswered(
            64 + input.up_to(39) as u8,
            input.mostly_among(&[0, 1, 2, 3, 4, 0x14, 0xff]),
        ),
    }
}

/// A wrong GUID looks like another kernel's port, so the manager may go on polling and never rest.
fn sweep_and_repeat(net: &mut Managed) {
    net.bench.mail(Mailbox::hurry);
    for _ in 0..MAX_RUNS {
        let Some(deadline) = net.run() else {
            return;
        };
        net.hosts.now = net.hosts.now.max(deadline);
    }
}

/// Whatever has befallen the manager, one undisturbed sweep leaves every route right.
pub fn sweeps(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let mut net = Tree::default().net;
    while input.has_more() {
        match input.up_to(15) {
            0..=8 => {
                let (after, mishap) = (input.up_to(SMPS), mishap(&net, input));
                net.bench
                    .mishaps
                    .insert(net.bench.sent + u64::from(after), mishap);
            }
            9 => drop(Heap::fail_after(Some(input.up_to(99).into()))),
            10 => grow(&mut net, input),
            11 => replug(&mut net, input),
            12..=13 => pass_time(&mut net, input),
            _ => sweep_and_repeat(&mut net),
        }
    }
    net.bench.mishaps.clear();
    Heap::fail_after(None);
    sweep(&mut net);
    assert_fresh_routes(&mut net);
}
