// SPDX-License-Identifier: GPL-2.0

//! The MADs and records of the subnet administrator (SA).

#![expect(missing_docs, reason = "the constants have the specification's names")]

use super::{mad::Mad, Component, Field, Layout, Rate, Template};

/// The ClassVersion of the SA's class, SubnAdm.
pub const VERSION: u8 = 2;
/// Bytes of records in one SA MAD.
pub const DATA_LEN: usize = 200;
/// Bytes in the SA header, which RMPP counts as payload in every segment.
pub const HEADER_LEN: usize = 20;

/// SM_Key in the SA header (IBA 15.2.1.1).
pub const SM_KEY: Field<u64> = Field::at(288, 64);
/// AttributeOffset: the distance from one record of a table to the next, in units of eight bytes.
pub const STRIDE: Field<u16> = Field::at(352, 16);
/// ComponentMask: a bit for each component of the record that the request specifies.
pub const MASK: Field<u64> = Field::at(384, 64);

pub const CLASS_PORT_INFO: u16 = 0x01;
pub const INFORM_INFO: u16 = 0x03;
pub const NODE_RECORD: u16 = 0x11;
pub const PORT_INFO_RECORD: u16 = 0x12;
pub const PATH_RECORD: u16 = 0x35;
pub const MEMBER_RECORD: u16 = 0x38;

/// A component that a request may bound with a selector, rather than give: MTU, Rate or
/// PacketLifeTime.
#[derive(Clone, Copy)]
pub struct Selected {
    pub selector: Component<u8>,
    pub value: Component<u8>,
    /// The codes of the values that softib knows, from least to most.
    pub scale: &'static [u8],
}

const MTUS: &[u8] = &[1, 2, 3, 4, 5];
const RATES: &[u8] = &Rate::SCALE;
const LIFETIMES: &[u8] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18,
];

impl Selected {
    const MORE_THAN: u8 = 0;
    const LESS_THAN: u8 = 1;
    const EXACTLY: u8 = 2;

    /// Describes the selector that is component `index` of `layout`, and the value that follows it.
    const fn at(layout: Layout, index: u32, scale: &'static [u8]) -> Self {
        Self {
            selector: layout.component(index),
            value: layout.component(index.wrapping_add(1)),
            scale,
        }
    }

    /// Returns whether the value with `code` satisfies the selector and the value in `template`. A
    /// missing selector means "exactly".
    pub fn allows(self, template: Template<'_>, code: u8) -> bool {
        let Some(bound) = self.value.given(template) else {
            return true;
        };
        let rank = |code| self.rank(code);
        match self.selector.given(template).unwrap_or(Self::EXACTLY) {
            Self::MORE_THAN => rank(code) > rank(bound),
            Self::LESS_THAN => rank(code) < rank(bound),
            Self::EXACTLY => code == bound,
            _ => true,
        }
    }

    /// Returns the position of `code` on the scale. An unknown code comes last.
    pub fn rank(self, code: u8) -> usize {
        self.scale.iter().take_while(|&&each| each != code).count()
    }

    /// Writes the greatest value that `template` allows, up to the one with the code `limit`.
    pub fn choose(self, template: Template<'_>, limit: u8, record: &mut [u8]) -> Option<()> {
        let choices = self.scale.iter().take(self.rank(limit).saturating_add(1));
        let best = choices
            .filter(|&&code| self.allows(template, code))
            .last()?;
        self.set(record, *best);
        Some(())
    }

    /// Writes the value with `code`, and the selector "exactly".
    pub fn set(self, record: &mut [u8], code: u8) {
        self.selector.set(record, Self::EXACTLY);
        self.value.set(record, code);
    }
}

impl Mad {
    /// Returns the record and the ComponentMask of an SA request.
    pub fn template(&self) -> Template<'_> {
        Template {
            mask: self.get(MASK),
            record: &self.0[56..],
        }
    }

    /// Fills the SA data with as much of `data` as fits, and zeros after it.
    pub fn set_records(&mut self, data: &[u8]) {
        let (room, len) = (&mut self.0[56..], data.len().min(DATA_LEN));
        room.fill(0);
        if let Some((to, from)) = room.get_mut(..len).zip(data.get(..len)) {
            to.copy_from_slice(from);
        }
    }

    /// Clears the RMPP header.
    pub fn clear_rmpp(&mut self) {
        self.0[24..36].fill(0);
    }
}

/// The header of the reliable multi-packet protocol, RMPP (IBA 13.6.2.1).
pub mod rmpp {
    use crate::proto::wire::Field;

    /// RMPPVersion.
    pub const VERSION: Field<u8> = Field::at(192, 8);
    /// RMPPType.
    pub const TYPE: Field<u8> = Field::at(200, 8);
    /// RRespTime.
    pub const RESPONSE_TIME: Field<u8> = Field::at(208, 5);
    /// RMPPFlags.Last.
    pub const LAST: Field<bool> = Field::at(213, 1);
    /// RMPPFlags.First.
    pub const FIRST: Field<bool> = Field::at(214, 1);
    /// RMPPFlags.Active.
    pub const ACTIVE: Field<bool> = Field::at(215, 1);
    /// RMPPStatus.
    pub const STATUS: Field<u8> = Field::at(216, 8);
    /// SegmentNumber.
    pub const SEGMENT: Field<u32> = Field::at(224, 32);
    /// PayloadLength of a DATA packet. The first segment gives the length of the whole transfer,
    /// and the last gives its own.
    pub const LENGTH: Field<u32> = Field::at(256, 32);
    /// NewWindowLast of an ACK: the last segment that may be sent.
    pub const WINDOW_END: Field<u32> = LENGTH;

    pub const DATA: u8 = 1;
    pub const ACK: u8 = 2;
    pub const ABORT: u8 = 4;

    /// The RRespTime that gives no time.
    pub const NO_RESPONSE_TIME: u8 = 0x1f;
    /// The RMPPStatus of an ABORT from a sender that has run out of retries.
    pub const TOO_MANY_RETRIES: u8 = 126;
}

/// ClassPortInfo, with the capability bits of the SA.
pub mod class_info {
    use crate::proto::wire::Field;

    pub const LEN: usize = 72;
    pub const BASE_VERSION: Field<u8> = Field::at(0, 8);
    pub const CLASS_VERSION: Field<u8> = Field::at(8, 8);
    /// IsPortInfoCapMaskMatchSupported in ClassPortInfo:CapabilityMask.
    pub const MATCHES_CAPABILITIES: Field<bool> = Field::at(18, 1);
    /// IsUDMulticastSupported in ClassPortInfo:CapabilityMask.
    pub const HAS_MULTICAST: Field<bool> = Field::at(22, 1);
    /// The bit of ClassPortInfo:CapabilityMask2 for joins as a SendOnlyFullMember.
    pub const HAS_SEND_ONLY_MEMBERS: Field<bool> = Field::at(46, 1);
    /// The bit of ClassPortInfo:CapabilityMask2 for SwitchInfo:MulticastFDBTop.
    pub const HAS_MULTICAST_TOP: Field<bool> = Field::at(55, 1);
    /// ClassPortInfo:RespTimeValue.
    pub const RESPONSE_TIME: Field<u8> = Field::at(59, 5);
}

/// NodeRecord (IBA 15.2.5.2): a LID, a NodeInfo and a NodeDescription.
pub mod node_record {
    use crate::proto::wire::Layout;

    pub const LEN: usize = 112;
    pub const LAYOUT: Layout = Layout(&[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512]);
}

/// PortInfoRecord (IBA 15.2.5.3): a LID, a port's number and its PortInfo.
pub mod port_record {
    use crate::proto::wire::{Component, Layout, Lid};

    pub const LEN: usize = 72;
    pub const LAYOUT: Layout = Layout(&[
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8,
        8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4,
    ]);
    /// PortInfoRecord:EndportLID.
    pub const LID: Component<Lid> = LAYOUT.component(0);
    /// PortInfoRecord:PortNum.
    pub const NUMBER: Component<u8> = LAYOUT.component(1);
    /// PortInfo:M_Key within the record.
    pub const M_KEY: Component<u64> = LAYOUT.component(3);
    /// PortInfo:CapabilityMask within the record.
    pub const CAPABILITIES: Component<u32> = LAYOUT.component(7);

    /// The bit of the AttributeModifier by which a port matches if its CapabilityMask has at least
    /// the bits that are given.
    pub const AT_LEAST: u32 = 1 << 31;
}

/// PathRecord (IBA 15.2.5.16).
pub mod path_record {
    use super::{Selected, LIFETIMES, MTUS, RATES};
    use crate::proto::wire::{Component, Gid, Layout, Lid};

    pub const LEN: usize = 64;
    const LAYOUT: Layout = Layout(&[
        32, 32, 128, 128, 16, 16, 1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8,
    ]);
    /// The upper half of PathRecord:ServiceID.
    pub const SERVICE_HIGH: Component<u32> = LAYOUT.component(0);
    /// The lower half of PathRecord:ServiceID.
    pub const SERVICE_LOW: Component<u32> = LAYOUT.component(1);
    pub const DGID: Component<Gid> = LAYOUT.component(2);
    pub const SGID: Component<Gid> = LAYOUT.component(3);
    pub const DLID: Component<Lid> = LAYOUT.component(4);
    pub const SLID: Component<Lid> = LAYOUT.component(5);
    /// PathRecord:FlowLabel.
    pub const FLOW_LABEL: Component<u32> = LAYOUT.component(8);
    /// PathRecord:HopLimit.
    pub const HOP_LIMIT: Component<u32> = LAYOUT.component(9);
    /// PathRecord:TClass.
    pub const TRAFFIC_CLASS: Component<u32> = LAYOUT.component(10);
    pub const REVERSIBLE: Component<bool> = LAYOUT.component(11);
    /// PathRecord:NumbPath.
    pub const PATHS: Component<u8> = LAYOUT.component(12);
    /// PathRecord:P_Key.
    pub const PKEY: Component<u16> = LAYOUT.component(13);
    /// PathRecord:QoSClass.
    pub const QOS_CLASS: Component<u32> = LAYOUT.component(14);
    pub const SL: Component<u32> = LAYOUT.component(15);
    pub const MTU: Selected = Selected::at(LAYOUT, 16, MTUS);
    pub const RATE: Selected = Selected::at(LAYOUT, 18, RATES);
    /// PathRecord:PacketLifeTime and its selector.
    pub const LIFETIME: Selected = Selected::at(LAYOUT, 20, LIFETIMES);
}

/// MCMemberRecord (IBA 15.2.5.17): a multicast group, and a port that belongs to it.
pub mod member_record {
    use super::{Selected, LIFETIMES, MTUS, RATES};
    use crate::proto::wire::{Component, Gid, Layout, Lid};

    pub const LEN: usize = 56;
    pub const LAYOUT: Layout =
        Layout(&[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1]);
    pub const MGID: Component<Gid> = LAYOUT.component(0);
    /// MCMemberRecord:PortGID.
    pub const PORT_GID: Component<Gid> = LAYOUT.component(1);
    /// MCMemberRecord:Q_Key.
    pub const QKEY: Component<u32> = LAYOUT.component(2);
    pub const MLID: Component<Lid> = LAYOUT.component(3);
    pub const MTU: Selected = Selected::at(LAYOUT, 4, MTUS);
    /// MCMemberRecord:TClass.
    pub const TRAFFIC_CLASS: Component<u32> = LAYOUT.component(6);
    /// MCMemberRecord:P_Key.
    pub const PKEY: Component<u16> = LAYOUT.component(7);
    pub const RATE: Selected = Selected::at(LAYOUT, 8, RATES);
    /// MCMemberRecord:PacketLifeTime and its selector.
    pub const LIFETIME: Selected = Selected::at(LAYOUT, 10, LIFETIMES);
    pub const SL: Component<u32> = LAYOUT.component(12);
    /// MCMemberRecord:FlowLabel.
    pub const FLOW_LABEL: Component<u32> = LAYOUT.component(13);
    /// MCMemberRecord:HopLimit.
    pub const HOP_LIMIT: Component<u32> = LAYOUT.component(14);
    pub const SCOPE: Component<u8> = LAYOUT.component(15);
    /// MCMemberRecord:JoinState.
    pub const JOIN_STATE: Component<u8> = LAYOUT.component(16);

    /// The bits of JoinState that keep a group in being: FullMember and SendOnlyFullMember.
    pub const FULL_MEMBERS: u8 = 0b1001;
}

/// InformInfo: a subscription to Notices.
pub mod inform_info {
    use crate::proto::wire::{Component, Gid, Layout, Lid};

    pub const LEN: usize = 40;
    const LAYOUT: Layout = Layout(&[128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24]);
    pub const GID: Component<Gid> = LAYOUT.component(0);
    /// InformInfo:LIDRangeBegin.
    pub const FIRST_LID: Component<Lid> = LAYOUT.component(1);
    /// InformInfo:LIDRangeEnd.
    pub const LAST_LID: Component<Lid> = LAYOUT.component(2);
    /// InformInfo:IsGeneric.
    pub const IS_GENERIC: Component<u8> = LAYOUT.component(4);
    pub const SUBSCRIBE: Component<u8> = LAYOUT.component(5);
    pub const TYPE: Component<u16> = LAYOUT.component(6);
    /// InformInfo:TrapNumber.
    pub const TRAP_NUMBER: Component<u16> = LAYOUT.component(7);
    /// InformInfo:QPN.
    pub const QP: Component<u32> = LAYOUT.component(8);
    /// InformInfo:RespTimeValue.
    pub const RESPONSE_TIME: Component<u8> = LAYOUT.component(10);
    /// InformInfo:ProducerType.
    pub const PRODUCER: Component<u32> = LAYOUT.component(12);

    /// The wildcard for LIDRangeBegin, Type and TrapNumber.
    pub const ANY: u16 = 0xffff;
    /// The wildcard for ProducerType.
    pub const ANY_PRODUCER: u32 = 0xff_ffff;
}

/// The Notice in a SubnAdmReport, which is the Notice of an SMP followed by IssuerGID.
pub mod report {
    use crate::proto::wire::{Component, Gid, Layout};

    pub const LEN: usize = 80;
    const LAYOUT: Layout = Layout(&[128, 128, 256, 128]);
    /// The port's GID or the MGID in the DataDetails of traps 64 to 67.
    pub const SUBJECT: Component<Gid> = LAYOUT.component(1);
    /// Notice:IssuerGID.
    pub const ISSUER: Component<Gid> = LAYOUT.component(3);
}
