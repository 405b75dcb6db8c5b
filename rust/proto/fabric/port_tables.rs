// SPDX-License-Identifier: GPL-2.0

//! The SMA's access to the tables of a port: P_Keys, SL-to-VL mapping and VL arbitration.
//!
//! Each function performs a Get or, given `new`, a Set, for an SMP that came in by port `entered`.
//! Only on a switch does the AttributeModifier select a port.

use super::{
    lanes::{ALL_PAIRS, HIGH_BLOCK, LOW_BLOCK},
    port::own,
    sharing::Sharing,
    Datapath, Port,
};
use crate::proto::wire::{
    mad::{Attribute, Refused},
    Field,
};

const SL_TO_VL: Field<u64> = Field::at(0, 64);

/// Returns each pair of an input and an output port of a switch.
fn pairs(ports: u8) -> impl Iterator<Item = (u8, u8)> {
    (0..=ports).flat_map(move |input| (0..=ports).map(move |output| (input, output)))
}

impl<S: Sharing> Datapath<S> {
    /// Accesses the P_KeyTable (IBA 14.2.5.7), which has only block 0.
    pub(super) fn pkey_block(
        &self,
        entered: u8,
        modifier: u32,
        new: Option<&Attribute>,
    ) -> Result<Attribute, Refused> {
        let port = self.chosen(entered, modifier >> 16)?;
        if modifier as u16 != 0 {
            return Err(Refused::InvalidValue);
        }
        if let Some(new) = new {
            port.pkeys.write(new);
        }
        Ok(port.pkeys.read())
    }

    /// Accesses the SLtoVLMappingTable (IBA 14.2.5.8). A switch has one for each pair of an input
    /// and an output port.
    pub(super) fn sl_to_vl_table(
        &self,
        entered: u8,
        modifier: u32,
        new: Option<&Attribute>,
    ) -> Result<Attribute, Refused> {
        let is_for_all = modifier == ALL_PAIRS;
        let port = self.chosen(entered, modifier & 0xff)?;
        if !is_for_all {
            self.chosen(entered, modifier >> 8)?;
        }
        let ([.., input, output], new) = (modifier.to_be_bytes(), new.map(|new| SL_TO_VL.get(new)));
        let table = match &self.tables {
            Some(tables) => {
                match new {
                    Some(new) if is_for_all => {
                        for (input, output) in pairs(self.port_count()) {
                            tables.set_sl_to_vl(input, output, new)?;
                        }
                    }
                    Some(new) => tables.set_sl_to_vl(input, output, new)?,
                    None => {}
                }
                tables.sl_to_vl(input, output)
            }
            None => {
                if let Some(new) = new {
                    port.own.set(own::SL_TO_VL, new);
                }
                port.own.get(own::SL_TO_VL)
            }
        };
        let mut attribute = [0; 64];
        SL_TO_VL.set(&mut attribute, table);
        Ok(attribute)
    }

    /// Accesses a block of the VLArbitrationTable (IBA 14.2.5.9). Entries beyond the port's capacity
    /// read as zero.
    pub(super) fn arbitration_block(
        &self,
        entered: u8,
        modifier: u32,
        new: Option<&Attribute>,
    ) -> Result<Attribute, Refused> {
        let [low, high] = &self.chosen(entered, modifier & 0xffff)?.arbitration;
        let table = match modifier >> 16 {
            LOW_BLOCK => low,
            HIGH_BLOCK => high,
            _ => return Err(Refused::InvalidValue),
        };
        if let Some(new) = new {
            table.write(new);
        }
        Ok(table.read())
    }

    fn chosen(&self, entered: u8, number: u32) -> Result<&Port<S::Register>, Refused> {
        let number = if self.is_switch() {
            u8::try_from(number).ok()
        } else {
            Some(entered)
        };
        number
            .and_then(|number| self.port(number))
            .ok_or(Refused::InvalidValue)
    }
}
