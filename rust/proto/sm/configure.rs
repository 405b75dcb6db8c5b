// SPDX-License-Identifier: GPL-2.0

//! The last step of a sweep: giving the ports their P_Keys and addresses, and taking PortState to
//! Armed and then to Active.

use super::{exchange::SmpBatch, map::CableEnd, SmContext, PACKET_LIFETIME};
use crate::proto::wire::{
    mad::Attribute,
    subnet::{
        node_info,
        port_info::{state, *},
        PKEY_TABLE, PORT_INFO,
    },
    DEFAULT_PKEY,
};

/// A pass over all ports. A host acts as soon as its port is Active, so CAs come last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Arm,
    ActivateSwitches,
    ActivateAdapters,
}

impl<W: SmContext> SmpBatch<'_, W> {
    /// Sets the P_Key tables and the PortInfo of the managed subnets. The LFTs and MFTs must be in
    /// place already.
    pub(super) fn configure(&mut self) {
        for end_port in 0..self.map.end_ports.len() {
            if let Some(table) = self.with_default_partition(end_port) {
                self.set(end_port, PKEY_TABLE, 0, &table);
            }
        }
        for stage in [Stage::Arm, Stage::ActivateSwitches, Stage::ActivateAdapters] {
            for end_port in 0..self.map.end_ports.len() {
                let numbers = self
                    .map
                    .managed(end_port)
                    .map(|end_port| end_port.numbers());
                for number in numbers.into_iter().flatten() {
                    if let Some(info) = self.next_info(CableEnd { end_port, number }, stage) {
                        self.set(end_port, PORT_INFO, number.into(), &info);
                    }
                }
            }
            self.finish();
        }
    }

    /// Returns the P_Key table that makes an end port a full member of the default partition,
    /// unless it is one. What an earlier SM has put in the other entries stays.
    fn with_default_partition(&self, end_port: usize) -> Option<Attribute> {
        let mut table = self.map.managed(end_port)?.pkeys?;
        let find = |pkey: u16| {
            table
                .chunks_exact(2)
                .position(|word| word == pkey.to_be_bytes())
        };
        if find(DEFAULT_PKEY).is_some() {
            return None;
        }
        let index = find(DEFAULT_PKEY >> 1).or(find(0)).unwrap_or(0);
        table
            .chunks_exact_mut(2)
            .nth(index)?
            .copy_from_slice(&DEFAULT_PKEY.to_be_bytes());
        Some(table)
    }

    /// Sets HOQLife, VLStallCount and the error thresholds of a linked port, as OpenSM does.
    fn set_link_limits(&self, end: CableEnd, info: &mut Attribute) {
        const STALLS: u8 = 7;
        /// Eight for both LocalPhyErrors and OverrunErrors.
        const THRESHOLDS: u8 = 0x88;
        /// The HOQLife of a link that is not between two switches: a quarter of the packet
        /// lifetime.
        const LEAF_LIFETIME: u8 = PACKET_LIFETIME - 2;

        let kind =
            |end: CableEnd| Some(node_info::TYPE.get(&self.map.end_ports.get(end.end_port)?.info));
        let Some(peer) = self.map.port(end).and_then(|port| port.peer) else {
            return;
        };
        ERROR_THRESHOLDS.set(info, THRESHOLDS);
        if kind(end) == Some(node_info::SWITCH) {
            VL_STALL_COUNT.set(info, STALLS);
        }
        match (kind(end), kind(peer)) {
            (Some(node_info::ADAPTER), _) => {}
            (Some(node_info::SWITCH), Some(node_info::SWITCH)) => {
                HEAD_OF_QUEUE_LIFE.set(info, PACKET_LIFETIME)
            }
            _ => HEAD_OF_QUEUE_LIFE.set(info, LEAF_LIFETIME),
        }
    }

    /// Returns the PortInfo to set at this stage, if any. A port that is Active already is set only
    /// if a component changes, or if its clients need ClientReregister.
    fn next_info(&self, end: CableEnd, stage: Stage) -> Option<Attribute> {
        let (end_port, port) = (self.map.end_ports.get(end.end_port)?, self.map.port(end)?);
        let mut info = port.info;
        let has_address = end.number == *end_port.numbers().start();
        if has_address {
            let subnet = self.map.subnet_of(end_port)?;
            LID.set(
                &mut info,
                Some(end_port.lid).filter(|lid| lid.is_unicast())?,
            );
            LMC.set(&mut info, end_port.lmc);
            GID_PREFIX.set(&mut info, self.map.prefix(subnet));
            SM_LID.set(&mut info, self.map.sm_port_of(subnet)?.lid);
            SM_SL.set(&mut info, 0);
            SUBNET_TIMEOUT.set(&mut info, PACKET_LIFETIME);
        }
        if end.number != 0 {
            // An earlier SM's limits would stop what the SA allows.
            OPERATIONAL_VLS.set(&mut info, port.get(VL_CAP));
            INBOUND_ENFORCEMENT.set(&mut info, false);
            OUTBOUND_ENFORCEMENT.set(&mut info, false);
        }
        let activation = match end_port.is_switch() {
            true => Stage::ActivateSwitches,
            false => Stage::ActivateAdapters,
        };
        let has_lost_clients = end_port.needs_reregister && !end_port.is_switch();
        let next_state = match port.get(STATE) {
            _ if !has_address && port.peer.is_none() => return None,
            state::INIT if stage == Stage::Arm => state::ARMED,
            state::ARMED if stage == activation => state::ACTIVE,
            state::ACTIVE if stage == activation && (info != port.info || has_lost_clients) => {
                UNCHANGED
            }
            _ => return None,
        };
        STATE.set(&mut info, next_state);
        self.set_link_limits(end, &mut info);
        CLIENT_REREGISTER.set(&mut info, has_lost_clients && stage == activation);
        for field in [PHYSICAL_STATE, WIDTH_ENABLED, SPEED_ENABLED] {
            field.set(&mut info, UNCHANGED);
        }
        Some(info)
    }
}
