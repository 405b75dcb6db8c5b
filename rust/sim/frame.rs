// SPDX-License-Identifier: GPL-2.0

//! What travels on the virtual wire: real IP packets.

use softib::proto::{
    reason::Reason,
    transport::{Frames, Inbound, UdLink, UdOrigin},
    wire::{peek, Body, Crc32, Header, Icrc, IpUdpHeaders, Network, Packet, BLOCK_LEN, ICRC_LEN},
};

/// The host's CRC-32.
pub struct Crc;

impl Crc32 for Crc {
    fn blocks(&mut self, first: &[u8; BLOCK_LEN], rest: &[u8]) -> u32 {
        assert_eq!(rest.len() % BLOCK_LEN, 0);
        let mut hasher = crc32fast::Hasher::new_with_initial(!0);
        hasher.update(first);
        hasher.update(rest);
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
    /// Puts `ip_udp` and an ICRC around `packet`, which has room for the latter.
    pub fn seal(ip_udp: &IpUdpHeaders, packet: &[u8]) -> Self {
        let ip_udp = ip_udp.segment(0, packet.len());
        let network = ip_udp.network();
        let mut bytes = [ip_udp.as_bytes(), packet].concat();
        Icrc::new(&ip_udp, packet.len()).seal(0, &mut bytes[network.headers_len()..], &mut Crc);
        Self { bytes, network }
    }

    /// A packet with any headers and payload, as another implementation might send it.
    pub fn forge(ip_udp: &IpUdpHeaders, header: Header, payload: &[u8]) -> Self {
        let mut packet =
            vec![0; header.encoded_len() + payload.len().next_multiple_of(4) + ICRC_LEN];
        let start = header.encode(payload.len() as u32, &mut packet);
        packet[start..][..payload.len()].copy_from_slice(payload);
        Self::seal(ip_udp, &packet)
    }

    /// The transport headers of a packet that is known to be sound.
    pub fn header(&self) -> Header {
        let packet = self.packet();
        let parsed = Packet::parse(&packet[..packet.len() - ICRC_LEN]);
        parsed.expect("a malformed packet was sent").header
    }

    /// Sets the CE mark, as a congested router does.
    pub fn mark(&mut self) {
        self.bytes[1] |= match self.network {
            Network::Ipv4 => 0x03,
            Network::Ipv6 => 0x30,
        };
    }

    /// The UDP source port, which stands for the path that the packet has taken.
    pub fn path(&self) -> u16 {
        let udp = &self.bytes[self.network.headers_len() - 8..];
        u16::from_be_bytes([udp[0], udp[1]])
    }

    fn is_marked(&self) -> bool {
        self.ip_udp().is_some_and(|ip_udp| ip_udp.is_marked())
    }

    /// Whether it is for the completer.
    pub(crate) fn is_response(&self) -> bool {
        self.packet().first_chunk().is_some_and(|bth| peek(bth).1)
    }

    fn ip_udp(&self) -> Option<IpUdpHeaders> {
        IpUdpHeaders::parse(&self.bytes[..self.network.headers_len()]).ok()
    }

    /// The bytes from the BTH to the ICRC.
    pub fn packet(&self) -> &[u8] {
        &self.bytes[self.network.headers_len()..]
    }
}

/// Bytes that are contiguous only up to each multiple of `piece_len`, like the fragments of an skb.
#[derive(Default)]
pub struct Pieces {
    /// All the bytes.
    pub bytes: Vec<u8>,
    /// The length of each piece.
    pub piece_len: usize,
}

impl Frames for Pieces {
    fn piece(&self, offset: usize) -> &[u8] {
        let end = (offset + 1).next_multiple_of(self.piece_len);
        &self.bytes[offset..end.min(self.bytes.len())]
    }
}

/// Packets of one length, end to end, as a link receives them.
#[derive(Default)]
pub(crate) struct Aggregate {
    pieces: Pieces,
    origin: Option<UdOrigin>,
    /// The link that datagrams are said to have come by, if not the true one.
    pub(crate) link: Option<UdLink>,
}

impl Aggregate {
    /// Checks and parses `first`, with as many of `rest` as make a train.
    pub(crate) fn open<'a>(
        &mut self,
        first: &'a Frame,
        rest: impl Iterator<Item = &'a Frame>,
    ) -> Result<Inbound<'_>, Reason> {
        let len = first.packet().len();
        let alike = rest.take_while(|frame| {
            frame.packet().len() == len && frame.is_marked() == first.is_marked()
        });
        let frames: Vec<_> = [first].into_iter().chain(alike).collect();
        let bytes = &mut self.pieces.bytes;
        bytes.clear();
        frames.iter().for_each(|frame| bytes.extend(frame.packet()));
        // GSO leaves the packets together, GRO leaves each alone, and a NIC may even split one.
        self.pieces.piece_len = [bytes.len(), len, len * 7 / 2][frames.len() % 3].max(1);

        let ip_udp = first.ip_udp().ok_or(Reason::Malformed)?;
        let bytes = &self.pieces.bytes;
        let mut headers = frames.iter().map(|frame| frame.ip_udp());
        let mut inbound = Inbound::parse(&bytes[..len], &self.pieces, 0..bytes.len(), |packet| {
            headers
                .next()
                .flatten()
                .is_some_and(|it| Icrc::new(&it, len).verifies(0, packet, &mut Crc))
        })?;
        inbound.is_marked = first.is_marked();
        if matches!(inbound.header.body, Body::Datagram { .. }) {
            inbound.origin = Some(self.origin.insert(UdOrigin {
                grh: Some(ip_udp.grh()),
                link: self.link.unwrap_or(UdLink {
                    network: Some(first.network),
                    ..UdLink::NONE
                }),
            }));
        }
        Ok(inbound)
    }
}
