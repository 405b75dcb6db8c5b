// SPDX-License-Identifier: GPL-2.0

//! The MADs and records of subnet administration.

#![expect(missing_docs, reason = "the constants have the specification's names")]

use super::{mad::Mad, Component, Field, Rate, Template};

pub const VERSION: u8 = 2;
/// Bytes of records in one MAD.
pub const DATA_LEN: usize = 200;
/// Bytes before them that RMPP counts as its payload.
pub const HEADER_LEN: usize = 20;

pub const SM_KEY: Field<u64> = Field::at(288, 64);
/// From one record of a table to the next, in units of eight bytes.
pub const STRIDE: Field<u16> = Field::at(352, 16);
pub const MASK: Field<u64> = Field::at(384, 64);

pub const CLASS_PORT_INFO: u16 = 0x01;
pub const INFORM_INFO: u16 = 0x03;
pub const NODE_RECORD: u16 = 0x11;
pub const PORT_INFO_RECORD: u16 = 0x12;
pub const PATH_RECORD: u16 = 0x35;
pub const MEMBER_RECORD: u16 = 0x38;

/// A value that a request may bound, rather than give.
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

    /// Whether `template` would take the value with this code.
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

    /// The place of a code on the scale. An unknown one comes last.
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

    pub fn set(self, record: &mut [u8], code: u8) {
        self.selector.set(record, Self::EXACTLY);
        self.value.set(record, code);
    }
}

impl Mad {
    /// The record of a request.
    pub fn template(&self) -> Template<'_> {
        Template {
            mask: self.get(MASK),
            record: &self.0[56..],
        }
    }

    /// Writes as much of `data` as fits, and zeros after it.
    pub fn set_records(&mut self, data: &[u8]) {
        let (room, len) = (&mut self.0[56..], data.len().min(DATA_LEN));
        room.fill(0);
        if let Some((to, from)) = room.get_mut(..len).zip(data.get(..len)) {
            to.copy_from_slice(from);
        }
    }

    /// Clears the header of the protocol that carries tables.
    pub fn clear_rmpp(&mut self) {
        self.0[24..36].fill(0);
    }
}

/// The reliable multi-packet protocol.
pub mod rmpp {
    use crate::proto::wire::Field;

    pub const VERSION: Field<u8> = Field::at(192, 8);
    pub const TYPE: Field<u8> = Field::at(200, 8);
    pub const RESPONSE_TIME: Field<u8> = Field::at(208, 5);
    pub const LAST: Field<bool> = Field::at(213, 1);
    pub const FIRST: Field<bool> = Field::at(214, 1);
    pub const ACTIVE: Field<bool> = Field::at(215, 1);
    pub const STATUS: Field<u8> = Field::at(216, 8);
    pub const SEGMENT: Field<u32> = Field::at(224, 32);
    /// In data: that of the whole payload in the first segment, and that of its own in the last.
    pub const LENGTH: Field<u32> = Field::at(256, 32);
    /// In an acknowledgement: the last segment that may be sent.
    pub const WINDOW_END: Field<u32> = LENGTH;

    pub const DATA: u8 = 1;
    pub const ACK: u8 = 2;
    pub const ABORT: u8 = 4;

    pub const NO_RESPONSE_TIME: u8 = 0x1f;
    pub const TOO_MANY_RETRIES: u8 = 126;
}

pub mod class_info {
    use crate::proto::wire::Field;

    pub const LEN: usize = 72;
    pub const BASE_VERSION: Field<u8> = Field::at(0, 8);
    pub const CLASS_VERSION: Field<u8> = Field::at(8, 8);
    pub const MATCHES_CAPABILITIES: Field<bool> = Field::at(18, 1);
    pub const HAS_MULTICAST: Field<bool> = Field::at(22, 1);
    pub const HAS_SEND_ONLY_MEMBERS: Field<bool> = Field::at(46, 1);
    pub const HAS_MULTICAST_TOP: Field<bool> = Field::at(55, 1);
    pub const RESPONSE_TIME: Field<u8> = Field::at(59, 5);
}

/// A LID, a NodeInfo and a NodeDescription.
pub mod node_record {
    use crate::proto::wire::Layout;

    pub const LEN: usize = 112;
    pub const LAYOUT: Layout = Layout(&[16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512]);
}

/// A LID, a port's number and its PortInfo.
pub mod port_record {
    use crate::proto::wire::{Component, Layout, Lid};

    pub const LEN: usize = 72;
    pub const LAYOUT: Layout = Layout(&[
        16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4, 4, 4, 4, 4, 8,
        8, 8, 4, 4, 3, 5, 4, 1, 1, 1, 1, 16, 16, 16, 8, 1, 2, 5, 3, 5, 4, 4,
    ]);
    pub const LID: Component<Lid> = LAYOUT.component(0);
    pub const NUMBER: Component<u8> = LAYOUT.component(1);
    pub const M_KEY: Component<u64> = LAYOUT.component(3);
    pub const CAPABILITIES: Component<u32> = LAYOUT.component(7);

    /// In the modifier: a port matches if it has at least the capabilities that are given.
    pub const AT_LEAST: u32 = 1 << 31;
}

pub mod path_record {
    use super::{Selected, LIFETIMES, MTUS, RATES};
    use crate::proto::wire::{Component, Gid, Layout, Lid};

    pub const LEN: usize = 64;
    const LAYOUT: Layout = Layout(&[
        32, 32, 128, 128, 16, 16, 1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8,
    ]);
    pub const SERVICE_HIGH: Component<u32> = LAYOUT.component(0);
    pub const SERVICE_LOW: Component<u32> = LAYOUT.component(1);
    pub const DGID: Component<Gid> = LAYOUT.component(2);
    pub const SGID: Component<Gid> = LAYOUT.component(3);
    pub const DLID: Component<Lid> = LAYOUT.component(4);
    pub const SLID: Component<Lid> = LAYOUT.component(5);
    pub const FLOW_LABEL: Component<u32> = LAYOUT.component(8);
    pub const HOP_LIMIT: Component<u32> = LAYOUT.component(9);
    pub const TRAFFIC_CLASS: Component<u32> = LAYOUT.component(10);
    pub const REVERSIBLE: Component<bool> = LAYOUT.component(11);
    pub const PATHS: Component<u8> = LAYOUT.component(12);
    pub const PKEY: Component<u16> = LAYOUT.component(13);
    pub const QOS_CLASS: Component<u32> = LAYOUT.component(14);
    pub const SL: Component<u32> = LAYOUT.component(15);
    pub const MTU: Selected = Selected {
        selector: LAYOUT.component(16),
        value: LAYOUT.component(17),
        scale: MTUS,
    };
    pub const RATE: Selected = Selected {
        selector: LAYOUT.component(18),
        value: LAYOUT.component(19),
        scale: RATES,
    };
    pub const LIFETIME: Selected = Selected {
        selector: LAYOUT.component(20),
        value: LAYOUT.component(21),
        scale: LIFETIMES,
    };
}

/// A multicast group, and a port that belongs to it.
pub mod member_record {
    use super::{Selected, LIFETIMES, MTUS, RATES};
    use crate::proto::wire::{Component, Gid, Layout, Lid};

    pub const LEN: usize = 56;
    pub const LAYOUT: Layout =
        Layout(&[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1]);
    pub const MGID: Component<Gid> = LAYOUT.component(0);
    pub const PORT_GID: Component<Gid> = LAYOUT.component(1);
    pub const QKEY: Component<u32> = LAYOUT.component(2);
    pub const MLID: Component<Lid> = LAYOUT.component(3);
    pub const MTU: Selected = Selected {
        selector: LAYOUT.component(4),
        value: LAYOUT.component(5),
        scale: MTUS,
    };
    pub const TRAFFIC_CLASS: Component<u32> = LAYOUT.component(6);
    pub const PKEY: Component<u16> = LAYOUT.component(7);
    pub const RATE: Selected = Selected {
        selector: LAYOUT.component(8),
        value: LAYOUT.component(9),
        scale: RATES,
    };
    pub const LIFETIME: Selected = Selected {
        selector: LAYOUT.component(10),
        value: LAYOUT.component(11),
        scale: LIFETIMES,
    };
    pub const SL: Component<u32> = LAYOUT.component(12);
    pub const FLOW_LABEL: Component<u32> = LAYOUT.component(13);
    pub const HOP_LIMIT: Component<u32> = LAYOUT.component(14);
    pub const SCOPE: Component<u8> = LAYOUT.component(15);
    pub const JOIN_STATE: Component<u8> = LAYOUT.component(16);

    /// The bits of a join state that keep a group in being: a full member, and one that only sends.
    pub const FULL_MEMBERS: u8 = 0b1001;
}

/// A subscription to notices.
pub mod inform_info {
    use crate::proto::wire::{Component, Gid, Layout, Lid};

    pub const LEN: usize = 40;
    const LAYOUT: Layout = Layout(&[128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24]);
    pub const GID: Component<Gid> = LAYOUT.component(0);
    pub const FIRST_LID: Component<Lid> = LAYOUT.component(1);
    pub const LAST_LID: Component<Lid> = LAYOUT.component(2);
    pub const IS_GENERIC: Component<u8> = LAYOUT.component(4);
    pub const SUBSCRIBE: Component<u8> = LAYOUT.component(5);
    pub const TYPE: Component<u16> = LAYOUT.component(6);
    pub const TRAP_NUMBER: Component<u16> = LAYOUT.component(7);
    pub const QP: Component<u32> = LAYOUT.component(8);
    pub const RESPONSE_TIME: Component<u8> = LAYOUT.component(10);
    pub const PRODUCER: Component<u32> = LAYOUT.component(12);

    pub const ANY: u16 = 0xffff;
    pub const ANY_PRODUCER: u32 = 0xff_ffff;
}

/// A Notice, and the GID of its issuer.
pub mod report {
    use crate::proto::wire::{Component, Gid, Layout};

    pub const LEN: usize = 80;
    const LAYOUT: Layout = Layout(&[128, 128, 256, 128]);
    /// Only for ports and groups that come or go.
    pub const SUBJECT: Component<Gid> = LAYOUT.component(1);
    pub const ISSUER: Component<Gid> = LAYOUT.component(3);
}
