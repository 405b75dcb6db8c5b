// SPDX-License-Identifier: GPL-2.0

//! Receiving on an unreliable connection, where a message that lacks a packet is dropped in silence.

use super::{
    responder::Refusal,
    world::{Later, ReceiveWorld},
    Cause, Inbound, QpState, Responder,
};
use crate::proto::{counter::Counter, fifo::Storage, wire::Body};

impl<S: Storage> Responder<S> {
    pub(super) fn on_unreliable(
        &mut self,
        packet: &Inbound<'_>,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Later> {
        let first = match packet.header.body {
            Body::Send { part, .. } => part.first,
            body => matches!(
                body,
                Body::Write {
                    target: Some(_),
                    ..
                }
            ),
        };
        let in_sequence = packet.header.psn == self.expected;

        // The receive that a broken message had taken serves the next one.
        if first || !in_sequence {
            self.partial = None;
        }
        let outcome = self.execute(packet, world);
        match outcome {
            Err(Refusal::Later) => return Err(Later),
            Ok(()) => {}
            Err(Refusal::NoReceive) => world.count(Counter::ReceiveOverflow),
            Err(Refusal::Invalid | Refusal::Forbidden | Refusal::Broken) => {
                world.count(Counter::Misdirected)
            }
            Err(Refusal::BadReceive(status)) => {
                world.fail(QpState::Error, Cause::Receive(status));
                self.receive.fail(status, world);
            }
        }
        if outcome.is_err() {
            self.partial = None;
            self.expected = packet.header.psn.plus(packet.packets);
        }
        if !in_sequence {
            world.count(Counter::EarlyRequests);
        }
        Ok(())
    }
}
