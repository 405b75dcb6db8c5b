// SPDX-License-Identifier: GPL-2.0

//! Queueing runs of packets for the tasks that they are meant for.

use kernel::sync::rcu;

use super::{inbox::Admission, Came, Run};
use crate::{
    driver::{
        hca::Hca,
        qp::{Qp, Role},
    },
    proto::{counter::Counter, wire::Gid},
    sys::{net::Skb, owner::Use},
};

/// A queue pair's number, and whether the packets are responses.
pub(in crate::driver) type Target = (u32, bool);

fn role(is_response: bool) -> Role {
    if is_response {
        Role::Completer
    } else {
        Role::Responder
    }
}

/// Whether packets for `target` would not be dropped for lack of room.
pub(in crate::driver) fn has_room(hca: &Hca, port: u8, (number, is_response): Target) -> bool {
    hca.find_qp(port, number)
        .is_none_or(|qp| qp.arrivals(role(is_response)).has_room())
}

/// The same for every member of a group.
pub(in crate::driver) fn group_has_room(hca: &Hca, port: u8, group: Gid) -> bool {
    let rcu = rcu::read_lock();
    let has_room = |qp: Use<Qp>| qp.port() != port || qp.arrivals(Role::Responder).has_room();
    hca.groups
        .members(group, &rcu)
        .is_none_or(|mut members| members.all(has_room))
}

#[inline]
pub(in crate::driver) fn deliver(hca: &Hca, (number, is_response): Target, skb: Skb, run: Run) {
    match hca.find_qp(run.came.port(), number) {
        Some(qp) => enqueue(&qp, role(is_response), skb, run),
        None => hca
            .counters
            .of(run.came.port())
            .add(Counter::Misdirected, run.packets()),
    }
}

pub(in crate::driver) fn deliver_to_group(hca: &Hca, group: Gid, skb: &Skb, run: Run) {
    let (port, rcu) = (run.came.port(), rcu::read_lock());
    let counters = hca.counters.of(port);
    counters.add(Counter::ReceivedMulticast, run.packets());
    let Some(members) = hca.groups.members(group, &rcu) else {
        return counters.add(Counter::Misdirected, run.packets());
    };
    for qp in members.filter(|qp| qp.port() == port) {
        match skb.try_clone() {
            Some(clone) => enqueue(&qp, Role::Responder, clone, run),
            None => counters.add(Counter::ReceiveOverflow, run.packets()),
        }
    }
}

fn enqueue(qp: &Qp, role: Role, skb: Skb, run: Run) {
    match qp.arrivals(role).push(skb, run) {
        Admission::NoRoom => qp.counters().add(Counter::ReceiveOverflow, run.packets()),
        Admission::Streaming if qp.relay_arrivals() => return,
        Admission::Streaming | Admission::Queued => {}
    }
    // A sender on this host holds its lock. And the tasklet can take the rest of an unfinished message
    // in the same step.
    match run.came {
        Came::Wire { .. } if !run.unfinished => qp.run(role),
        _ => qp.schedule(role),
    }
}
