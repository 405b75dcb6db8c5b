// SPDX-License-Identifier: GPL-2.0

//! What all packets for one peer have in common, on either kind of link.

use super::{Frames, Wrapping};
use crate::{
    driver::{counters::PortCounters, fabric::FabricWay, hca::Hca, roce::IpWay},
    proto::counter::Counter,
    sys::net::{SendOptions, Unsent},
};

pub(super) enum Way {
    Ip(IpWay),
    Fabric(FabricWay),
}

impl Way {
    /// Hands packets to the link.
    #[inline(always)]
    pub(super) fn emit(
        &self,
        hca: &Hca,
        counters: PortCounters<'_>,
        frames: &impl Frames,
        options: SendOptions<'_>,
    ) -> Result<(), Unsent> {
        let is_multicast = match self {
            Self::Ip(way) => way.emit(hca, frames, options).map(|()| way.is_multicast()),
            Self::Fabric(way) => way.emit(hca, frames).map(|()| way.is_multicast()),
        }?;
        let packets = frames.indices().len();
        counters.add_sent(packets, frames.len());
        if is_multicast {
            counters.add(Counter::SentMulticast, packets);
        }
        Ok(())
    }

    /// Follows a change of route. See [`IpWay::refresh`].
    #[inline]
    pub(super) fn refresh(&mut self) {
        if let Self::Ip(way) = self {
            way.refresh();
        }
    }

    /// The headers of the packet at `index` of a burst, which has `len` bytes.
    pub(super) fn wrapping(&self, hca: &Hca, index: u16, len: usize) -> Option<Wrapping> {
        match self {
            Self::Ip(way) => Some(Wrapping::Ip(way.envelope(index, len))),
            Self::Fabric(way) => way.routing(hca).map(Wrapping::Fabric),
        }
    }

    pub(super) fn is_wire(&self) -> bool {
        matches!(self, Self::Ip(way) if way.is_wire())
    }

    /// The same way, for a packet that goes by itself.
    pub(super) fn fork(&self) -> Self {
        match self {
            Self::Ip(way) => Self::Ip(way.fork()),
            Self::Fabric(way) => Self::Fabric(*way),
        }
    }
}
