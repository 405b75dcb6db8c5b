// SPDX-License-Identifier: GPL-2.0

//! Receiving unreliable datagrams.

use super::{
    inbound::Carried,
    receive::arrival,
    responder::Refusal,
    world::{Later, ReceiveWorld},
    Completion, Inbound, Opcode, QpState, Responder, Source, Status,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    wire::{Body, GRH_LEN},
};

impl<S: Storage> Responder<S> {
    pub(super) fn on_datagram(
        &mut self,
        packet: &Inbound<'_>,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Later> {
        let (
            Body::Datagram {
                qkey, source_qp, ..
            },
            Some(origin),
        ) = (packet.header.body, packet.origin)
        else {
            world.count(Counter::Misdirected);
            return Ok(());
        };
        if qkey != self.attributes.qkey {
            world.count(Counter::QkeyViolations);
            world.count(Counter::Misdirected);
            return Ok(());
        }

        // The payload goes first, so that a receive that is too short stays untouched.
        let placed = self
            .receive
            .take(world)
            .and_then(|()| {
                self.receive
                    .fill(GRH_LEN as u32, packet.payload, packet.len(), world)
            })
            .and_then(|()| {
                self.receive
                    .fill(0, Carried::Bytes(&origin.grh), GRH_LEN as u32, world)
            });
        match placed {
            Ok(()) => {
                let source = Source {
                    qp: source_qp,
                    network: origin.network,
                    vlan: origin.vlan,
                };
                let len = packet.len().saturating_add(GRH_LEN as u32);
                let completion = Completion {
                    source: Some(source),
                    ..arrival(packet, Opcode::Receive, len)
                };
                self.receive.complete(completion, world);
            }
            Err(Refusal::BadReceive(status)) => {
                // Anybody can send a long datagram, so that must not fail the queue pair.
                if status != Status::LocalLength {
                    world.fail(QpState::Error);
                }
                self.receive.fail(status, world);
            }
            Err(Refusal::Later) => return Err(Later),
            Err(_) => world.count(Counter::ReceiveOverflow),
        }
        Ok(())
    }
}
