// SPDX-License-Identifier: GPL-2.0

//! Taking packets out of an inbox, and checking their ICRC and their sender.

use kernel::prelude::*;

use super::{Arrivals, Buffers, Path, Run, Wrapping};
use crate::{
    driver::traffic::Volume,
    proto::{
        counter::Counter,
        transport::{world::Inbox, Inbound, Origin},
        wire::{Body, Header, Icrc, Packet, ICRC_LEN, READ_REQUEST_LEN},
    },
    sys::{crc::KernelCrc, lock::BhGuard, net::Skb},
};

const READ_PACKET_LEN: usize = READ_REQUEST_LEN + ICRC_LEN;
/// How many packets to look at for a repeated READ. That is several windows, and bounds the cost of a flood.
const LOOK_AHEAD: usize = 1024;

/// The run that a task has begun. It stays with the task between steps.
#[derive(Default)]
pub(in crate::driver) struct Begun(Option<(Skb, Wrapping, Run)>);

/// A task's inbox during one step.
pub(in crate::driver) struct Reader<'a> {
    arrivals: &'a Arrivals,
    begun: &'a mut Begun,
    received: &'a mut Volume,
    /// The connection, whose peer is the only one that may send.
    path: Option<&'a Path>,
    buffers: &'a Buffers,
    scratch: Option<BhGuard<'a, KVec<u8>>>,
    origin: Option<Origin>,
    /// What a sender on this host lends. It comes after everything that is queued.
    loan: Option<Inbound<'a>>,
    taken: Taken,
    is_stalled: bool,
}

/// What was taken last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    /// Packets from this offset in their buffer and this index in its aggregate.
    Queued(usize, u16),
    Loan,
}

/// Says of each packet of `run` in turn whether its ICRC is right, if it has `len` bytes.
#[inline(always)]
fn verifier(wrapping: &Wrapping, run: &Run, len: usize) -> impl FnMut(&[u8]) -> bool {
    let mut icrc = match wrapping {
        Wrapping::Ip(aggregate) if run.came.is_wire() => Some(Icrc::new(aggregate, len)),
        _ => None,
    };
    let (mut crc, mut next) = (KernelCrc::default(), run.index);
    move |packet| {
        let index = next;
        next = next.wrapping_add(1);
        // GRO merges packets whose IPv4 identification counts up, and also those where it
        // stays the same, and does not say which it was.
        match &mut icrc {
            Some(icrc) => {
                icrc.verifies(index, packet, &mut crc)
                    || (index != 0 && icrc.verifies(0, packet, &mut crc))
            }
            None => packet.last_chunk() == Some(&[0; ICRC_LEN]),
        }
    }
}

impl<'a> Reader<'a> {
    pub(in crate::driver) fn new(
        arrivals: &'a Arrivals,
        begun: &'a mut Begun,
        received: &'a mut Volume,
        path: Option<&'a Path>,
        buffers: &'a Buffers,
        loan: Option<Inbound<'a>>,
    ) -> Self {
        Self {
            arrivals,
            begun,
            received,
            path,
            buffers,
            scratch: None,
            origin: None,
            loan,
            taken: Taken::Queued(0, 0),
            is_stalled: false,
        }
    }

    pub(in crate::driver) fn has_taken_loan(&self) -> bool {
        self.taken == Taken::Loan
    }

    /// Whether a packet was left for another step, since the scratch space was taken.
    pub(in crate::driver) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Takes the next packets of the run that was begun.
    #[inline]
    fn packets(&mut self) -> Option<Result<Inbound<'_>, Counter>> {
        let Some((skb, wrapping, run)) = self.begun.0.as_mut() else {
            return Some(Err(Counter::Malformed));
        };
        let (offset, first) = (run.bytes.0, run.index);
        let len = run.packet_len.min(run.len());
        let mut frames = skb.piece(offset, run.len());
        if frames.len() < len {
            self.scratch = self.scratch.take().or_else(|| self.buffers.scratch());
            self.is_stalled = self.scratch.is_none();
            let copy = self.scratch.as_mut()?.get_mut(..len);
            frames = copy
                .and_then(|copy| skb.copy(offset, copy).map(|()| &*copy))
                .unwrap_or_default();
        }
        self.taken = Taken::Queued(offset, first);

        let parsed = Inbound::parse(frames, len, verifier(wrapping, run, len));
        let strange = self.path.is_some_and(|path| !path.is_source_of(wrapping));
        let mut inbound = match parsed {
            Ok(inbound) if !strange => inbound,
            refused => {
                run.advance(1);
                return Some(refused.and(Err(Counter::Misdirected)));
            }
        };
        run.advance(inbound.packets as u16);
        if matches!(inbound.header.body, Body::Datagram { .. }) {
            self.origin = run.came.origin(wrapping, first, len);
            inbound.origin = self.origin.as_ref();
        }
        Some(Ok(inbound))
    }

    /// Whether the first packet of `run` is a sound READ request from the peer, whose header `is_wanted`.
    fn starts_with_read(&self, skb: &Skb, run: &Run, is_wanted: impl Fn(&Header) -> bool) -> bool {
        let is_read = |packet: &[u8; READ_PACKET_LEN]| {
            Packet::parse(&packet[..READ_REQUEST_LEN]).is_ok_and(|Packet { header, .. }| {
                matches!(header.body, Body::Read(_)) && is_wanted(&header)
            })
        };
        let is_sound = |packet: [u8; READ_PACKET_LEN]| {
            run.came.wrapping(skb).is_some_and(|wrapping| {
                self.path.is_some_and(|path| path.is_source_of(&wrapping))
                    && verifier(&wrapping, run, READ_PACKET_LEN)(&packet)
            })
        };
        run.packet_len.min(run.len()) == READ_PACKET_LEN
            && skb.bytes(run.bytes.0).filter(is_read).is_some_and(is_sound)
    }
}

impl Inbox for Reader<'_> {
    #[inline]
    fn take(&mut self) -> Option<Result<Inbound<'_>, Counter>> {
        if self.has_taken_loan() {
            return None;
        }
        if self
            .begun
            .0
            .as_ref()
            .is_none_or(|(_, _, run)| run.len() == 0)
        {
            self.begun.0 = None;
            let Some((skb, run)) = self.arrivals.pop() else {
                let loan = self.loan?;
                self.taken = Taken::Loan;
                return Some(Ok(loan));
            };
            self.received.add(run.packets(), run.len());
            self.begun.0 = run.came.wrapping(&skb).map(|wrapping| (skb, wrapping, run));
        }
        self.packets()
    }

    fn put_back(&mut self) {
        match (self.taken, &mut self.begun.0) {
            (Taken::Queued(offset, index), Some((_, _, run))) => {
                (run.bytes.0, run.index) = (offset, index)
            }
            _ => self.taken = Taken::Queued(0, 0),
        }
    }

    fn has_read(&self, is_wanted: impl Fn(&Header) -> bool) -> bool {
        let mut budget = LOOK_AHEAD;
        let mut holds_read = |skb: &Skb, mut run: Run| {
            // Among longer packets, only the last can be short enough.
            if run.packet_len != READ_PACKET_LEN {
                run.advance(run.packets().saturating_sub(1) as u16);
            }
            while run.len() != 0 && budget != 0 {
                if self.starts_with_read(skb, &run, &is_wanted) {
                    return true;
                }
                run.advance(1);
                budget = budget.saturating_sub(1);
            }
            false
        };
        let begun = self.begun.0.as_ref();
        begun.is_some_and(|(skb, _, run)| holds_read(skb, *run))
            || self.arrivals.any(LOOK_AHEAD, holds_read)
    }
}
