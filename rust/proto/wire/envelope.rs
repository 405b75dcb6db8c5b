// SPDX-License-Identifier: GPL-2.0

//! The IP and UDP headers around a RoCEv2 packet, and the ICRC, which covers parts of them.

use core::net::{Ipv4Addr, Ipv6Addr};

use super::{
    bytes::Writer,
    crc::{self, Crc32},
    Malformed, BTH_LEN, GRH_LEN, ICRC_LEN,
};

/// The UDP port that RoCEv2 packets go to.
pub const ROCE_PORT: u16 = 4791;

const UDP: u8 = 17;
const UDP_LEN: usize = 8;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
/// The ICRC starts with ones in place of the local route header that RoCE lacks.
const LRH_LEN: usize = 8;
const MAX_LEN: usize = 40 + UDP_LEN;

/// A port's address. An IPv4 address takes its IPv4-mapped form.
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
pub struct Addressing {
    /// The sender.
    pub source: Gid,
    /// The receiver, of the same IP version.
    pub destination: Gid,
    /// Spreads flows over the network's paths.
    pub source_port: u16,
    /// The IPv6 flow label.
    pub flow_label: u32,
    /// The traffic class, or type of service.
    pub traffic_class: u8,
    /// The hop limit, or time to live.
    pub hop_limit: u8,
}

/// The IP and UDP headers of one packet.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    network: Network,
    bytes: [u8; MAX_LEN],
}

impl Network {
    /// The version that `gid` belongs to.
    pub fn of(gid: &Gid) -> Self {
        match gid.to_ipv4_mapped() {
            Some(_) => Self::Ipv4,
            None => Self::Ipv6,
        }
    }

    /// Bytes in an [`Envelope`].
    pub const fn envelope_len(self) -> usize {
        match self {
            Self::Ipv4 => 20 + UDP_LEN,
            Self::Ipv6 => 40 + UDP_LEN,
        }
    }
}

impl Envelope {
    /// Bytes that hold any IP header, options included, and the UDP header after it.
    pub const MAX_HEADERS_LEN: usize = 60 + UDP_LEN;

    /// Whether an IP packet that starts with `headers` is for the RoCEv2 port.
    pub fn is_for_roce(headers: &[u8]) -> bool {
        let udp = match *headers {
            [first @ 0x40..=0x4f, _, _, _, _, _, _, _, _, UDP, ..] => usize::from(first & 0xf) << 2,
            [0x60..=0x6f, _, _, _, _, _, UDP, ..] => 40,
            _ => return false,
        };
        matches!(
            headers.get(udp..),
            Some(&[_, _, high, low, ..]) if u16::from_be_bytes([high, low]) == ROCE_PORT
        )
    }

    /// Headers whose lengths, IPv4 identification and checksums are zero.
    pub fn new(addressing: &Addressing) -> Self {
        let mut bytes = [0; MAX_LEN];
        let mut to = Writer::new(&mut bytes);
        let Addressing {
            source,
            destination,
            traffic_class,
            hop_limit,
            ..
        } = *addressing;
        let network = match source.to_ipv4_mapped().zip(destination.to_ipv4_mapped()) {
            Some((source, destination)) => {
                to.bytes([IPV4_WITHOUT_OPTIONS, traffic_class, 0, 0, 0, 0]);
                to.u16(DONT_FRAGMENT);
                to.bytes([hop_limit, UDP, 0, 0]);
                to.bytes(source.octets());
                to.bytes(destination.octets());
                Network::Ipv4
            }
            None => {
                let flow_label = addressing.flow_label & 0xf_ffff;
                to.u32((6 << 28) | (u32::from(traffic_class) << 20) | flow_label);
                to.bytes([0, 0, UDP, hop_limit]);
                to.bytes(source.octets());
                to.bytes(destination.octets());
                Network::Ipv6
            }
        };
        to.u16(addressing.source_port);
        to.u16(ROCE_PORT);
        Self { network, bytes }
    }

    /// Takes the headers that a received packet starts with. RoCEv2 allows no IPv4 options.
    pub fn parse(headers: &[u8]) -> Result<Self, Malformed> {
        let network = match *headers {
            [IPV4_WITHOUT_OPTIONS, ..] => Network::Ipv4,
            [0x60..=0x6f, ..] => Network::Ipv6,
            _ => return Err(Malformed),
        };
        let headers = headers.get(..network.envelope_len()).ok_or(Malformed)?;
        let mut bytes = [0; MAX_LEN];
        bytes
            .get_mut(..headers.len())
            .ok_or(Malformed)?
            .copy_from_slice(headers);
        Ok(Self { network, bytes })
    }

    /// The version of IP.
    pub fn network(&self) -> Network {
        self.network
    }

    /// The headers as they go on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes
            .get(..self.network.envelope_len())
            .unwrap_or_default()
    }

    /// The sender's address.
    pub fn source(&self) -> Gid {
        match self.network {
            Network::Ipv4 => Ipv4Addr::from(self.field(12)).to_ipv6_mapped(),
            Network::Ipv6 => Gid::from(self.field::<16>(8)),
        }
    }

    /// The receiver's address.
    pub fn destination(&self) -> Gid {
        match self.network {
            Network::Ipv4 => Ipv4Addr::from(self.field(16)).to_ipv6_mapped(),
            Network::Ipv6 => Gid::from(self.field::<16>(24)),
        }
    }

    /// The bytes that follow the UDP header, according to that header.
    pub fn payload_len(&self) -> Option<usize> {
        let offset = match self.network {
            Network::Ipv4 => 24,
            Network::Ipv6 => 44,
        };
        usize::from(u16::from_be_bytes(self.field(offset))).checked_sub(UDP_LEN)
    }

    /// The headers that segmentation gives to the packet at `index` of a burst, of `len` bytes.
    pub fn segment(&self, index: u16, len: usize) -> Self {
        let mut segment = *self;
        let udp_len = len.wrapping_add(UDP_LEN) as u16;
        match self.network {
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

    /// What a received datagram starts with: the IPv6 header, or zeros and then the IPv4 header.
    pub fn grh(&self) -> [u8; GRH_LEN] {
        if self.network == Network::Ipv6 {
            return self.field(0);
        }
        // An aggregate's checksum does not fit its segments.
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

    /// Writes the ICRC into the last bytes of `packet`, which starts with its BTH.
    pub fn seal<C: Crc32>(&self, packet: &mut [u8]) {
        if let Some((covered, icrc)) = packet.split_last_chunk_mut() {
            *icrc = self.icrc::<C>(covered).unwrap_or_default();
        }
    }

    /// Whether `packet`, from BTH to ICRC, has the right ICRC for these headers.
    pub fn verifies<C: Crc32>(&self, packet: &[u8]) -> bool {
        packet
            .split_last_chunk()
            .is_some_and(|(covered, icrc)| self.icrc::<C>(covered) == Some(*icrc))
    }

    /// The CRC of the packet with ones in every field that a router may change.
    fn icrc<C: Crc32>(&self, covered: &[u8]) -> Option<[u8; ICRC_LEN]> {
        let (bth, rest) = covered.split_first_chunk::<BTH_LEN>()?;
        let mut prefix = [0; LRH_LEN + MAX_LEN + BTH_LEN];
        let mut to = Writer::new(&mut prefix);
        to.bytes([0xff; LRH_LEN]);
        match self.network {
            Network::Ipv4 => to.bytes(masked(self.field::<28>(0), &[1, 8, 10, 11, 26, 27])),
            Network::Ipv6 => {
                let mut headers = masked(self.bytes, &[1, 2, 3, 7, 46, 47]);
                headers[0] |= 0x0f;
                to.bytes(headers);
            }
        }
        to.bytes(masked(*bth, &[4]));
        let len = to.len;
        let crc = crc::update::<C>(crc::update::<C>(!0, prefix.get(..len)?), rest);
        Some((!crc).to_le_bytes())
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        let field = self.bytes.get(offset..).and_then(<[u8]>::first_chunk);
        field.copied().unwrap_or([0; N])
    }

    fn set(&mut self, offset: usize, value: u16) {
        Writer::new(self.bytes.get_mut(offset..).unwrap_or_default()).u16(value);
    }
}

fn masked<const N: usize>(mut bytes: [u8; N], offsets: &[usize]) -> [u8; N] {
    for &offset in offsets {
        if let Some(byte) = bytes.get_mut(offset) {
            *byte = 0xff;
        }
    }
    bytes
}
