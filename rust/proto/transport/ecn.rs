// SPDX-License-Identifier: GPL-2.0

//! The transport's part in the congestion control of RoCEv2: it answers CE marks with CNPs, and
//! checks the CNPs that it gets. The rates are left to [`crate::proto::congestion`].

use super::{
    context::{Congestion, QueuePair},
    Inbound, QpAttributes, Service,
};
use crate::proto::{
    counter::Counter,
    reason::Reason,
    wire::{Body, Header, Psn},
};

fn is_connected(attributes: &QpAttributes, ctx: &impl QueuePair) -> bool {
    attributes.service != Service::Ud && ctx.state().receives()
}

/// Answers the CE mark of a request or a READ response that has the QP's P_Key.
#[cold]
pub(super) fn on_mark(
    attributes: &QpAttributes,
    packet: &Inbound<'_>,
    ctx: &mut (impl Congestion + QueuePair),
) {
    (0..packet.packets).for_each(|_| ctx.count(Counter::MarkedPackets));
    let cnp = Header {
        unreliable: false,
        mig_req: false,
        ..attributes.header(Psn::default(), Body::Cnp)
    };
    if is_connected(attributes, ctx) && ctx.notify(cnp) {
        ctx.count(Counter::CnpsSent);
    }
}

/// Slows a connected QP down for a CNP from its peer.
#[cold]
pub(super) fn on_cnp(
    attributes: &QpAttributes,
    ctx: &mut (impl Congestion + QueuePair),
) -> Result<(), Reason> {
    if !is_connected(attributes, ctx) || !ctx.slow_down() {
        return Err(Reason::CnpIgnored);
    }
    ctx.count(Counter::CnpsHandled);
    Ok(())
}
