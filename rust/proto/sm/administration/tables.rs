// SPDX-License-Identifier: GPL-2.0

//! SA queries for the records that show the links, the SM, and the tables of ports and switches.

use super::{records::Table, Groups, Query};
use crate::proto::{
    list::Lists,
    sm::{lanes, trees::Forest},
    wire::{
        mad::{Attribute, Refused},
        records::*,
        subnet,
    },
};

type BlockRecord = [u8; BLOCK_RECORD_LEN];

fn with_block(block: &Attribute) -> BlockRecord {
    let mut record = [0; BLOCK_RECORD_LEN];
    record[8..].copy_from_slice(block);
    record
}

impl<L: Lists> Query<'_, L> {
    /// Answers a query for LinkRecords (IBA 15.2.5.13), with one for each direction of a link.
    pub(super) fn links(&self, table: &mut Table<L>) -> Result<(), Refused> {
        use link::*;
        let far_ends = self.candidates(TO_LID);
        let template = self.template.only(FROM_PORT.bit | TO_PORT.bit);
        for (_, end_port) in self.end_ports() {
            for (number, port) in self.map.ports_of(end_port) {
                let peer = port.peer.filter(|peer| far_ends.contains(&peer.end_port));
                let Some((peer, far)) = peer.zip(peer.and_then(|it| self.addressed(it.end_port)))
                else {
                    continue;
                };
                let mut record = [0; LEN];
                LID.set(&mut record, end_port.lid);
                FROM_PORT.set(&mut record, number);
                TO_PORT.set(&mut record, peer.number);
                TO_LID.set(&mut record, far.lid);
                if template.matches(LAYOUT, &record) {
                    table.add(&record)?;
                }
            }
        }
        Ok(())
    }

    /// Answers a query for SMInfoRecords (IBA 15.2.5.10). The only one is the embedded SM's.
    pub(super) fn managers(&self, activity: u32, table: &mut Table<L>) -> Result<(), Refused> {
        let sm_port = self.subnet.end_ports().start;
        let mut sm_ports = self.end_ports().filter(|&(index, _)| index == sm_port);
        sm_ports.try_for_each(|(_, end_port)| {
            let info = subnet::sm_info::of_master(end_port.guid(), activity);
            let mut record = [0; sm_info::LEN];
            record[4..].copy_from_slice(&info[..sm_info::LEN - 4]);
            self.offer(end_port, sm_info::LAYOUT, &mut record, table)
        })
    }

    /// Answers a query for GUIDInfoRecords (IBA 15.2.5.18). Each holds only the PortGUID.
    pub(super) fn guids(&self, table: &mut Table<L>) -> Result<(), Refused> {
        self.end_ports().try_for_each(|(_, end_port)| {
            let mut record = [0; BLOCK_RECORD_LEN];
            guid_info::FIRST_GUID.set(&mut record, end_port.guid());
            self.offer(end_port, guid_info::LAYOUT, &mut record, table)
        })
    }

    /// Answers a query for P_KeyTableRecords (IBA 15.2.5.11). IBA C15-0.2.2 keeps them for trusted
    /// requests, but softib gives them to all.
    pub(super) fn pkey_tables(&self, table: &mut Table<L>) -> Result<(), Refused> {
        self.end_ports().try_for_each(|(_, end_port)| {
            let mut record = with_block(&end_port.pkeys.unwrap_or([0; 64]));
            pkey_table::PORT.set(&mut record, *end_port.numbers().start());
            self.offer(end_port, pkey_table::LAYOUT, &mut record, table)
        })
    }

    /// Answers a query for SLtoVLMappingTableRecords (IBA 15.2.5.4). All ports have the same table.
    pub(super) fn sl_to_vl_tables(&self, table: &mut Table<L>) -> Result<(), Refused> {
        use sl_to_vl::*;
        for (_, end_port) in self.end_ports() {
            let numbers = match end_port.is_switch() {
                true => end_port.numbers(),
                false => 0..=0,
            };
            for output in numbers.clone() {
                for input in numbers.clone() {
                    let mut record = [0; LEN];
                    record[8..].copy_from_slice(&lanes::sl_to_vl_table()[..8]);
                    INPUT_PORT.set(&mut record, input);
                    OUTPUT_PORT.set(&mut record, output);
                    self.offer(end_port, LAYOUT, &mut record, table)?;
                }
            }
        }
        Ok(())
    }

    /// Answers a query for VLArbitrationTableRecords (IBA 15.2.5.9). All ports have the same table.
    pub(super) fn arbitration_tables(&self, table: &mut Table<L>) -> Result<(), Refused> {
        use vl_arbitration::*;
        for (_, end_port) in self.end_ports() {
            for number in end_port.numbers() {
                for block in 1..=4 {
                    let mut record = with_block(&lanes::arbitration_block(block.into()));
                    PORT.set(&mut record, number);
                    BLOCK.set(&mut record, block);
                    self.offer(end_port, LAYOUT, &mut record, table)?;
                }
            }
        }
        Ok(())
    }

    /// Answers a query for SwitchInfoRecords (IBA 15.2.5.5).
    pub(super) fn switches(&self, table: &mut Table<L>) -> Result<(), Refused> {
        let mut switches = self
            .end_ports()
            .filter(|(_, end_port)| end_port.is_switch());
        switches.try_for_each(|(_, end_port)| {
            let mut record = [0; switch_info::LEN];
            record[4..].copy_from_slice(&end_port.switch_info);
            self.offer(end_port, switch_info::LAYOUT, &mut record, table)
        })
    }

    /// Answers a query for LinearForwardingTableRecords (IBA 15.2.5.6), from the SM's copy of each
    /// LFT.
    pub(super) fn linear_tables(&self, table: &mut Table<L>) -> Result<(), Refused> {
        for (_, end_port) in self.end_ports() {
            let blocks = self
                .routes
                .table(end_port)
                .chunks_exact(size_of::<Attribute>());
            for (block, ports) in (0..).zip(blocks.filter_map(<[u8]>::first_chunk)) {
                let mut record = with_block(ports);
                linear_table::BLOCK.set(&mut record, block);
                self.offer(end_port, linear_table::LAYOUT, &mut record, table)?;
            }
        }
        Ok(())
    }

    /// Answers a query for MulticastForwardingTableRecords (IBA 15.2.5.8), with the blocks up to
    /// the last that has members, and at least the block of the broadcast group.
    pub(super) fn multicast_tables(
        &self,
        groups: &Groups<L>,
        table: &mut Table<L>,
    ) -> Result<(), Refused> {
        use multicast_table::*;
        let mut forest = Forest::new(self.map)?;
        for block in 0..=groups.blocks().checked_ilog2().unwrap_or(0) {
            forest.grow(self.map, groups, block);
            for (index, end_port) in self
                .end_ports()
                .filter(|(_, end_port)| end_port.is_switch())
            {
                for position in Forest::<L>::positions(end_port) {
                    let mut record = with_block(&forest.masks(self.map, index, position));
                    POSITION.set(&mut record, position);
                    BLOCK.set(&mut record, block);
                    self.offer(end_port, LAYOUT, &mut record, table)?;
                }
            }
        }
        Ok(())
    }
}
