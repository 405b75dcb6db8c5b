// SPDX-License-Identifier: GPL-2.0

//! The packets that a responder sends: ACKs, NAKs, READ responses and atomic ACKs.

use super::{
    context::{PacketSink, SendError},
    outbound::{TxPayload, MAX_TRAIN_LEN},
    Mtu, Outbound, QpAttributes,
};
use crate::proto::wire::{Aeth, Body, Part, Psn, Reth, Syndrome};

/// The answer to one request. It is sent in full before the next request is looked at, which keeps
/// responses in order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Response {
    pub(super) psn: Psn,
    pub(super) content: ResponseKind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ResponseKind {
    Aeth(Syndrome),
    /// The part of a READ response that is still to be sent.
    Data {
        rest: Reth,
        first: bool,
        /// The response answers a duplicate request, which the requester may no longer care about.
        replay: bool,
    },
    /// An atomic ACK, with the original value of the target.
    Original(u64),
    /// The zero-length READ response that acknowledges a FLUSH or an ATOMIC WRITE.
    Done,
}

impl Response {
    pub(super) fn done(psn: Psn) -> Self {
        Self {
            psn,
            content: ResponseKind::Done,
        }
    }

    /// Sends the next packets of the response, about `budget` at most, and returns how many. See
    /// [`Outbound::singly`].
    pub(super) fn send(
        &self,
        attributes: &QpAttributes,
        msn: u32,
        budget: u32,
        singly: bool,
        link: &mut impl PacketSink,
    ) -> Result<u32, SendError> {
        let (mtu, mut payload, mut packets, mut alike) = (attributes.mtu, TxPayload::NONE, 1, 1);
        let body = match self.content {
            ResponseKind::Aeth(syndrome) => Body::Ack(Aeth { syndrome, msn }),
            ResponseKind::Done => Body::ReadResponse {
                part: Part {
                    first: true,
                    last: true,
                },
                msn,
            },
            ResponseKind::Original(original) => Body::AtomicAck { msn, original },
            ResponseKind::Data { rest, first, .. } => {
                let left = mtu.packets(rest.len);
                packets = left.min(mtu.packets(MAX_TRAIN_LEN));
                payload = TxPayload::Requested(rest.slice(0, mtu.span(packets)));
                if !first {
                    alike = left.saturating_sub(1).min(budget).max(1);
                }
                let last = packets == left;
                Body::ReadResponse {
                    part: Part { first, last },
                    msn,
                }
            }
        };
        link.send(&Outbound {
            singly,
            // A responder gives up GSO only when the peer has missed its earlier responses.
            may_overtake: singly,
            alike,
            ..Outbound::new(attributes.header(self.psn, body), packets, payload)
        })
    }

    /// Returns what is left of the response after `packets` have been sent.
    pub(super) fn after(self, packets: u32, mtu: Mtu) -> Option<Self> {
        match self.content {
            ResponseKind::Data { rest, replay, .. } if rest.len > mtu.span(packets) => Some(Self {
                psn: self.psn.plus(packets),
                content: ResponseKind::Data {
                    rest: rest.slice(mtu.span(packets), u32::MAX),
                    first: false,
                    replay,
                },
            }),
            _ => None,
        }
    }
}
