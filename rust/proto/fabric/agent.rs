// SPDX-License-Identifier: GPL-2.0

//! The subnet management agent (SMA) of every node, and the dispatch of MADs to it and to the PMA.

use super::{
    lanes::ALL_PAIRS,
    mailbox::has_mark,
    port::{own, NO_LEASE},
    sharing::{Register, Sharing},
    Fabric, Hosts, Node, Nodes, Port, PortEvent, PortId, PKEYS,
};
use crate::proto::{
    reason::Reason,
    time::Instant,
    wire::{
        mad::{self, class, method, Attribute, Mad, Refused},
        performance,
        subnet::{port_info, *},
        Speed,
    },
};

const SECOND_NS: u64 = 1_000_000_000;

/// What a node's SMA or PMA has done with a MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MadResult {
    /// The MAD has been turned into its response.
    Answered,
    /// The MAD has had its effect, and needs no response.
    Consumed,
    /// The MAD is dropped without a response.
    Dropped(Reason),
    /// The MAD is for neither agent, but for the software behind the port.
    NotOurs,
}

/// What the M_Key check lets an SMP do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MkeyCheck {
    Everything,
    /// A Get may proceed, but reads PortInfo:M_Key as zero.
    AllButTheKey,
    /// The SMP is dropped without a response.
    Nothing,
}

impl<R: Register> Port<R> {
    /// Answers a Get or a Set of Mellanox's ExtendedPortInfo. A Set cannot change whether FDR10 is
    /// enabled, because that follows from the cable.
    fn mellanox_info(&self, new: Option<&Attribute>) -> Result<Attribute, Refused> {
        use mellanox_port_info::*;
        let (mut info, has_fdr10) = ([0; 64], self.cable_rate().speed == Speed::Fdr10);
        FDR10_SUPPORTED.set(&mut info, has_fdr10);
        FDR10_ENABLED.set(&mut info, has_fdr10);
        FDR10_ACTIVE.set(&mut info, self.rate().speed == Speed::Fdr10);
        match new.is_none_or(|new| FDR10_ENABLED.get(new) == has_fdr10) {
            true => Ok(info),
            false => Err(Refused::InvalidValue),
        }
    }

    /// Applies the M_Key check to a Get or a Set.
    ///
    /// An SMP passes if the port's M_Key is zero or equals the SMP's, which also stops the lease
    /// timer. With a wrong M_Key, M_KeyProtectBits 0 allows a Get, and 1 allows a Get that hides
    /// the key. Anything else counts in M_KeyViolations and starts the lease timer, unless
    /// M_KeyLeasePeriod is zero. When the lease expires, M_KeyProtectBits become 0. softib sends no
    /// Bad M_Key trap (trap 256, IBA 14.3.9).
    fn mkey_check(&self, smp: &Mad, now: Instant) -> MkeyCheck {
        use port_info::*;
        if self.own.get(own::LEASE_END) <= now.0 {
            self.own.set(own::LEASE_END, NO_LEASE.0);
            self.set(M_KEY_PROTECTION, 0);
        }
        let key = self.get(M_KEY);
        if key == 0 || key == smp.get(mad::M_KEY) {
            self.own.set(own::LEASE_END, NO_LEASE.0);
            return MkeyCheck::Everything;
        }
        match (smp.get(mad::METHOD), self.get(M_KEY_PROTECTION)) {
            (method::GET, 0) => MkeyCheck::Everything,
            (method::GET, 1) => MkeyCheck::AllButTheKey,
            _ => {
                self.increment(M_KEY_VIOLATIONS);
                let lease = u64::from(self.get(M_KEY_LEASE)).saturating_mul(SECOND_NS);
                if lease != 0 && self.own.get(own::LEASE_END) == NO_LEASE.0 {
                    self.own.set(own::LEASE_END, now.after(lease).0);
                }
                MkeyCheck::Nothing
            }
        }
    }
}

impl<S: Sharing> Node<S> {
    /// Returns the NodeInfo (IBA 14.2.5.3) for an SMP that came in by port `entered`.
    fn info(&self, entered: u8) -> Attribute {
        use node_info::*;
        let mut info = [0; 64];
        BASE_VERSION.set(&mut info, 1);
        CLASS_VERSION.set(&mut info, 1);
        TYPE.set(&mut info, self.type_code());
        PORTS.set(&mut info, self.port_count());
        SYSTEM_GUID.set(&mut info, self.system_guid());
        NODE_GUID.set(&mut info, self.guid());
        PORT_GUID.set(
            &mut info,
            self.port(self.end_port(entered)).map_or(0, Port::guid),
        );
        PARTITION_CAP.set(&mut info, PKEYS as u16);
        LOCAL_PORT.set(&mut info, entered);
        VENDOR.set(&mut info, self.ids.vendor);
        DEVICE.set(&mut info, self.ids.device);
        info
    }

    /// Returns the port that an AttributeModifier or a PortSelect of `number` means. Zero is port 0
    /// on a switch, and on any other node the port that the MAD came in by.
    fn selected(&self, number: u8, entered: u8) -> u8 {
        if number == 0 {
            self.end_port(entered)
        } else {
            number
        }
    }
}

impl<N: Nodes> Fabric<N> {
    /// Offers a MAD that has come in by port `at` to the SMA and the PMA of that node.
    ///
    /// A Get or a Set for the SMA must pass the M_Key check of the end port. Unlike the
    /// specification, softib takes a TrapRepress without that check.
    pub fn answer(&mut self, at: PortId, mad: &mut Mad, hosts: &mut impl Hosts) -> MadResult {
        let Some(node) = self.nodes.get(at.node) else {
            return MadResult::Dropped(Reason::DeviceRemoved);
        };
        if mad.is_smp() && mad.get(mad::METHOD) == method::TRAP_REPRESS {
            self.repress_trap(at.node, mad);
            return MadResult::Consumed;
        }
        if mad.get(mad::CLASS) == class::PERFORMANCE && mad.is_request() {
            let port = node.port(node.selected(performance::selected_port(mad), at.number));
            performance::answer(mad, port.map(|port| &port.counters).as_mut());
            return MadResult::Answered;
        }
        // SMInfo belongs to an SM, not to the SMA. The embedded SM has no software of its own to
        // answer a Get at its port, or a Set from its peer in another kernel.
        let is_for_manager = mad.get(mad::ATTRIBUTE) == SM_INFO
            && match mad.get(mad::METHOD) {
                method::GET => !node.port(at.number).is_some_and(Port::is_served),
                _ => !(has_mark(mad) && self.mailbox.is_some()),
            };
        if !mad.is_smp() || !mad.is_request() || is_for_manager {
            return MadResult::NotOurs;
        }

        let end = node.port(node.end_port(at.number));
        let mkey_check = end.map_or(MkeyCheck::Nothing, |port| port.mkey_check(mad, hosts.now()));
        if mkey_check == MkeyCheck::Nothing {
            let guid = node.guid();
            return MadResult::Dropped(Reason::WrongMkey { guid });
        }
        let request = mad.attribute();
        let outcome = mad.sets().and_then(|sets| match sets {
            true => self.set(at, mad, &request, hosts),
            false => self.access(at, mad, None, hosts),
        });
        // The GetResp to a refused Set carries the attribute's present value.
        let mut attribute = outcome
            .or_else(|_| self.access(at, mad, None, hosts))
            .unwrap_or([0; 64]);
        if mkey_check == MkeyCheck::AllButTheKey && mad.get(mad::ATTRIBUTE) == PORT_INFO {
            port_info::M_KEY.set(&mut attribute, 0);
        }
        mad.set_attribute(&attribute);
        mad.respond(outcome.map(|_| ()));
        MadResult::Answered
    }

    /// Performs the SMA's Set of the attribute that `smp` names, and tells of a table that changes.
    fn set(
        &mut self,
        at: PortId,
        smp: &Mad,
        new: &Attribute,
        hosts: &mut impl Hosts,
    ) -> Result<Attribute, Refused> {
        let (attribute, modifier) = (smp.get(mad::ATTRIBUTE), smp.get(mad::MODIFIER));
        if attribute == SM_INFO {
            self.note_standby(modifier == sm_info::HANDOVER, hosts);
        }
        if !matches!(attribute, LFT | MFT | SL_TO_VL_TABLE | PKEY_TABLE) {
            return self.access(at, smp, Some(new), hosts);
        }
        let old = self.access(at, smp, None, hosts)?;
        let table = self.access(at, smp, Some(new), hosts)?;
        match attribute {
            SL_TO_VL_TABLE if modifier == ALL_PAIRS => hosts.rerouted(),
            _ if table == old => {}
            PKEY_TABLE => self.report(at, Some(PortEvent::Pkeys), hosts),
            _ => hosts.rerouted(),
        }
        Ok(table)
    }

    /// Performs the SMA's Get of the attribute that `smp` names or, given `new`, its Set. Returns
    /// the attribute for the GetResp.
    fn access(
        &mut self,
        at: PortId,
        smp: &Mad,
        new: Option<&Attribute>,
        hosts: &mut impl Hosts,
    ) -> Result<Attribute, Refused> {
        let modifier = smp.get(mad::MODIFIER);
        let node = self.nodes.get_mut(at.node).ok_or(Refused::Busy)?;
        let (end, datapath) = (node.end_port(at.number), node.datapath());
        match (smp.get(mad::ATTRIBUTE), &datapath.tables) {
            (NODE_DESCRIPTION, _) if new.is_none() => Ok(node.description),
            (NODE_INFO, _) if new.is_none() => Ok(node.info(at.number)),
            (SM_INFO, _) => {
                let guid = node.port(end).map_or(0, Port::guid);
                let activity = self.mailbox.as_ref().map_or(0, |mailbox| mailbox.activity);
                Ok(sm_info::of_master(guid, activity))
            }
            (MELLANOX_PORT_INFO, _) => {
                let number = u8::try_from(modifier).map_err(|_| Refused::InvalidValue)?;
                let port = node.port(node.selected(number, at.number));
                port.ok_or(Refused::InvalidValue)?.mellanox_info(new)
            }
            (SWITCH_INFO, Some(tables)) => tables.info(&mut node.switch, new),
            (LFT, Some(tables)) => tables.lft_block(modifier, new),
            (MFT, Some(tables)) => tables.mft_block(modifier, new),
            (PORT_INFO, _) => {
                // The top bit of the AttributeModifier only says that the SM supports extended link
                // speeds.
                let number =
                    u8::try_from(modifier & !(1 << 31)).map_err(|_| Refused::InvalidValue)?;
                let id = at.node.port(node.selected(number, at.number));
                if let Some(new) = new {
                    self.control_port(id, new, hosts)?;
                }
                let port = self.port(id).ok_or(Refused::InvalidValue)?;
                let mut info = port.info();
                let has_host = datapath.host_port(id.number).is_some();
                let capabilities = port.get(port_info::CAPABILITIES)
                    | self.embedded_capabilities(port, has_host, smp);
                port_info::CAPABILITIES.set(&mut info, capabilities);
                port_info::LOCAL_PORT.set(&mut info, at.number);
                Ok(info)
            }
            (PKEY_TABLE, _) => node.pkey_block(at.number, modifier, new),
            (SL_TO_VL_TABLE, _) => node.sl_to_vl_table(at.number, modifier, new),
            (VL_ARBITRATION, _) => node.arbitration_block(at.number, modifier, new),
            // GUIDCap is 1, so there are no alias GUIDs and a Set changes nothing.
            (GUID_INFO, _) if modifier == 0 => {
                let mut block = [0; 64];
                block[..8].copy_from_slice(&node.port(end).map_or(0, Port::guid).to_be_bytes());
                Ok(block)
            }
            (GUID_INFO, _) => Err(Refused::InvalidValue),
            _ => Err(Refused::UnknownAttribute),
        }
    }
}
