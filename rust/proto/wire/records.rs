// SPDX-License-Identifier: GPL-2.0

//! The records of subnet administration that mirror a table of the fabric, or list its services.
//!
//! Each has its `ID` as an attribute, and its `LEN` in a table.

#![expect(missing_docs, reason = "the constants have the specification's names")]

use super::{Component, Layout, Lid};

/// Each record of a port or a switch starts with its LID.
pub const LID: Component<Lid> = Layout(&[16]).component(0);
/// The record of a table's block has eight bytes before the block.
pub const BLOCK_RECORD_LEN: usize = 72;

pub mod sl_to_vl {
    use crate::proto::wire::{Component, Layout};

    pub const ID: u16 = 0x13;
    pub const LEN: usize = 16;
    pub const LAYOUT: Layout = Layout(&[16, 8, 8, 32, 64]);
    pub const INPUT_PORT: Component<u8> = LAYOUT.component(1);
    pub const OUTPUT_PORT: Component<u8> = LAYOUT.component(2);
}

pub mod switch_info {
    use crate::proto::wire::Layout;

    pub const ID: u16 = 0x14;
    pub const LEN: usize = 24;
    pub const LAYOUT: Layout = Layout(&[
        16, 16, 16, 16, 16, 16, 8, 8, 8, 5, 1, 2, 16, 16, 1, 1, 1, 1, 1, 3, 8, 16,
    ]);
}

pub mod linear_table {
    use crate::proto::wire::{Component, Layout};

    pub const ID: u16 = 0x15;
    pub const LAYOUT: Layout = Layout(&[16, 16, 32, 512]);
    pub const BLOCK: Component<u16> = LAYOUT.component(1);
}

pub mod multicast_table {
    use crate::proto::wire::{Component, Layout};

    pub const ID: u16 = 0x17;
    pub const LAYOUT: Layout = Layout(&[16, 4, 3, 9, 32, 512]);
    pub const POSITION: Component<u8> = LAYOUT.component(1);
    pub const BLOCK: Component<u32> = LAYOUT.component(3);
}

pub mod sm_info {
    use crate::proto::wire::Layout;

    pub const ID: u16 = 0x18;
    pub const LEN: usize = 32;
    pub const LAYOUT: Layout = Layout(&[16, 16, 64, 64, 32, 4, 4]);
}

pub mod link {
    use crate::proto::wire::{Component, Layout, Lid};

    pub const ID: u16 = 0x20;
    pub const LEN: usize = 8;
    pub const LAYOUT: Layout = Layout(&[16, 8, 8, 16]);
    pub const FROM_PORT: Component<u8> = LAYOUT.component(1);
    pub const TO_PORT: Component<u8> = LAYOUT.component(2);
    pub const TO_LID: Component<Lid> = LAYOUT.component(3);
}

pub mod guid_info {
    use crate::proto::wire::{Component, Layout};

    pub const ID: u16 = 0x30;
    pub const LAYOUT: Layout = Layout(&[16, 8, 8, 32, 64, 64, 64, 64, 64, 64, 64, 64]);
    pub const FIRST_GUID: Component<u64> = LAYOUT.component(4);
}

pub mod service {
    use crate::proto::wire::{Component, Gid, Layout};

    pub const ID: u16 = 0x31;
    pub const LEN: usize = 176;
    pub const LAYOUT: Layout = Layout(&[
        64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 16, 16, 16,
        16, 16, 16, 16, 16, 32, 32, 32, 32, 64, 64,
    ]);
    pub const SERVICE_ID: Component<u64> = LAYOUT.component(0);
    pub const GID: Component<Gid> = LAYOUT.component(1);
    pub const PKEY: Component<u16> = LAYOUT.component(2);
    /// In seconds.
    pub const LEASE: Component<u32> = LAYOUT.component(4);
    /// It has the width of a GID.
    pub const KEY: Component<Gid> = LAYOUT.component(5);

    pub const FOR_EVER: u32 = u32::MAX;
}

pub mod pkey_table {
    use crate::proto::wire::{Component, Layout};

    pub const ID: u16 = 0x33;
    pub const LAYOUT: Layout = Layout(&[16, 16, 8, 24, 512]);
    pub const PORT: Component<u8> = LAYOUT.component(2);
}

pub mod vl_arbitration {
    use crate::proto::wire::{Component, Layout};

    pub const ID: u16 = 0x36;
    pub const LAYOUT: Layout = Layout(&[16, 8, 8, 32, 512]);
    pub const PORT: Component<u8> = LAYOUT.component(1);
    pub const BLOCK: Component<u8> = LAYOUT.component(2);
}

pub mod subscription {
    use crate::proto::wire::{Component, Gid, Layout};

    pub const ID: u16 = 0xf3;
    pub const LEN: usize = 64;
    pub const LAYOUT: Layout = Layout(&[128, 16, 48]);
    pub const SUBSCRIBER: Component<Gid> = LAYOUT.component(0);
}
