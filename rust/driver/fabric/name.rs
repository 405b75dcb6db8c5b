// SPDX-License-Identifier: GPL-2.0

//! The names of nodes.

use kernel::prelude::*;

use crate::{
    proto::wire::mad::{self, Attribute},
    sys::compat::{string_until_nul, ENAMETOOLONG},
};

const MAX_LEN: usize = 63;

/// A name that suits a folder and an RDMA device, padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(Attribute);

impl Name {
    pub(crate) fn new(text: &[u8]) -> Result<Self> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:+".contains(byte);
        match text.len() {
            1..=MAX_LEN if text.iter().all(is_plain) && !text.starts_with(b".") => {
                Ok(Self(mad::padded(text.iter().copied())))
            }
            ..=MAX_LEN => Err(EINVAL),
            _ => Err(ENAMETOOLONG),
        }
    }

    pub(crate) fn as_cstr(&self) -> &CStr {
        string_until_nul(&self.0)
    }

    pub(super) fn to_bytes(self) -> Attribute {
        self.0
    }

    /// Returns the default NodeDescription of a node with this name.
    pub(super) fn description(&self) -> Attribute {
        mad::padded([&b"softib "[..], &self.0].into_iter().flatten().copied())
    }

    /// Returns the candidates for the default GUID of a node with this name. They are locally
    /// administered, and leave room for the port GUIDs.
    ///
    /// The first is a hash of the name (FNV-1a), so an SM's files stay valid when the node is
    /// created again. A `salt` other than zero tells apart the nodes of different machines.
    pub(super) fn guids(&self, salt: u64) -> impl Iterator<Item = u64> {
        let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let hash = self.0.iter().fold(0xcbf2_9ce4_8422_2325 ^ salt, mix);
        // The first byte is not 0x02, because `ib_srpt` listens on its GUID as a service ID, and
        // the CM reserves such IDs.
        (0..=u16::MAX).map(move |attempt| (0x06 << 56) | (((hash >> 16) ^ u64::from(attempt)) << 8))
    }
}
