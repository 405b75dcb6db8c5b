// SPDX-License-Identifier: GPL-2.0

//! The performance management agent (PMA), which answers MADs that read or reset a port's counters.

use super::{
    mad::{Mad, Refused, ATTRIBUTE},
    Field,
};

const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
/// The AttributeID of PortRcvErrorDetails.
const RECEIVE_ERROR_DETAILS: u16 = 0x0015;
/// The AttributeID of PortXmitDiscardDetails.
const DISCARD_DETAILS: u16 = 0x0016;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;

const DATA_OFFSET: usize = 64;
/// ClassPortInfo:BaseVersion and ClassVersion.
const VERSIONS: Field<u16> = Field::at(0, 16);
/// ClassPortInfo:CapabilityMask.
const CAPABILITIES: Field<u16> = Field::at(16, 16);
/// IsExtendedWidthSupported: the PMA has PortCountersExtended, with its unicast and multicast
/// counters.
const EXTENDED_WIDTH: u16 = 1 << 9;
/// The capability bit for PortCounters:PortXmitWait.
const TRANSMIT_WAIT: u16 = 1 << 12;
/// PortSelect, which has the same place in every attribute with counters.
const PORT_SELECT: Field<u8> = Field::at(8, 8);

/// A counter that the PMA reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmaCounter {
    /// SymbolErrorCounter: packets that a fault rule has damaged on the cable.
    SymbolErrors,
    /// PortXmitConstraintErrors: packets that partition enforcement has kept from leaving.
    XmitConstraintErrors,
    /// PortVLMappingErrors: the PortRcvSwitchRelayErrors whose SL maps to VL15.
    VlMappingErrors,
    /// PortSwHOQLifetimeLimitDiscards: the PortXmitDiscards that waited for longer than HOQLife.
    LifetimeDiscards,
    /// LinkDownedCounter: times that the link went down.
    LinkDowned,
    /// PortRcvErrors: packets that arrived damaged, for another address, or before the port was
    /// ready.
    RcvErrors,
    /// PortRcvSwitchRelayErrors: packets that a switch had no route for, or found in a loop.
    RcvSwitchRelayErrors,
    /// PortXmitDiscards: packets that could not leave.
    XmitDiscards,
    /// PortRcvConstraintErrors: packets that arrived with a wrong P_Key.
    RcvConstraintErrors,
    /// VL15Dropped: MADs that the port's host or the embedded SM did not take. The specification
    /// counts only SMPs, but softib counts GMPs too.
    Vl15Dropped,
    /// PortLocalPhysicalErrors: the PortRcvErrors with a wrong ICRC.
    LocalPhysicalErrors,
    /// PortMalformedPacketErrors: the PortRcvErrors with a wrong DLID or DGID, or that came before
    /// the port was ready.
    MalformedPacketErrors,
    /// PortDLIDMappingErrors: the PortRcvSwitchRelayErrors with no usable entry in the LFT or MFT.
    DlidMappingErrors,
    /// PortLoopingErrors: the PortRcvSwitchRelayErrors that would have left by their input port, or
    /// that had passed the switch before.
    LoopingErrors,
    /// PortInactiveDiscards: the PortXmitDiscards that PortInfo:PortState did not let out.
    InactiveDiscards,
    /// PortNeighborMTUDiscards: the PortXmitDiscards that were too long for PortInfo:NeighborMTU.
    NeighborMtuDiscards,
    /// PortXmitWait: microseconds in which the port had packets to send, and no credits for them.
    XmitWait,
    /// PortXmitData: data sent, in words of four bytes.
    XmitData,
    /// PortRcvData: data received, in words of four bytes.
    RcvData,
    /// PortXmitPkts: packets sent.
    XmitPkts,
    /// PortRcvPkts: packets received.
    RcvPkts,
    /// PortUnicastXmitPkts: packets sent whose DLID is not an MLID.
    UnicastXmitPkts,
    /// PortUnicastRcvPkts: packets received whose DLID is not an MLID.
    UnicastRcvPkts,
    /// PortMulticastXmitPkts: packets sent to an MLID.
    MulticastXmitPkts,
    /// PortMulticastRcvPkts: packets received for an MLID.
    MulticastRcvPkts,
}

/// The counters of one port. The PMA reports all ones for a value that is too large for its field
/// (IBA 16.1.3.5).
pub trait PmaCounters {
    /// Returns the value of `counter`.
    fn get(&self, counter: PmaCounter) -> u64;
    /// Sets `counter` to zero.
    fn reset(&mut self, counter: PmaCounter);
}

/// Counters that have a single owner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortCounters([u64; PmaCounter::MulticastRcvPkts as usize + 1]);

/// A counter's field in an attribute, and the bit of CounterSelect or CounterSelect2 by which a Set
/// resets it.
type Place = (PmaCounter, Field<u64>, Field<bool>);

const fn place(counter: PmaCounter, offset: usize, width: u32, select: usize) -> Place {
    (
        counter,
        Field::at(offset, width),
        Field::at(31usize.wrapping_sub(select), 1),
    )
}

/// The counters of PortCounters (IBA 16.1.3.5). Those that are not listed read as zero.
const BASIC_COUNTERS: &[Place] = &[
    place(PmaCounter::SymbolErrors, 32, 16, 0),
    place(PmaCounter::LinkDowned, 56, 8, 2),
    place(PmaCounter::RcvErrors, 64, 16, 3),
    place(PmaCounter::RcvSwitchRelayErrors, 96, 16, 5),
    place(PmaCounter::XmitDiscards, 112, 16, 6),
    place(PmaCounter::XmitConstraintErrors, 128, 8, 7),
    place(PmaCounter::RcvConstraintErrors, 136, 8, 8),
    place(PmaCounter::Vl15Dropped, 176, 16, 11),
    place(PmaCounter::XmitData, 192, 32, 12),
    place(PmaCounter::RcvData, 224, 32, 13),
    place(PmaCounter::XmitPkts, 256, 32, 14),
    place(PmaCounter::RcvPkts, 288, 32, 15),
    (PmaCounter::XmitWait, Field::at(320, 32), Field::at(151, 1)),
];

/// The counters of PortRcvErrorDetails (IBA 16.1.4.1).
const RECEIVE_DETAILS: &[Place] = &[
    place(PmaCounter::LocalPhysicalErrors, 32, 16, 0),
    place(PmaCounter::MalformedPacketErrors, 48, 16, 1),
    place(PmaCounter::DlidMappingErrors, 80, 16, 3),
    place(PmaCounter::VlMappingErrors, 96, 16, 4),
    place(PmaCounter::LoopingErrors, 112, 16, 5),
];

/// The counters of PortXmitDiscardDetails (IBA 16.1.4.2).
const TRANSMIT_DETAILS: &[Place] = &[
    place(PmaCounter::InactiveDiscards, 32, 16, 0),
    place(PmaCounter::NeighborMtuDiscards, 48, 16, 1),
    place(PmaCounter::LifetimeDiscards, 80, 16, 3),
];

/// The counters of PortCountersExtended (IBA 16.1.4.11).
const EXTENDED_COUNTERS: &[Place] = &[
    place(PmaCounter::XmitData, 64, 64, 0),
    place(PmaCounter::RcvData, 128, 64, 1),
    place(PmaCounter::XmitPkts, 192, 64, 2),
    place(PmaCounter::RcvPkts, 256, 64, 3),
    place(PmaCounter::UnicastXmitPkts, 320, 64, 4),
    place(PmaCounter::UnicastRcvPkts, 384, 64, 5),
    place(PmaCounter::MulticastXmitPkts, 448, 64, 6),
    place(PmaCounter::MulticastRcvPkts, 512, 64, 7),
];

impl PmaCounter {
    /// Returns the counter of PortCounters that this one is a detail of.
    #[inline]
    pub fn total(self) -> Option<Self> {
        match self {
            Self::LocalPhysicalErrors | Self::MalformedPacketErrors => Some(Self::RcvErrors),
            Self::DlidMappingErrors | Self::VlMappingErrors | Self::LoopingErrors => {
                Some(Self::RcvSwitchRelayErrors)
            }
            Self::InactiveDiscards | Self::NeighborMtuDiscards | Self::LifetimeDiscards => {
                Some(Self::XmitDiscards)
            }
            _ => None,
        }
    }
}

impl PortCounters {
    /// Adds to `counter` and, if that is a detail, to its total in PortCounters.
    pub fn add(&mut self, counter: PmaCounter, amount: u64) {
        for counter in [Some(counter), counter.total()].into_iter().flatten() {
            if let Some(value) = self.0.get_mut(counter as usize) {
                *value = value.saturating_add(amount);
            }
        }
    }
}

impl PmaCounters for PortCounters {
    fn get(&self, counter: PmaCounter) -> u64 {
        self.0.get(counter as usize).copied().unwrap_or(0)
    }

    fn reset(&mut self, counter: PmaCounter) {
        if let Some(value) = self.0.get_mut(counter as usize) {
            *value = 0;
        }
    }
}

/// Returns PortSelect: the port that a request to the PMA asks about.
pub fn selected_port(request: &Mad) -> u8 {
    PORT_SELECT.get(&request.0[DATA_OFFSET..])
}

/// Answers a request to the PMA in place. `counters` belong to the [selected port](selected_port),
/// if that exists.
///
/// A Set resets the counters that CounterSelect names. PortCounters and PortCountersExtended show
/// the same traffic counters, so a reset through either attribute clears both. AllPortSelect is not
/// supported.
pub fn answer(mad: &mut Mad, counters: Option<&mut impl PmaCounters>) {
    let (request, attribute) = (*mad, mad.get(ATTRIBUTE));
    let data = &mut mad.0[DATA_OFFSET..];
    data.fill(0);
    let outcome = request.sets().and_then(|resets| {
        let places = match attribute {
            CLASS_PORT_INFO if !resets => {
                VERSIONS.set(data, 0x0101);
                CAPABILITIES.set(data, EXTENDED_WIDTH | TRANSMIT_WAIT);
                return Ok(());
            }
            PORT_COUNTERS => BASIC_COUNTERS,
            RECEIVE_ERROR_DETAILS => RECEIVE_DETAILS,
            DISCARD_DETAILS => TRANSMIT_DETAILS,
            PORT_COUNTERS_EXTENDED => EXTENDED_COUNTERS,
            _ => return Err(Refused::UnknownAttribute),
        };
        let counters = counters.ok_or(Refused::InvalidValue)?;
        PORT_SELECT.set(data, selected_port(&request));
        for &(counter, field, selected) in places {
            if resets && selected.get(&request.0[DATA_OFFSET..]) {
                counters.reset(counter);
            }
            field.set_saturating(data, counters.get(counter));
        }
        Ok(())
    });
    mad.respond(outcome);
}
