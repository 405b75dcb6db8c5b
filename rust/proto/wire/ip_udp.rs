// SPDX-License-Identifier: GPL-2.0

//! The IP and UDP headers around a RoCEv2 packet.

use core::net::{Ipv4Addr, Ipv6Addr};

use super::{bytes::Writer, Malformed, GRH_LEN};

/// The UDP port that RoCEv2 packets go to.
pub const ROCE_PORT: u16 = 4791;
/// Room for the headers and the ICRC of any packet. `rdma_rxe` leaves as much, so both drivers
/// derive the same MTU from a netdev's.
pub const ROCE_OVERHEAD: u32 = 80;

const UDP: u8 = 17;
const UDP_LEN: usize = 8;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;

/// The ECN field of the traffic class, and two of its values (RFC 3168).
const ECN: u8 = 0b11;
const ECT_0: u8 = 0b10;
const CE: u8 = 0b11;

const IPV4_LEN: usize = 20 + UDP_LEN;
const MAX_LEN: usize = 40 + UDP_LEN;

/// A GID. In RoCEv2, the GID of an IPv4 address is its IPv4-mapped form.
pub type Gid = Ipv6Addr;

/// The version of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// IPv4.
    Ipv4,
    /// IPv6.
    Ipv6,
}

/// What a sender puts in the IP and UDP headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpFlow {
    /// The SGID.
    pub source: Gid,
    /// The DGID, of the same IP version as the SGID.
    pub destination: Gid,
    /// The UDP source port, which spreads flows over the network's paths.
    pub source_port: u16,
    /// The IPv6 flow label.
    pub flow_label: u32,
    /// The traffic class, or type of service.
    pub traffic_class: u8,
    /// The hop limit, or time to live.
    pub hop_limit: u8,
}

/// The IP and UDP headers of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(8))]
pub struct IpUdpHeaders {
    bytes: [u8; MAX_LEN],
}

/// Returns `traffic_class` with ECT(0), unless it is ECN-capable already. Only a router may set CE.
pub fn ecn_capable(traffic_class: u8) -> u8 {
    match traffic_class & ECN {
        0 | CE => (traffic_class & !ECN) | ECT_0,
        _ => traffic_class,
    }
}

impl Network {
    /// Returns the version of IP that `gid` belongs to.
    pub fn of(gid: &Gid) -> Self {
        match gid.to_ipv4_mapped() {
            Some(_) => Self::Ipv4,
            None => Self::Ipv6,
        }
    }

    /// Returns the length of the IP and UDP headers together.
    pub const fn headers_len(self) -> usize {
        match self {
            Self::Ipv4 => IPV4_LEN,
            Self::Ipv6 => MAX_LEN,
        }
    }
}

impl IpUdpHeaders {
    /// Bytes in the IPv6 and UDP headers, which are the longer pair.
    pub const MAX_LEN: usize = MAX_LEN;

    /// Builds the headers of `flow`, with zeros for the lengths, the IPv4 identification and the
    /// checksums.
    pub fn new(flow: &UdpFlow) -> Self {
        let mut bytes = [0; MAX_LEN];
        let mut to = Writer::new(&mut bytes);
        let UdpFlow {
            source,
            destination,
            traffic_class,
            hop_limit,
            ..
        } = *flow;
        match source.to_ipv4_mapped().zip(destination.to_ipv4_mapped()) {
            Some((source, destination)) => {
                to.bytes([IPV4_WITHOUT_OPTIONS, traffic_class, 0, 0, 0, 0]);
                to.u16(DONT_FRAGMENT);
                to.bytes([hop_limit, UDP, 0, 0]);
                to.bytes(source.octets());
                to.bytes(destination.octets());
            }
            None => {
                let flow_label = flow.flow_label & 0xf_ffff;
                to.u32((6 << 28) | (u32::from(traffic_class) << 20) | flow_label);
                to.bytes([0, 0, UDP, hop_limit]);
                to.bytes(source.octets());
                to.bytes(destination.octets());
            }
        }
        to.u16(flow.source_port);
        to.u16(ROCE_PORT);
        Self { bytes }
    }

    /// Parses the headers that a received packet starts with. RoCEv2 allows no IPv4 options.
    #[inline]
    pub fn parse(headers: &[u8]) -> Result<Self, Malformed> {
        let bytes = match *headers {
            [IPV4_WITHOUT_OPTIONS, ..] => headers.first_chunk::<IPV4_LEN>().map(|headers| {
                let mut bytes = [0; MAX_LEN];
                bytes[..IPV4_LEN].copy_from_slice(headers);
                bytes
            }),
            [0x60..=0x6f, ..] => headers.first_chunk().copied(),
            _ => None,
        };
        bytes.map(|bytes| Self { bytes }).ok_or(Malformed)
    }

    /// Returns the version of IP.
    #[inline]
    pub fn network(&self) -> Network {
        match self.bytes[0] {
            IPV4_WITHOUT_OPTIONS => Network::Ipv4,
            _ => Network::Ipv6,
        }
    }

    /// Returns the headers as they go on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes
            .get(..self.network().headers_len())
            .unwrap_or_default()
    }

    /// Returns the source address, as the SGID.
    pub fn source(&self) -> Gid {
        match self.network() {
            Network::Ipv4 => Ipv4Addr::from(self.field(12)).to_ipv6_mapped(),
            Network::Ipv6 => Gid::from(self.field::<16>(8)),
        }
    }

    /// Returns the destination address, as the DGID.
    pub fn destination(&self) -> Gid {
        match self.network() {
            Network::Ipv4 => Ipv4Addr::from(self.field(16)).to_ipv6_mapped(),
            Network::Ipv6 => Gid::from(self.field::<16>(24)),
        }
    }

    /// Returns whether these headers have the addresses of `other`, with source and destination
    /// swapped.
    #[inline]
    pub fn is_reverse_of(&self, other: &Self) -> bool {
        match (self.network(), other.network()) {
            (Network::Ipv4, Network::Ipv4) => {
                (self.field::<4>(12), self.field::<4>(16)) == (other.field(16), other.field(12))
            }
            (Network::Ipv6, Network::Ipv6) => {
                let address = |of: &Self, offset| u128::from_ne_bytes(of.field(offset));
                (address(self, 8), address(self, 24)) == (address(other, 24), address(other, 8))
            }
            _ => false,
        }
    }

    /// Returns whether the packet has a CE mark, by which the network reports congestion.
    #[inline]
    pub fn is_marked(&self) -> bool {
        let mark = match self.network() {
            Network::Ipv4 => CE,
            Network::Ipv6 => CE << 4,
        };
        self.bytes[1] & mark == mark
    }

    /// Returns the length of the UDP payload, according to the UDP header.
    pub fn payload_len(&self) -> Option<usize> {
        let offset = match self.network() {
            Network::Ipv4 => 24,
            Network::Ipv6 => 44,
        };
        usize::from(u16::from_be_bytes(self.field(offset))).checked_sub(UDP_LEN)
    }

    /// Returns the headers with this identification, which only IPv4 has.
    pub fn with_id(mut self, id: u16) -> Self {
        if self.network() == Network::Ipv4 {
            self.set(4, id);
        }
        self
    }

    /// Returns the headers that GSO gives to the packet at `index` of a train, which has `len`
    /// bytes from BTH to ICRC.
    #[inline]
    pub fn segment(&self, index: u16, len: usize) -> Self {
        let mut segment = *self;
        let udp_len = len.wrapping_add(UDP_LEN) as u16;
        match self.network() {
            Network::Ipv4 => {
                let id = u16::from_be_bytes(self.field(4)).wrapping_add(index);
                segment.set(2, udp_len.wrapping_add(20));
                segment.set(4, id);
                segment.set(24, udp_len);
            }
            Network::Ipv6 => {
                segment.set(4, udp_len);
                segment.set(44, udp_len);
            }
        }
        segment
    }

    /// Returns what takes the GRH's place in a UD receive buffer: the IPv6 header, or 20 zeros and
    /// then the IPv4 header.
    pub fn grh(&self) -> [u8; GRH_LEN] {
        if self.network() == Network::Ipv6 {
            return self.field(0);
        }
        // The IPv4 checksum of a whole train is wrong for its segments, so compute it anew.
        let mut header = *self;
        header.set(10, 0);
        let words = (0..20)
            .step_by(2)
            .map(|offset| u16::from_be_bytes(header.field(offset)));
        let sum = words.fold(0, |sum: u16, word| {
            let (sum, carry) = sum.overflowing_add(word);
            sum.wrapping_add(carry.into())
        });
        header.set(10, !sum);

        let mut grh = [0; GRH_LEN];
        let mut to = Writer::new(&mut grh);
        to.bytes([0; 20]);
        to.bytes(header.field::<20>(0));
        grh
    }

    #[inline]
    pub(super) fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        let field = self.bytes.get(offset..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    #[inline]
    fn set(&mut self, offset: usize, value: u16) {
        Writer::new(self.bytes.get_mut(offset..).unwrap_or_default()).u16(value);
    }
}
