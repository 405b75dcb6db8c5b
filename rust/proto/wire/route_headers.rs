// SPDX-License-Identifier: GPL-2.0

//! The local and global route headers (LRH and GRH) of a native InfiniBand packet.

use super::{
    bytes::{Reader, Writer},
    Gid, Malformed, GRH_LEN,
};

const LRH_LEN: usize = 8;
/// The virtual lane of SMPs, which has no flow control.
pub const VL15: u8 = 15;
/// LRH:LNH when the BTH follows.
const NEXT_IS_BTH: u8 = 2;
/// LRH:LNH when a GRH follows.
const NEXT_IS_GRH: u8 = 3;
/// GRH:NxtHdr when the BTH follows (IBA C8-7).
const GRH_NEXT_IS_BTH: u8 = 0x1b;

/// A local identifier (LID): the address of a port or a multicast group within its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lid(pub u16);

/// The fields of a global route header (GRH).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grh {
    /// GRH:SGID.
    pub sgid: Gid,
    /// GRH:DGID, which is an MGID in a multicast packet.
    pub dgid: Gid,
    /// GRH:FlowLabel.
    pub flow_label: u32,
    /// GRH:TClass.
    pub traffic_class: u8,
    /// GRH:HopLmt.
    pub hop_limit: u8,
}

/// The fields of a packet's LRH, and its GRH if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteHeaders {
    /// LRH:SLID.
    pub slid: Lid,
    /// LRH:DLID, which is an MLID in a multicast packet.
    pub dlid: Lid,
    /// LRH:SL, the service level.
    pub sl: u8,
    /// LRH:VL, the virtual lane on the link that the packet has last taken.
    pub vl: u8,
    /// The GRH, if the packet has one.
    pub grh: Option<Grh>,
}

impl Lid {
    /// The permissive LID, which addresses whichever port receives the packet.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The lowest multicast LID (MLID).
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    /// Returns whether this is a unicast LID. LID 0 is reserved, and is not one.
    pub fn is_unicast(self) -> bool {
        (1..Self::FIRST_MULTICAST.0).contains(&self.0)
    }

    /// Returns whether this is an MLID.
    pub fn is_multicast(self) -> bool {
        (Self::FIRST_MULTICAST..Self::PERMISSIVE).contains(&self)
    }
}

impl Grh {
    /// Returns the GRH for a packet that has `len` bytes from BTH to ICRC.
    pub fn encode(&self, len: usize) -> [u8; GRH_LEN] {
        let mut bytes = [0; GRH_LEN];
        let mut to = Writer::new(&mut bytes);
        to.u32((6 << 28) | (u32::from(self.traffic_class) << 20) | (self.flow_label & 0xf_ffff));
        to.u16(len as u16);
        to.bytes([GRH_NEXT_IS_BTH, self.hop_limit]);
        to.bytes(self.sgid.octets());
        to.bytes(self.dgid.octets());
        bytes
    }

    fn read(from: &mut Reader<'_>) -> Result<Self, Malformed> {
        let first = from.u32()?;
        let [_, _, _, hop_limit] = from.bytes()?;
        Ok(Self {
            sgid: from.bytes::<16>()?.into(),
            dgid: from.bytes::<16>()?.into(),
            flow_label: first & 0xf_ffff,
            traffic_class: (first >> 20) as u8,
            hop_limit,
        })
    }
}

impl RouteHeaders {
    /// Bytes in an LRH and a GRH together.
    pub const MAX_LEN: usize = LRH_LEN + GRH_LEN;

    /// Returns whether the packet is on VL15, which only QP0 uses.
    pub fn is_vl15(&self) -> bool {
        self.vl == VL15
    }

    /// Returns the number of bytes that [`Self::encode`] writes.
    pub fn encoded_len(&self) -> usize {
        self.grh.map_or(LRH_LEN, |_| Self::MAX_LEN)
    }

    /// Writes the headers before a packet that has `len` bytes from its BTH to its ICRC.
    pub fn encode<'a>(&self, len: usize, into: &'a mut [u8; Self::MAX_LEN]) -> &'a [u8] {
        let next = self.grh.map_or(NEXT_IS_BTH, |_| NEXT_IS_GRH);
        let mut to = Writer::new(into);
        to.bytes([self.vl << 4, (self.sl << 4) | next]);
        to.u16(self.dlid.0);
        to.u16((self.encoded_len().saturating_add(len) / 4) as u16);
        to.u16(self.slid.0);
        if let Some(grh) = self.grh {
            to.bytes(grh.encode(len));
        }
        into.get(..self.encoded_len()).unwrap_or_default()
    }

    /// Parses the LRH, and any GRH, that a packet starts with. Raw packets are refused.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let [lane, level, a, b, _, _, c, d] = from.bytes()?;
        Ok(Self {
            slid: Lid(u16::from_be_bytes([c, d])),
            dlid: Lid(u16::from_be_bytes([a, b])),
            sl: level >> 4,
            vl: lane >> 4,
            grh: match level & 3 {
                NEXT_IS_BTH => None,
                NEXT_IS_GRH => Some(Grh::read(&mut from)?),
                _ => return Err(Malformed),
            },
        })
    }

    /// Returns the headers for a reply, with the LIDs and the GIDs swapped.
    pub fn reversed(&self) -> Self {
        Self {
            slid: self.dlid,
            dlid: self.slid,
            grh: self.grh.map(|grh| Grh {
                sgid: grh.dgid,
                dgid: grh.sgid,
                ..grh
            }),
            ..*self
        }
    }
}
