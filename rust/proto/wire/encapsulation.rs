// SPDX-License-Identifier: GPL-2.0

//! The headers that come before the BTH, on either link layer.

use super::{Gid, Icrc, IpUdpHeaders, Lid, RouteHeaders};

/// The headers that a link puts before the BTH.
#[derive(Clone, Copy, Debug)]
pub enum Encapsulation {
    /// The IP and UDP headers of RoCEv2.
    Ip(IpUdpHeaders),
    /// The LRH, and any GRH, of native InfiniBand.
    Fabric(RouteHeaders),
}

impl Encapsulation {
    /// Returns the DGID if there is one, and the DLID, which is zero on RoCE.
    pub fn destination(&self) -> (Option<Gid>, Lid) {
        match self {
            Self::Ip(ip_udp) => (Some(ip_udp.destination()), Lid(0)),
            Self::Fabric(headers) => (headers.grh.map(|grh| grh.dgid), headers.dlid),
        }
    }

    /// Returns whether these headers come from where packets with the headers `outward` go: by
    /// their GIDs for RoCE, and by their SLID in the fabric (IBA 9.6.1.5).
    #[inline]
    pub fn answers(&self, outward: &Self) -> bool {
        match (outward, self) {
            (Self::Ip(outward), Self::Ip(inward)) => outward.is_reverse_of(inward),
            (Self::Fabric(outward), Self::Fabric(inward)) => outward.dlid == inward.slid,
            _ => false,
        }
    }

    /// Does as [`Self::answers`], but in the fabric also compares the GIDs, and the low `lmc`
    /// bits of the DLID with the path bits in the SLID of `outward`.
    pub fn mirrors(&self, outward: &Self, lmc: u8) -> bool {
        self.answers(outward)
            && match (outward, self) {
                (Self::Fabric(outward), Self::Fabric(inward)) => {
                    (outward.slid.0 ^ inward.dlid.0).trailing_zeros() >= lmc.into()
                        && outward.grh.map(|grh| (grh.sgid, grh.dgid))
                            == inward.grh.map(|grh| (grh.dgid, grh.sgid))
                }
                _ => true,
            }
    }

    /// Returns whether the packets have a CE mark.
    #[inline]
    pub fn is_marked(&self) -> bool {
        matches!(self, Self::Ip(ip_udp) if ip_udp.is_marked())
    }

    /// Returns the headers of the packet at `index` of a train, which has `len` bytes from BTH to
    /// ICRC.
    pub fn segment(&self, index: u16, len: usize) -> Self {
        match self {
            Self::Ip(ip_udp) => Self::Ip(ip_udp.segment(index, len)),
            Self::Fabric(_) => *self,
        }
    }

    /// Prepares the ICRCs of a train's packets of `len` bytes. softib computes none in the fabric.
    #[inline]
    pub fn icrc(&self, len: usize) -> Option<Icrc> {
        match self {
            Self::Ip(ip_udp) => Some(Icrc::new(ip_udp, len)),
            Self::Fabric(_) => None,
        }
    }

    /// Returns the bytes of the headers before a packet of `len` bytes, using `buffer` if need be.
    pub fn encode<'a>(
        &'a self,
        len: usize,
        buffer: &'a mut [u8; RouteHeaders::MAX_LEN],
    ) -> &'a [u8] {
        match self {
            Self::Ip(ip_udp) => ip_udp.as_bytes(),
            Self::Fabric(route_headers) => route_headers.encode(len, buffer),
        }
    }
}
