// SPDX-License-Identifier: GPL-2.0

//! The UDP datagrams of a tunnel. `Documentation/cables.md` has their layout.

use crate::proto::{
    fabric::{lanes::DATA_VLS, Offer},
    wire::{Field, Malformed, RouteHeaders, BTH_LEN, ICRC_LEN, MAX_PACKET_LEN, VL15},
};

/// The letters "sib", and the format's version.
const MAGIC: u32 = 0x7369_6201;
const STATUS: u8 = 1;
const PACKET: u8 = 2;

const FORMAT: Field<u32> = Field::at(0, 32);
const KIND: Field<u8> = Field::at(32, 8);
const HOPS: Field<u8> = Field::at(40, 8);
const SESSION: Field<u32> = Field::at(64, 32);
const ECHO: Field<u32> = Field::at(96, 32);
/// The offer of a status, or the position of a packet.
const VALUE: Field<u32> = Field::at(128, 32);
const TOKEN_OFFSET: usize = 20;
/// LRH:PktLen, in words.
const PACKET_LEN: Field<u16> = Field::at(37, 11);

/// Bytes before the packet, or before the counts of a status.
pub const HEADER_LEN: usize = TOKEN_OFFSET + Token::MAX_LEN;
/// Bytes in a status.
pub const STATUS_LEN: usize = HEADER_LEN + 2 * size_of::<Counts>();
/// Bytes in the longest datagram.
pub const MAX_LEN: usize = HEADER_LEN + RouteHeaders::MAX_LEN + MAX_PACKET_LEN;

/// A running count of bytes for each data VL, which wraps.
pub type Counts = [u32; DATA_VLS as usize];

/// The word that both ends of a tunnel have been given, padded with zeros.
#[derive(Clone, Copy, Debug)]
pub struct Token([u8; Self::MAX_LEN]);

/// A datagram of a tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// The tunnel's token.
    pub token: Token,
    /// The sender's session, which changes whenever its link goes down.
    pub session: u32,
    /// The receiver's session as the sender knows it, or zero.
    pub echo: u32,
    /// The rest.
    pub content: Content<'a>,
}

/// What a datagram carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// A sign of life, with the state of the link and of its flow control.
    Status {
        /// What the sender's port offers.
        offer: Option<Offer>,
        /// The bytes that the sender has sent.
        sent: Counts,
        /// The receiver's bytes that have left the sender's buffer, or were lost.
        freed: Counts,
    },
    /// One InfiniBand packet.
    Packet {
        /// The bytes that have been sent on the packet's VL, its own included.
        position: u32,
        /// The queues that the packet has passed.
        hops: u8,
        /// The LRH and GRH.
        headers: RouteHeaders,
        /// The packet from its BTH to its ICRC.
        packet: &'a [u8],
    },
}

impl Token {
    /// The fewest characters in a token.
    pub const MIN_LEN: usize = 8;
    /// The most characters in a token.
    pub const MAX_LEN: usize = 32;

    /// Accepts a word of printable ASCII characters.
    pub fn new(word: &str) -> Option<Self> {
        let mut bytes = word.bytes();
        let is_valid = (Self::MIN_LEN..=Self::MAX_LEN).contains(&word.len())
            && bytes.clone().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| Self(core::array::from_fn(|_| bytes.next().unwrap_or(0))))
    }
}

/// The comparison takes as long wherever two tokens differ.
impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        let mut difference = 0;
        for (one, other) in self.0.iter().zip(&other.0) {
            difference = core::hint::black_box(difference | (one ^ other));
        }
        difference == 0
    }
}

impl Eq for Token {}

fn count_field(index: usize) -> Field<u32> {
    Field::at(index << 5, 32)
}

impl<'a> Message<'a> {
    /// Parses a datagram. A packet in it has valid route headers, and a length that they agree with.
    pub fn parse(datagram: &'a [u8]) -> Result<Self, Malformed> {
        let (header, rest) = datagram
            .split_first_chunk::<HEADER_LEN>()
            .ok_or(Malformed)?;
        let content = match (FORMAT.get(header), KIND.get(header)) {
            (MAGIC, STATUS) if datagram.len() == STATUS_LEN => {
                let counts = |first: u8| {
                    core::array::from_fn(|vl| count_field(usize::from(first) | vl).get(rest))
                };
                Content::Status {
                    offer: Offer::from_bits(VALUE.get(header)),
                    sent: counts(0),
                    freed: counts(DATA_VLS),
                }
            }
            (MAGIC, PACKET) => {
                let headers = RouteHeaders::parse(rest)?;
                let packet = rest.get(headers.encoded_len()..).ok_or(Malformed)?;
                if usize::from(PACKET_LEN.get(rest)) << 2 != rest.len()
                    || !(BTH_LEN + ICRC_LEN..=MAX_PACKET_LEN).contains(&packet.len())
                    || (DATA_VLS..VL15).contains(&headers.vl)
                {
                    return Err(Malformed);
                }
                Content::Packet {
                    position: VALUE.get(header),
                    hops: HOPS.get(header),
                    headers,
                    packet,
                }
            }
            _ => return Err(Malformed),
        };
        Ok(Self {
            token: Token(*header.last_chunk().ok_or(Malformed)?),
            session: Some(SESSION.get(header))
                .filter(|&session| session != 0)
                .ok_or(Malformed)?,
            echo: ECHO.get(header),
            content,
        })
    }

    /// Writes the datagram into `buffer` and returns it, if it fits.
    pub fn encode<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let (header, rest) = buffer.split_first_chunk_mut::<HEADER_LEN>()?;
        *header = [0; HEADER_LEN];
        *header.last_chunk_mut()? = self.token.0;
        FORMAT.set(header, MAGIC);
        SESSION.set(header, self.session);
        ECHO.set(header, self.echo);
        let len = match self.content {
            Content::Status { offer, sent, freed } => {
                KIND.set(header, STATUS);
                VALUE.set(header, Offer::to_bits(offer));
                for (index, count) in sent.into_iter().chain(freed).enumerate() {
                    count_field(index).set(rest, count);
                }
                STATUS_LEN - HEADER_LEN
            }
            Content::Packet {
                position,
                hops,
                headers,
                packet,
            } => {
                KIND.set(header, PACKET);
                HOPS.set(header, hops);
                VALUE.set(header, position);
                let start = headers.encode(packet.len(), rest.first_chunk_mut()?).len();
                let end = start.checked_add(packet.len())?;
                rest.get_mut(start..end)?.copy_from_slice(packet);
                end
            }
        };
        buffer.get(..HEADER_LEN.checked_add(len)?)
    }
}
