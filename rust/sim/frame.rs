// SPDX-License-Identifier: GPL-2.0

//! What travels on the virtual wire: real IP packets.

use softib::proto::{
    counter::Counter,
    transport::{world::Inbound, Origin},
    wire::{peek, Body, Crc32, Envelope, Header, Network, Packet, ICRC_LEN},
};

/// The host's CRC-32.
pub struct Crc;

impl Crc32 for Crc {
    fn update(crc: u32, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(!crc);
        hasher.update(bytes);
        !hasher.finalize()
    }
}

/// A RoCEv2 packet, from its IP header to its ICRC.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The bytes.
    pub bytes: Vec<u8>,
    /// The version of IP, which the Ethernet header would give.
    network: Network,
}

impl Frame {
    /// Puts `envelope` and an ICRC around the `len` bytes, from BTH to ICRC, that `fill` writes.
    pub fn build<E>(
        envelope: &Envelope,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let envelope = envelope.segment(0, len);
        let network = envelope.network();
        // Not zeros, so that a byte that the encoder forgets shows.
        let mut bytes = vec![0xa5; network.envelope_len() + len];
        let (outer, packet) = bytes.split_at_mut(network.envelope_len());
        outer.copy_from_slice(envelope.as_bytes());
        fill(packet)?;
        envelope.seal::<Crc>(packet);
        Ok(Self { bytes, network })
    }

    /// A packet with any headers and payload, as another implementation might send it.
    pub fn forge(envelope: &Envelope, header: Header, payload: &[u8]) -> Self {
        let len = header.encoded_len() + payload.len().next_multiple_of(4) + ICRC_LEN;
        let Ok(frame) = Self::build(envelope, len, |packet| {
            packet.fill(0);
            let start = header.encode(payload.len() as u32, packet);
            packet[start..][..payload.len()].copy_from_slice(payload);
            Ok::<(), std::convert::Infallible>(())
        });
        frame
    }

    /// The transport headers of a packet that is known to be sound.
    pub fn header(&self) -> Header {
        let packet = self.packet();
        let parsed = Packet::parse(&packet[..packet.len() - ICRC_LEN]);
        parsed.expect("a malformed packet was sent").header
    }

    /// Whether it is for the completer.
    pub(crate) fn is_response(&self) -> bool {
        self.packet().first_chunk().is_some_and(|bth| peek(bth).1)
    }

    /// Checks and parses it, as a link does.
    pub(crate) fn open(&self) -> Result<Inbound<'_>, Counter> {
        let (outer, packet) = self.bytes.split_at(self.network.envelope_len());
        let envelope = Envelope::parse(outer).map_err(|_| Counter::Malformed)?;
        if !envelope.verifies::<Crc>(packet) {
            return Err(Counter::IcrcErrors);
        }
        let covered = &packet[..packet.len() - ICRC_LEN];
        let packet = Packet::parse(covered).map_err(|_| Counter::Malformed)?;
        let is_datagram = matches!(packet.header.body, Body::Datagram { .. });
        let origin = is_datagram.then(|| Origin {
            grh: envelope.grh(),
            network: self.network,
            vlan: None,
        });
        Ok(Inbound { packet, origin })
    }

    fn packet(&self) -> &[u8] {
        &self.bytes[self.network.envelope_len()..]
    }
}
