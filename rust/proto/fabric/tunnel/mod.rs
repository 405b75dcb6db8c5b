// SPDX-License-Identifier: GPL-2.0

//! One end of a cable between two kernels: the state of its link, and its flow control.
//!
//! The link is up while each end hears the other name its present session. Flow control counts bytes
//! for each VL from the beginning, as InfiniBand's does, so the next status repairs any loss.

mod message;

pub use message::{Content, Counts, Message, Token, HEADER_LEN, MAX_LEN, STATUS_LEN};

use super::{Fabric, Hosts, Nodes, Offer, PortId};
use crate::proto::{time::Instant, wire::RouteHeaders};

/// The bytes that an end may send on a VL beyond those that the other has freed.
pub const WINDOW: u32 = 256 << 10;
/// An end sends a status as soon as it has freed this many more bytes of a VL.
pub const REPORT_BYTES: u32 = WINDOW / 4;
/// The time between two statuses.
const STATUS_NS: u64 = 250_000_000;
/// The silence after which the link goes down.
const SILENCE_NS: u64 = 3_000_000_000;

/// One end of a tunnel.
pub struct TunnelEnd {
    token: Token,
    session: u32,
    peer: Option<Peer>,
    /// What the port offers.
    offer: Option<Offer>,
    /// What the port has last been told of the far end.
    told: Option<Offer>,
    /// The peer has begun another session, and the port's link has yet to go down for that.
    must_retrain: bool,
    status_due: Instant,
    sent: Counts,
    /// The bytes of `sent` that the peer has freed.
    acknowledged: Counts,
    /// The bytes that the peer has sent.
    seen: Counts,
    /// The bytes of `seen` that the last status has called freed.
    reported: Counts,
}

struct Peer {
    session: u32,
    heard_at: Instant,
    /// The peer's last status has named our session.
    hears_us: bool,
    offer: Option<Offer>,
}

impl TunnelEnd {
    /// Creates an end whose first session follows from `random`.
    pub fn new(token: Token, random: u32) -> Self {
        Self {
            token,
            session: random.max(1),
            peer: None,
            offer: None,
            told: None,
            must_retrain: false,
            status_due: Instant(0),
            sent: Counts::default(),
            acknowledged: Counts::default(),
            seen: Counts::default(),
            reported: Counts::default(),
        }
    }

    /// Returns whether the two ends hear each other.
    pub fn is_up(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.hears_us)
    }

    /// Takes a message that has the tunnel's token. Returns whether a packet in it may go on, given the
    /// bytes that are `buffered` on each VL.
    pub fn receive(
        &mut self,
        message: &Message<'_>,
        now: Instant,
        buffered: impl Fn(u8) -> u32,
    ) -> bool {
        let hears_us = message.echo == self.session;
        let known = self
            .peer
            .as_mut()
            .filter(|peer| peer.session == message.session);
        match message.content {
            Content::Status { offer, sent, freed } => {
                if known.is_none_or(|peer| peer.hears_us != hears_us) {
                    self.status_due = now;
                    self.must_retrain |= self.told.is_some();
                }
                self.peer = Some(Peer {
                    session: message.session,
                    heard_at: now,
                    hears_us,
                    offer,
                });
                self.seen = sent;
                if hears_us {
                    self.acknowledged = freed;
                }
                false
            }
            Content::Packet {
                position, headers, ..
            } => {
                let Some(peer) = known.filter(|_| hears_us) else {
                    return false;
                };
                peer.heard_at = now;
                if let Some(seen) = self.seen.get_mut(usize::from(headers.vl)) {
                    *seen = position;
                }
                // A peer may overdraw its window by a train, but not by another window.
                buffered(headers.vl) < 2 * WINDOW
            }
        }
    }

    /// Brings the link of the port `id` and the tunnel into agreement. This has to follow each status,
    /// each change of the port, and the [deadline](Self::deadline).
    pub fn train<N: Nodes>(&mut self, fabric: &mut Fabric<N>, id: PortId, hosts: &mut impl Hosts) {
        let now = hosts.now();
        let is_silent = self
            .peer
            .take_if(|peer| peer.heard_at.after(SILENCE_NS) <= now)
            .is_some();
        // A new session takes the peer's link down too, however briefly ours has been.
        if is_silent || fabric.far_end(id) != self.told {
            (self.session, self.status_due) = (self.session.wrapping_add(1).max(1), now);
            if let Some(peer) = &mut self.peer {
                peer.hears_us = false;
            }
        }
        if core::mem::take(&mut self.must_retrain) {
            fabric.set_far_end(id, None, hosts);
        }
        let far_end = self
            .peer
            .as_ref()
            .and_then(|peer| peer.offer.filter(|_| peer.hears_us));
        if fabric.far_end(id) != far_end {
            fabric.set_far_end(id, far_end, hosts);
        }
        self.told = fabric.far_end(id);
        if core::mem::replace(&mut self.offer, fabric.offer(id)) != self.offer {
            self.status_due = now;
        }
    }

    /// Returns the status to send, if one is due.
    pub fn status(
        &mut self,
        now: Instant,
        buffered: impl Fn(u8) -> u32,
    ) -> Option<Message<'static>> {
        let mut freed = self.seen;
        for (vl, freed) in (0..=u8::MAX).zip(&mut freed) {
            *freed = freed.wrapping_sub(buffered(vl));
        }
        let mut gains = freed
            .iter()
            .zip(self.reported)
            .map(|(new, old)| new.wrapping_sub(old) as i32);
        if now < self.status_due && !gains.any(|gain| gain >= REPORT_BYTES as i32) {
            return None;
        }
        (self.status_due, self.reported) = (now.after(STATUS_NS), freed);
        Some(self.message(Content::Status {
            offer: self.offer,
            sent: self.sent,
            freed,
        }))
    }

    /// Returns when the next status is due.
    pub fn deadline(&self) -> Instant {
        self.status_due
    }

    /// Returns whether the peer has room for a train on `vl`. VL15 has no flow control.
    pub fn has_credits(&self, vl: u8) -> bool {
        let counts = self
            .sent
            .get(usize::from(vl))
            .zip(self.acknowledged.get(usize::from(vl)));
        counts.is_none_or(|(sent, acknowledged)| sent.wrapping_sub(*acknowledged) < WINDOW)
    }

    /// Counts a packet as sent, and returns its message.
    pub fn wrap<'a>(&mut self, headers: RouteHeaders, hops: u8, packet: &'a [u8]) -> Message<'a> {
        let len = headers.encoded_len().saturating_add(packet.len()) as u32;
        let position = self
            .sent
            .get_mut(usize::from(headers.vl))
            .map_or(0, |sent| {
                *sent = sent.wrapping_add(len);
                *sent
            });
        self.message(Content::Packet {
            position,
            hops,
            headers,
            packet,
        })
    }

    fn message<'a>(&self, content: Content<'a>) -> Message<'a> {
        Message {
            token: self.token,
            session: self.session,
            echo: self.peer.as_ref().map_or(0, |peer| peer.session),
            content,
        }
    }
}
