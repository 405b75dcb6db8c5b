// SPDX-License-Identifier: GPL-2.0

//! Undoing another SM's quality of service, which could leave an SL without a lane.
//!
//! The embedded SM keeps the SL-to-VL and VL arbitration tables as they are at power-on. So it has
//! to write them only after another SM, and the SA needs no copy of them.

use super::{exchange::SmpBatch, SmContext};
use crate::proto::{
    fabric::lanes::{ALL_PAIRS, DEFAULT_ARBITRATION, DEFAULT_SL_TO_VL, HIGH_BLOCK, LOW_BLOCK},
    wire::{
        mad::Attribute,
        subnet::{SL_TO_VL_TABLE, VL_ARBITRATION},
    },
};

/// Returns the SLtoVLMappingTable of every port.
pub(super) fn sl_to_vl_table() -> Attribute {
    let mut table = [0; 64];
    table[..8].copy_from_slice(&DEFAULT_SL_TO_VL.to_be_bytes());
    table
}

/// Returns a block of the VLArbitrationTable of every port.
pub(super) fn arbitration_block(block: u32) -> Attribute {
    let mut entries = [0; 64];
    if block == LOW_BLOCK {
        entries[..16].copy_from_slice(&DEFAULT_ARBITRATION);
    }
    entries
}

impl<W: SmContext> SmpBatch<'_, W> {
    /// Restores the tables of each end port that another SM may have managed.
    pub(super) fn reset_lanes(&mut self) {
        for index in 0..self.map.end_ports.len() {
            let is_managed = self.map.managed(index).is_some();
            let end_port = self.map.end_ports.get_mut(index);
            let Some(end_port) = end_port.filter(|it| is_managed && it.needs_lanes) else {
                continue;
            };
            end_port.needs_lanes = false;
            let pairs = if end_port.is_switch() { ALL_PAIRS } else { 0 };
            for number in end_port.numbers() {
                for block in [LOW_BLOCK, HIGH_BLOCK] {
                    let modifier = (block << 16) | u32::from(number);
                    self.set(index, VL_ARBITRATION, modifier, &arbitration_block(block));
                }
            }
            self.set(index, SL_TO_VL_TABLE, pairs, &sl_to_vl_table());
        }
        self.finish();
    }
}
