// SPDX-License-Identifier: GPL-2.0

//! A switch's SwitchInfo, its linear and multicast forwarding tables (LFT and MFT), and its SL-to-VL
//! tables.

use core::ops::Range;

use super::{
    lanes::DEFAULT_SL_TO_VL,
    sharing::{Once, Register, Sharing},
    PKEYS,
};
use crate::proto::wire::{
    mad::{Attribute, Refused},
    subnet::switch_info::*,
    Lid,
};

const UNICAST_LIDS: u16 = Lid::FIRST_MULTICAST.0;
/// Registers in the port mask of one MLID.
const MASK_LEN: usize = 4;
/// Registers in a page.
const PAGE_LEN: usize = 512;

/// Where a table lies among a switch's registers.
struct Table {
    span: Range<usize>,
    /// The value of each register at power-on. A register holds its difference from that, so a page
    /// that has not been allocated stands for zeros.
    default: u64,
}

/// Eight LIDs in each register, the first in the top byte.
const LFT: Table = Table {
    span: 0..UNICAST_LIDS as usize / 8,
    default: u64::from_be_bytes([NO_ROUTE; 8]),
};
/// Port N of an MLID is bit N % 64 of its register N / 64.
const MFT: Table = Table {
    span: LFT.span.end..LFT.span.end + GROUPS as usize * MASK_LEN,
    default: 0,
};
/// A register for each pair of an input and an output port, as far as the switch has pages.
const SL_TO_VL: Table = Table {
    span: MFT.span.end..usize::MAX,
    default: DEFAULT_SL_TO_VL,
};

/// The tables by which a switch forwards.
pub(super) struct Tables<S: Sharing> {
    /// Each page is allocated when it is first changed, since most never are.
    pages: S::Array<S::Once<S::Array<S::Register>>>,
    /// SwitchInfo:LinearFDBTop.
    top: S::Register,
    ports: u8,
}

/// The components of SwitchInfo that no packet needs.
#[derive(Default)]
pub(super) struct SwitchState {
    /// SwitchInfo:LifeTimeValue, which is only stored. HOQLife is what limits a packet's wait.
    lifetime: u8,
    /// SwitchInfo:PortStateChange: a link has gone up or down since the SM last cleared this.
    pub(super) link_changed: bool,
}

impl<S: Sharing> Tables<S> {
    pub(super) fn new(ports: u8) -> Result<Self, S::Error> {
        let pairs = usize::from(ports).saturating_add(1).saturating_pow(2);
        let registers = SL_TO_VL.span.start.saturating_add(pairs);
        Ok(Self {
            pages: S::array_of_defaults(registers.div_ceil(PAGE_LEN))?,
            top: S::Register::zero(),
            ports,
        })
    }

    /// Restores the tables of power-on. The pages stay, since a packet may be reading them.
    pub(super) fn reset(&self) {
        self.top.set(0);
        for page in self.pages.iter().filter_map(Once::value) {
            page.iter().for_each(|register| register.set(0));
        }
    }

    /// Returns the LFT's output port for `lid`. A LID above LinearFDBTop has none.
    #[inline]
    pub(super) fn lft_port(&self, lid: Lid) -> Option<u8> {
        let ports = self.read(LFT, usize::from(lid.0 / 8))?;
        let port = (ports.wrapping_shl(u32::from(lid.0) << 3) >> 56) as u8;
        (u64::from(lid.0) <= self.top.get() && port != NO_ROUTE).then_some(port)
    }

    /// Returns the first port above `after` in the MFT's port mask for the MLID `group`.
    pub(super) fn mft_port(&self, group: Lid, after: u8) -> Option<u8> {
        let first = usize::from(group.0.wrapping_sub(UNICAST_LIDS)).wrapping_mul(MASK_LEN);
        let next = after.checked_add(1)?;
        let ports = (next / 64..=self.ports / 64).find_map(|word| {
            let passed = if word == next / 64 { next % 64 } else { 0 };
            let mask = self.read(MFT, first | usize::from(word))? & (u64::MAX << passed);
            (mask != 0).then(|| (word << 6) | mask.trailing_zeros() as u8)
        });
        ports.filter(|&port| port <= self.ports)
    }

    /// Returns the SLtoVLMappingTable of packets that go from port `input` to port `output`.
    #[inline]
    pub(super) fn sl_to_vl(&self, input: u8, output: u8) -> u64 {
        self.read(SL_TO_VL, self.pair(input, output))
            .unwrap_or(DEFAULT_SL_TO_VL)
    }

    /// Replaces that table.
    pub(super) fn set_sl_to_vl(&self, input: u8, output: u8, table: u64) -> Result<(), Refused> {
        self.write(SL_TO_VL, self.pair(input, output), table)
    }

    /// Performs a Get or, given `new`, a Set of SwitchInfo (IBA 14.2.5.4). Writing 1 to
    /// PortStateChange clears it.
    pub(super) fn info(
        &self,
        state: &mut SwitchState,
        new: Option<&Attribute>,
    ) -> Result<Attribute, Refused> {
        if let Some(new) = new {
            if LINEAR_TOP.get(new).0 >= UNICAST_LIDS {
                return Err(Refused::InvalidValue);
            }
            self.top.set(LINEAR_TOP.get(new).0.into());
            state.lifetime = LIFETIME.get(new);
            state.link_changed &= !PORT_STATE_CHANGE.get(new);
        }
        let mut info = [0; 64];
        LINEAR_CAP.set(&mut info, UNICAST_LIDS);
        MULTICAST_CAP.set(&mut info, GROUPS);
        LINEAR_TOP.set(&mut info, Lid(self.top.get() as u16));
        LIFETIME.set(&mut info, state.lifetime);
        PORT_STATE_CHANGE.set(&mut info, state.link_changed);
        PARTITION_CAP.set(&mut info, PKEYS as u16);
        INBOUND_ENFORCEMENT_CAP.set(&mut info, true);
        OUTBOUND_ENFORCEMENT_CAP.set(&mut info, true);
        Ok(info)
    }

    /// Performs a Get or, given `new`, a Set of one LFT block of 64 LIDs (IBA 14.2.5.10).
    pub(super) fn lft_block(
        &self,
        block: u32,
        new: Option<&Attribute>,
    ) -> Result<Attribute, Refused> {
        let mut attribute = new.copied().unwrap_or([0; 64]);
        let words = attribute
            .chunks_exact_mut(8)
            .filter_map(<[u8]>::first_chunk_mut);
        for (offset, word) in words.enumerate() {
            let index = ((block as usize) << 3) | offset;
            if new.is_some() {
                self.write(LFT, index, u64::from_be_bytes(*word))?;
            }
            *word = self
                .read(LFT, index)
                .ok_or(Refused::InvalidValue)?
                .to_be_bytes();
        }
        Ok(attribute)
    }

    /// Performs a Get or, given `new`, a Set of one MFT block of 32 MLIDs (IBA 14.2.5.12). The top
    /// four bits of `modifier` are the position, which selects 16 of the switch's ports.
    pub(super) fn mft_block(
        &self,
        modifier: u32,
        new: Option<&Attribute>,
    ) -> Result<Attribute, Refused> {
        let (position, block) = (modifier >> 28, modifier as usize & 0x1ff);
        if position > u32::from(self.ports / 16) {
            return Err(Refused::InvalidValue);
        }
        let shift = (position % 4) << 4;
        let mut attribute = new.copied().unwrap_or([0; 64]);
        let masks = attribute
            .chunks_exact_mut(2)
            .filter_map(<[u8]>::first_chunk_mut);
        for (group, mask) in masks.enumerate() {
            let index = ((block << 5) | group).wrapping_mul(MASK_LEN) | (position as usize / 4);
            let old = self.read(MFT, index).ok_or(Refused::InvalidValue)?;
            let given = u64::from(u16::from_be_bytes(*mask)).wrapping_shl(shift);
            match new {
                Some(_) => {
                    self.write(MFT, index, (old & !0xffffu64.wrapping_shl(shift)) | given)?
                }
                None => *mask = (old.wrapping_shr(shift) as u16).to_be_bytes(),
            }
        }
        Ok(attribute)
    }

    #[inline]
    fn pair(&self, input: u8, output: u8) -> usize {
        let row = usize::from(self.ports)
            .wrapping_add(1)
            .wrapping_mul(input.into());
        row.wrapping_add(output.into())
    }

    #[inline(always)]
    fn read(&self, mut table: Table, index: usize) -> Option<u64> {
        let place = table.span.nth(index)?;
        let page = self.pages.get(place / PAGE_LEN)?.value();
        let register = page.and_then(|page| page.get(place % PAGE_LEN));
        Some(register.map_or(0, Register::get) ^ table.default)
    }

    fn write(&self, mut table: Table, index: usize, value: u64) -> Result<(), Refused> {
        let place = table.span.nth(index).ok_or(Refused::InvalidValue)?;
        let page = self
            .pages
            .get(place / PAGE_LEN)
            .ok_or(Refused::InvalidValue)?;
        if page.value().is_none() && value != table.default {
            page.fill(S::registers_at_once(PAGE_LEN).ok_or(Refused::Busy)?);
        }
        if let Some(register) = page.value().and_then(|page| page.get(place % PAGE_LEN)) {
            register.set(value ^ table.default);
        }
        Ok(())
    }
}
