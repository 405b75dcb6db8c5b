// SPDX-License-Identifier: GPL-2.0

//! The performance management agent (PMA) of a RoCE port.

use crate::{
    driver::counters::Counters,
    proto::{
        counter::Counter,
        fabric::MadResult,
        wire::{
            mad::{class, method, Mad, CLASS, METHOD},
            performance::{self, PmaCounter, PortCounters},
        },
    },
};

/// Answers a MAD as the port's PMA. The standard counters are a view of the driver's own, and
/// so cannot be reset.
pub(super) fn answer(own: &Counters, mad: &mut Mad) -> MadResult {
    if (mad.get(CLASS), mad.get(METHOD)) != (class::PERFORMANCE, method::GET) {
        return MadResult::NotOurs;
    }
    let read = |counter| own.read(1, counter as usize);
    let unicast_sent = read(Counter::SentPackets).saturating_sub(read(Counter::SentMulticast));
    let multicast_received = read(Counter::ReceivedMulticast);
    let unicast_received = read(Counter::ReceivedPackets).saturating_sub(multicast_received);
    let mut counters = PortCounters::default();
    for (counter, count) in [
        (PmaCounter::LinkDowned, read(Counter::LinkDowned)),
        (PmaCounter::MalformedPacketErrors, read(Counter::Malformed)),
        (PmaCounter::LocalPhysicalErrors, read(Counter::IcrcErrors)),
        (PmaCounter::XmitDiscards, read(Counter::SendErrors)),
        (PmaCounter::XmitData, read(Counter::SentBytes) / 4),
        (PmaCounter::RcvData, read(Counter::ReceivedBytes) / 4),
        (PmaCounter::XmitPkts, read(Counter::SentPackets)),
        (PmaCounter::RcvPkts, read(Counter::ReceivedPackets)),
        (PmaCounter::UnicastXmitPkts, unicast_sent),
        (PmaCounter::UnicastRcvPkts, unicast_received),
        (PmaCounter::MulticastXmitPkts, read(Counter::SentMulticast)),
        (PmaCounter::MulticastRcvPkts, multicast_received),
    ] {
        counters.add(counter, count);
    }
    performance::answer(mad, Some(&mut counters));
    MadResult::Answered
}
