// SPDX-License-Identifier: GPL-2.0

//! A packet on its way to the link, whose payload is still where the user put it.

use super::{sge::SgeList, world::Memory, Access, Fault};
use crate::proto::wire::{Header, Range, ICRC_LEN};

#[derive(Clone, Copy, Debug)]
pub(super) enum Payload<'a> {
    /// Bytes that the transport holds: inline data, or none.
    Bytes(&'a [u8]),
    /// Part of a posted message.
    Posted {
        sges: SgeList<'a>,
        offset: u32,
        len: u32,
    },
    /// Part of what the peer asked to READ.
    Requested(Range),
}

/// A packet to send.
#[derive(Clone, Copy, Debug)]
pub struct Outbound<'a> {
    /// Its headers.
    pub header: Header,
    /// The address handle of a datagram. Any other packet takes the connection's path.
    pub handle: Option<u32>,
    payload: Payload<'a>,
}

impl Payload<'_> {
    pub(super) const NONE: Self = Self::Bytes(&[]);

    fn len(&self) -> u32 {
        match *self {
            Self::Bytes(bytes) => bytes.len() as u32,
            Self::Posted { len, .. } | Self::Requested(Range { len, .. }) => len,
        }
    }
}

impl<'a> Outbound<'a> {
    pub(super) fn new(header: Header, payload: Payload<'a>) -> Self {
        Self {
            header,
            handle: None,
            payload,
        }
    }

    /// The bytes from its BTH to its ICRC.
    pub fn wire_len(&self) -> usize {
        let padded = (self.payload.len() as usize).next_multiple_of(4);
        self.header
            .encoded_len()
            .saturating_add(padded)
            .saturating_add(ICRC_LEN)
    }

    /// Writes the packet into a frame of [`Self::wire_len`] bytes, with zeros for its ICRC.
    pub fn encode(&self, frame: &mut [u8], memory: &mut impl Memory) -> Result<(), Fault> {
        let header_len = self.header.encode(self.payload.len(), frame);
        let rest = frame.get_mut(header_len..).ok_or(Fault::Denied)?;
        let (into, trailer) = rest
            .split_at_mut_checked(self.payload.len() as usize)
            .ok_or(Fault::Denied)?;
        trailer.fill(0);
        match self.payload {
            _ if into.is_empty() => {}
            Payload::Bytes(bytes) => into.copy_from_slice(bytes),
            Payload::Posted { sges, offset, .. } => sges.gather(offset, into, memory)?,
            Payload::Requested(range) => memory.gather(range, Access::REMOTE_READ, into)?,
        }
        Ok(())
    }
}
