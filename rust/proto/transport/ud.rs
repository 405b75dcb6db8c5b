// SPDX-License-Identifier: GPL-2.0

//! The UD responder, which also serves QP0 and QP1. The keys of a MAD for an agent of the fabric
//! are checked in `fabric/management.rs` instead.

use super::{
    context::{RecvContext, Unconsumed},
    inbound::RxPayload,
    receive::arrival,
    responder::Refusal,
    Cause, Inbound, QpState, Responder, Service, UdSource, WcOpcode, WorkCompletion,
};
use crate::proto::{
    fifo::Storage,
    reason::Reason,
    wire::{
        ipoib,
        mad::{self, QP0, QP1},
        Body, GRH_LEN,
    },
};

impl<S: Storage> Responder<S> {
    /// Checks a UD packet's Q_Key, which QP0 does not do (IBA 9.6.1.4.1), and scatters its GRH and
    /// payload to a receive WQE. A packet that finds no WQE, or too short a one, is dropped.
    pub(super) fn on_datagram(
        &mut self,
        packet: &Inbound<'_>,
        ctx: &mut impl RecvContext,
    ) -> Result<(), Unconsumed> {
        let service = Service::Ud;
        let origin = packet.origin.ok_or(Reason::WrongService { service })?;
        let Body::Datagram {
            qkey, source_qp, ..
        } = packet.header.body
        else {
            return Err(Reason::WrongService { service }.into());
        };
        if qkey != self.attributes.qkey && self.attributes.number != QP0 {
            let qkey = self.attributes.qkey;
            return Err(Reason::WrongQkey { qkey }.into());
        }

        // The RDMA core would log each MAD with a wrong base version, without a rate limit.
        if self.attributes.number <= QP1
            && !matches!(packet.payload, RxPayload::Bytes(mad) if mad::BASE_VERSION.get(mad) == 1)
        {
            return Err(Reason::Malformed.into());
        }

        let len = packet.len().saturating_add(GRH_LEN as u32);
        let receive = &mut self.receive;
        let placed = receive.take_for(len, ctx).and_then(|()| {
            receive.fill(GRH_LEN as u32, packet.payload, packet.len(), ctx)?;
            match &origin.grh {
                Some(grh) => receive.fill(0, RxPayload::Bytes(grh), GRH_LEN as u32, ctx),
                None => Ok(()),
            }
        });
        match placed {
            Ok(()) => {
                let source = UdSource {
                    qp: source_qp,
                    link: origin.link,
                    pkey_index: self
                        .attributes
                        .admit_pkey(packet.header.pkey, ctx)
                        .unwrap_or(0),
                    has_grh: origin.grh.is_some(),
                    // Only a native HCA has checksum offload.
                    checksums_good: match (origin.link.network, packet.payload) {
                        (None, RxPayload::Bytes(payload)) => ipoib::has_good_checksums(payload),
                        _ => false,
                    },
                };
                let completion = WorkCompletion {
                    source: Some(source),
                    ..arrival(packet, WcOpcode::Receive, len)
                };
                self.receive.complete(completion, ctx);
            }
            Err(Refusal::BadReceive(status, reason)) => {
                ctx.fail(QpState::Error, Cause::Receive(status));
                self.receive.fail(status, reason, ctx);
            }
            Err(Refusal::Later) => return Err(Unconsumed::Later),
            Err(
                Refusal::Rnr(reason)
                | Refusal::Invalid(reason)
                | Refusal::Forbidden(reason)
                | Refusal::Broken(reason),
            ) => return Err(reason.into()),
        }
        Ok(())
    }
}
