// SPDX-License-Identifier: GPL-2.0

//! What switches do by their SL-to-VL and P_Key tables.

use softib::proto::{
    fabric::{Load, Queues, Start, Stop, TrainSize},
    reason::Reason,
    wire::{
        performance::PmaCounter,
        subnet::{port_info::*, LFT, PKEY_TABLE, SL_TO_VL_TABLE},
        RouteHeaders,
    },
};

use crate::forwarding::{lid, route_headers, Ring};

/// Sends a packet from the first host to the second, by port 1 of the first switch.
fn send(ring: &Ring, sl: u8, pkey: u16) -> Result<Stop, Reason> {
    let headers = &RouteHeaders {
        sl,
        ..route_headers(lid(ring.hosts[1].node))
    };
    let size = TrainSize {
        packets: 1,
        bytes: 100,
        packet_len: 100,
    };
    Load {
        headers,
        pkey: Some(pkey),
        size,
    }
    .route(&ring.subnet.fabric, Start::Sending(ring.hosts[0]))
}

#[test]
fn each_pair_of_ports_has_its_own_mapping() {
    let mut ring = Ring::routed();
    let (entry, exit) = (ring.switches[0].port(20), ring.switches[0].port(1));
    ring.subnet.fabric.set_queues(
        exit,
        Queues {
            outbound: 1,
            inbound: 0,
        },
    );
    let vls = |ring: &Ring| {
        [0, 1, 2, 13].map(|sl| match send(ring, sl, 0xffff) {
            Ok(Stop::Queued(queue)) => Ok(queue.vl),
            other => Err(other.unwrap_err()),
        })
    };
    assert_eq!(vls(&ring), [Ok(0), Ok(1), Ok(2), Ok(5)]);

    for (input, start) in [(20, [0x7f, 0x30]), (19, [0x44, 0x44])] {
        let set = |table: &mut [u8; 64]| table[..2].copy_from_slice(&start);
        assert_eq!(
            ring.subnet
                .update(exit, SL_TO_VL_TABLE, (input << 8) | 1, set),
            0
        );
    }
    let unmapped = Err(Reason::SlNotMapped { sl: 1 });
    assert_eq!(vls(&ring), [Ok(7), unmapped, Ok(3), Ok(5)]);
    assert_eq!(
        ring.subnet
            .port(entry)
            .counters
            .get(PmaCounter::VlMappingErrors),
        1
    );

    assert_eq!(
        ring.subnet
            .control(exit, |info| OPERATIONAL_VLS.set(info, 2)),
        0
    );
    assert_eq!(vls(&ring), [Ok(1), unmapped, Ok(1), Ok(1)]);
    assert_ne!(
        ring.subnet
            .control(exit, |info| OPERATIONAL_VLS.set(info, 5)),
        0
    );
}

#[test]
fn a_port_enforces_partitions_only_when_told_to() {
    const PKEYS: [u16; 5] = [0x8001, 0x0001, 0x8002, 0x0002, 0x8003];
    for (switch, field, counter, expected) in [
        (
            0,
            INBOUND_ENFORCEMENT,
            PmaCounter::RcvConstraintErrors,
            [true, true, false, true, false],
        ),
        (
            1,
            OUTBOUND_ENFORCEMENT,
            PmaCounter::XmitConstraintErrors,
            [true, true, true, false, false],
        ),
    ] {
        let mut ring = Ring::routed();
        let port = ring.switches[switch].port(20);
        let set = |table: &mut [u8; 64]| table[..4].copy_from_slice(&[0x80, 1, 0, 2]);
        assert_eq!(ring.subnet.update(port, PKEY_TABLE, 20 << 16, set), 0);
        assert_eq!(PKEYS.map(|pkey| send(&ring, 0, pkey).is_ok()), [true; 5]);

        assert_eq!(ring.subnet.control(port, |info| field.set(info, true)), 0);
        assert_eq!(PKEYS.map(|pkey| send(&ring, 0, pkey).is_ok()), expected);
        assert_eq!(ring.subnet.port(port).counters.get(counter), 2);
    }
}

#[test]
fn only_a_real_change_counts_as_a_new_route() {
    let mut ring = Ring::routed();
    let (at, before) = (ring.switches[0].port(0), ring.subnet.hosts.reroutings);
    ring.subnet.update(at, LFT, 0, |_| {});
    assert_eq!(ring.subnet.hosts.reroutings, before);
    ring.subnet.update(at, LFT, 0, |ports| ports[40] = 2);
    assert_eq!(ring.subnet.hosts.reroutings, before + 1);
}
