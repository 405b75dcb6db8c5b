// SPDX-License-Identifier: GPL-2.0

//! What a responder owes its peer.

use super::{
    outbound::Payload,
    world::{Link, SendError},
    Attributes, Outbound,
};
use crate::proto::wire::{Aeth, Body, Part, Psn, Range, Syndrome};

/// An answer to one request. It is sent in full before the next request is looked at, which keeps
/// responses in order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reply {
    pub(super) psn: Psn,
    pub(super) content: Content,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Content {
    Verdict(Syndrome),
    /// What is left of a READ.
    Data {
        rest: Range,
        first: bool,
        /// It answers a duplicate, which the requester may no longer care about.
        replay: bool,
    },
    /// What an atomic operation found.
    Original(u64),
    /// A FLUSH or an ATOMIC_WRITE is done, which an empty READ response says.
    Done,
}

impl Reply {
    pub(super) fn done(psn: Psn) -> Self {
        Self {
            psn,
            content: Content::Done,
        }
    }

    /// Sends the next packet, and returns what is left to send.
    pub(super) fn send(
        self,
        attributes: &Attributes,
        msn: u32,
        link: &mut impl Link,
    ) -> Result<Option<Self>, SendError> {
        let mut left = None;
        let (body, payload) = match self.content {
            Content::Verdict(syndrome) => (Body::Ack(Aeth { syndrome, msn }), Payload::NONE),
            Content::Done => (
                Body::ReadResponse {
                    part: Part {
                        first: true,
                        last: true,
                    },
                    msn,
                },
                Payload::NONE,
            ),
            Content::Original(original) => (Body::AtomicAck { msn, original }, Payload::NONE),
            Content::Data {
                rest,
                first,
                replay,
            } => {
                let mtu = attributes.mtu.bytes();
                let part = Part {
                    first,
                    last: rest.len <= mtu,
                };
                left = (!part.last).then(|| Self {
                    psn: self.psn.plus(1),
                    content: Content::Data {
                        rest: rest.slice(mtu, u32::MAX),
                        first: false,
                        replay,
                    },
                });
                (
                    Body::ReadResponse { part, msn },
                    Payload::Requested(rest.slice(0, mtu)),
                )
            }
        };
        link.send(&Outbound::new(attributes.header(self.psn, body), payload))?;
        Ok(left)
    }
}
