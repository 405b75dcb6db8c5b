// SPDX-License-Identifier: GPL-2.0

//! Virtual lanes (VLs): the SL-to-VL mapping, and the arbiter that shares a link between them.

/// The number of data VLs.
pub const DATA_VLS: u8 = 8;
/// The value of VLCap and OperationalVLs for VL0 to VL7.
pub const EIGHT_VLS: u8 = 4;
/// The SLtoVLMappingTable at power-on, with SL0 in the top four bits: each SL modulo eight.
pub const DEFAULT_SL_TO_VL: u64 = 0x0123_4567_0123_4567;
/// The AttributeModifier that sets a switch's SLtoVLMappingTables for all input and output ports.
pub const ALL_PAIRS: u32 = 0x3_0000;

/// The block of a VLArbitrationTable that has the first entries of low priority.
pub const LOW_BLOCK: u32 = 1;
/// The block that has those of high priority.
pub const HIGH_BLOCK: u32 = 3;
/// The entries in each priority's half of a VLArbitrationTable.
pub const ARBITRATION_ENTRIES: usize = 8;
/// The low-priority half at power-on, as pairs of a VL and a weight. The other half is empty.
pub const DEFAULT_ARBITRATION: ArbitrationTable =
    [0, 64, 1, 64, 2, 64, 3, 64, 4, 64, 5, 64, 6, 64, 7, 64];

/// The bytes for each unit of weight.
const WEIGHT_UNIT: i32 = 64;
/// The bytes for each unit of VLHighLimit.
const HIGH_LIMIT_UNIT: u32 = 4096;
const NO_HIGH_LIMIT: u8 = 255;

/// One priority's half of a VLArbitrationTable.
pub type ArbitrationTable = [u8; 2 * ARBITRATION_ENTRIES];

/// A set of VLs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vls(pub u16);

/// What an SM has told a port about arbitration.
#[derive(Clone, Copy, Debug)]
pub struct Arbitration {
    /// The low-priority entries.
    pub low: ArbitrationTable,
    /// The high-priority entries.
    pub high: ArbitrationTable,
    /// PortInfo:VLHighLimit.
    pub high_limit: u8,
}

/// A port's progress through its arbitration tables (IBA 7.6.9).
///
/// A VL that overdraws its weight with a long packet owes the excess in the next round. So the
/// shares follow the weights even where those are smaller than a packet.
#[derive(Default)]
pub(super) struct Arbiter {
    low: Round,
    high: Round,
    /// The bytes of high priority since the last packet of low priority.
    high_bytes: u32,
}

/// Weighted round robin over one table.
#[derive(Default)]
struct Round {
    entry: usize,
    /// The bytes that each entry may still send in this round.
    allowances: [i32; ARBITRATION_ENTRIES],
}

/// The arbiter's choice.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) vl: u8,
    /// The bytes after which the arbiter must be asked again. One packet may always go.
    pub(super) bytes: u32,
    is_high: bool,
}

/// Returns the VL that an SLtoVLMappingTable has for `sl`.
#[inline]
pub(super) fn vl_of(table: u64, sl: u8) -> u8 {
    (table.wrapping_shl(u32::from(sl) << 2) >> 60) as u8
}

impl Vls {
    /// Returns whether `vl` is in the set.
    pub fn has(self, vl: u8) -> bool {
        self.0.wrapping_shr(vl.into()) & 1 != 0
    }

    /// Returns the VLs in ascending order.
    pub fn iter(self) -> impl Iterator<Item = u8> {
        let rests = core::iter::successors(Some(self.0), |rest| Some(rest & rest.wrapping_sub(1)));
        rests
            .take_while(|&rest| rest != 0)
            .map(|rest| rest.trailing_zeros() as u8)
    }

    /// Returns those of the VLs that are `wanted`.
    pub fn those(self, mut wanted: impl FnMut(u8) -> bool) -> Self {
        self.iter()
            .filter(|&vl| wanted(vl))
            .fold(Self(0), Self::with)
    }

    pub(super) fn with(self, vl: u8) -> Self {
        Self(self.0 | 1u16.wrapping_shl(vl.into()))
    }

    pub(super) fn without(self, vl: u8) -> Self {
        Self(self.0 & !1u16.wrapping_shl(vl.into()))
    }
}

/// Returns the VL and the weight of each entry.
fn entries(table: &ArbitrationTable) -> impl Iterator<Item = (u8, u8)> + '_ {
    let pairs = table.chunks_exact(2).filter_map(<[u8]>::first_chunk);
    pairs.map(|&[vl, weight]| (vl & 0xf, weight))
}

fn listed(table: &ArbitrationTable) -> Vls {
    let weighted = entries(table).filter(|&(_, weight)| weight != 0);
    weighted.map(|(vl, _)| vl).fold(Vls(0), Vls::with)
}

impl Arbitration {
    /// Returns the VLs that have a weight. No other is ever served.
    pub(super) fn served(&self) -> Vls {
        Vls(listed(&self.low).0 | listed(&self.high).0)
    }
}

impl Round {
    /// Returns the next of the `ready` VLs, with its allowance.
    fn pick(&mut self, table: &ArbitrationTable, ready: Vls) -> Option<(u8, u32)> {
        if listed(table).0 & ready.0 == 0 {
            return None;
        }
        let mut is_new = false;
        loop {
            let (vl, weight) = entries(table).nth(self.entry)?;
            let allowance = self.allowances.get_mut(self.entry)?;
            if weight == 0 || !ready.has(vl) {
                *allowance = 0;
            } else if is_new {
                *allowance = allowance.saturating_add(WEIGHT_UNIT.saturating_mul(weight.into()));
            }
            if *allowance > 0 {
                return Some((vl, allowance.unsigned_abs()));
            }
            (self.entry, is_new) = (self.entry.wrapping_add(1) % ARBITRATION_ENTRIES, true);
        }
    }
}

impl Arbiter {
    /// Chooses among the VLs that are `ready` to send.
    pub(super) fn pick(&mut self, tables: &Arbitration, ready: Vls) -> Option<Grant> {
        let limit = match tables.high_limit {
            NO_HIGH_LIMIT => u32::MAX,
            units => HIGH_LIMIT_UNIT.saturating_mul(units.into()).max(1),
        };
        let left = match listed(&tables.low).0 & ready.0 {
            0 => u32::MAX,
            _ if limit == u32::MAX => limit,
            _ => limit.saturating_sub(self.high_bytes),
        };
        let high = (left != 0)
            .then(|| self.high.pick(&tables.high, ready))
            .flatten();
        let (vl, bytes) = match high {
            Some((vl, bytes)) => (vl, bytes.min(left)),
            None => self.low.pick(&tables.low, ready)?,
        };
        Some(Grant {
            vl,
            // A high-priority VL that has reached its limit gives way to a single packet.
            bytes: if left == 0 { 0 } else { bytes },
            is_high: high.is_some(),
        })
    }

    /// Notes that `bytes` were sent on the latest grant.
    pub(super) fn charge(&mut self, grant: Grant, bytes: u32) {
        let (round, high_bytes) = match grant.is_high {
            true => (&mut self.high, self.high_bytes.saturating_add(bytes)),
            false => (&mut self.low, 0),
        };
        self.high_bytes = high_bytes;
        if let Some(allowance) = round.allowances.get_mut(round.entry) {
            *allowance = allowance.saturating_sub_unsigned(bytes);
        }
    }
}
