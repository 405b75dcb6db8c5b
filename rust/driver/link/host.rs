// SPDX-License-Identifier: GPL-2.0

//! What a link needs of the layers above it: HCAs and QPs, as the places where packets end.

use kernel::sync::rcu;

use super::RxTrain;
use crate::{
    driver::counters::Counters,
    proto::{
        reason::Reason,
        wire::{mad::Datagram, Gid},
    },
    sys::{
        net::{InterfaceId, NamespaceId, Skb},
        owner::Use,
        verbs::Device,
    },
};

/// A destination QP number, and whether the packets are responses, which go to the completer.
pub(crate) type Target = (u32, bool);

/// The recipient of a train.
#[derive(Clone, Copy)]
pub(crate) enum Recipient {
    Task(Target),
    Group(Gid),
    /// The packets name this QP number, but the port has no such QP or must not accept them.
    Nobody(u32),
}

/// An HCA, as its link sees it. No method sleeps unless it says so.
pub(crate) trait Host: Send + Sync + 'static {
    /// Returns the number by which `/dev/softib` knows the HCA.
    fn id(&self) -> u32;
    fn device(&self) -> &Device;
    fn counters(&self) -> &Counters;
    /// Returns the HCA's link, if that is an `L`.
    fn link_as<L: 'static>(&self) -> Option<&L>
    where
        Self: Sized;
    /// Called when a port has become active or gone down.
    fn port_changed(&self, port: u8, is_active: bool);
    /// Returns whether any QP is attached to the multicast group.
    fn has_members(&self, group: Gid) -> bool;
    /// Returns whether every QP of `recipient` can queue another train. A QP that does not exist
    /// holds nobody back.
    fn has_room(&self, port: u8, recipient: Recipient) -> bool;
    /// Takes a train that has arrived.
    fn deliver(&self, recipient: Recipient, skb: Skb, train: RxTrain);
    /// Counts and records the drop of a train that has not reached a QP. The caller then discards
    /// its skb.
    fn report_drop(&self, reason: Reason, skb: &Skb, train: &RxTrain);
    /// Records that the fabric has dropped a packet of this HCA, which begins with the bytes
    /// `start`. Only the port that has dropped it counts it.
    fn report_loss(&self, reason: Reason, start: &[u8]);
    /// Shows the taps a MAD that the embedded SM, which has no QP, sends or receives through
    /// `port`. Returns whether the MAD may go on.
    fn passes_mad(&self, port: u8, datagram: &Datagram, is_received: bool) -> bool;
    /// Removes the HCA, and sleeps until its clients have let go of it.
    fn unregister(&self);
}

/// A QP, as a link sees it.
pub(crate) trait Endpoint: Send + Sync + Sized + 'static {
    type Host: Host;

    fn host(&self) -> &Self::Host;
    fn number(&self) -> u32;
    fn port(&self) -> u8;
    /// Returns whether the QP is of a connected type: RC or UC.
    fn is_connected(&self) -> bool;
    /// Returns whether the QP has a path whose SGID belongs to `interface`.
    fn is_connected_through(&self, interface: InterfaceId) -> bool;
}

/// All HCAs and QPs in this kernel, among which a link finds the recipient of a packet.
pub(crate) trait Directory: Send + Sync + 'static {
    type Host: Host;
    type Qp: Endpoint<Host = Self::Host>;

    /// Returns the HCAs, oldest first.
    fn hosts<'a>(&'a self, rcu: &'a rcu::Guard) -> impl Iterator<Item = &'a Self::Host>;
    /// Returns the QP `number` of whichever HCA has it. QP0 and QP1 are not found here.
    fn find_qp(&self, number: u32) -> Option<Use<Self::Qp>>;
    /// Hands a train to a QP that has been looked up already, as [`Host::deliver`] would.
    fn deliver_to(qp: &Self::Qp, is_response: bool, skb: Skb, train: RxTrain);
    /// Makes every QP drop its cached IP routes in `namespace`.
    fn release_routes(&self, namespace: NamespaceId);
}
