// SPDX-License-Identifier: GPL-2.0

//! Receiving unreliable datagrams.

use super::{
    inbound::Carried,
    receive::arrival,
    responder::Refusal,
    world::{Later, ReceiveWorld},
    Cause, Completion, Inbound, Opcode, QpState, Responder, Source, Via,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    wire::{
        ipoib,
        mad::{self, GENERAL_QP, SUBNET_QP},
        Body, GRH_LEN,
    },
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
        if qkey != self.attributes.qkey && self.attributes.number != SUBNET_QP {
            world.count(Counter::QkeyViolations);
            world.count(Counter::Misdirected);
            return Ok(());
        }

        // The core would log each of these, with no limit.
        if self.attributes.number <= GENERAL_QP
            && !matches!(packet.payload, Carried::Bytes(mad) if mad::BASE_VERSION.get(mad) == 1)
        {
            world.count(Counter::Malformed);
            return Ok(());
        }

        let len = packet.len().saturating_add(GRH_LEN as u32);
        let placed = self
            .receive
            .take_for(len, world)
            .and_then(|()| {
                self.receive
                    .fill(GRH_LEN as u32, packet.payload, packet.len(), world)
            })
            .and_then(|()| match &origin.grh {
                Some(grh) => self
                    .receive
                    .fill(0, Carried::Bytes(grh), GRH_LEN as u32, world),
                None => Ok(()),
            });
        match placed {
            Ok(()) => {
                let source = Source {
                    qp: source_qp,
                    via: origin.via,
                    pkey_index: self
                        .attributes
                        .admit_pkey(packet.header.pkey, world)
                        .unwrap_or(0),
                    has_grh: origin.grh.is_some(),
                    checksums_good: match (origin.via, packet.payload) {
                        (Via::Fabric { .. }, Carried::Bytes(payload)) => {
                            ipoib::has_good_checksums(payload)
                        }
                        _ => false,
                    },
                };
                let completion = Completion {
                    source: Some(source),
                    ..arrival(packet, Opcode::Receive, len)
                };
                self.receive.complete(completion, world);
            }
            Err(Refusal::BadReceive(status)) => {
                world.fail(QpState::Error, Cause::Receive(status));
                self.receive.fail(status, world);
            }
            Err(Refusal::Later) => return Err(Later),
            Err(_) => world.count(Counter::ReceiveOverflow),
        }
        Ok(())
    }
}
