// SPDX-License-Identifier: GPL-2.0

//! FLUSH: what it needs of the queue pair and of the region.

use softib::proto::{
    transport::{Access, Opcode, Operation, Status},
    wire::{Flush, Range},
};
use softib_sim::PostedSend;

use crate::pair::*;

const GLOBAL: Access = Access::from_flags(0x100);
const BOTH: Access = Access::from_flags(0x300);

/// How a FLUSH of 8 bytes ends, after `change`, where the queue pair and the region allow so much.
fn outcome(queue_pair: Access, region: Access, change: fn(&mut Flush)) -> Status {
    let [mut a, mut b] = connect(|it| it.attributes.access = queue_pair);
    let mut flush = Flush {
        range: b.host.memory.register(vec![0; 8], region),
        whole_region: false,
        placement: 1,
    };
    change(&mut flush);
    a.post_send(PostedSend::new(1, Operation::Flush(flush), &[]));
    exchange(&mut a, &mut b);
    let sent = a.host.sent[0];
    assert_eq!(sent.opcode == Opcode::Flush, sent.status == Status::Success);
    sent.status
}

#[test]
fn each_placement_needs_its_right_in_both() {
    let persistent = |flush: &mut Flush| flush.placement = 2;
    assert_eq!(outcome(GLOBAL, GLOBAL, |_| {}), Status::Success);
    assert_eq!(outcome(BOTH, Access::PERSIST, persistent), Status::Success);
    assert_eq!(outcome(BOTH, GLOBAL, persistent), Status::RemoteAccess);
    assert_eq!(
        outcome(GLOBAL, BOTH, persistent),
        Status::RemoteInvalidRequest
    );
    assert_eq!(
        outcome(BOTH, BOTH, |flush| flush.placement = 0),
        Status::RemoteInvalidRequest
    );
}

#[test]
fn a_range_counts_unless_it_is_empty_or_the_whole_region_is_meant() {
    type Change = fn(&mut Flush);
    let cases: [(Change, Status); 4] = [
        (|it| it.range.len = 9, Status::RemoteAccess),
        (
            |it| (it.range.len, it.whole_region) = (9, true),
            Status::Success,
        ),
        (
            |it| (it.range.address, it.range.len) = (0, 0),
            Status::Success,
        ),
        (
            |it| {
                it.range = Range {
                    key: 1,
                    len: 0,
                    ..it.range
                }
            },
            Status::RemoteAccess,
        ),
    ];
    for (index, (change, status)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(BOTH, BOTH, change), status, "case {index}");
    }
}
