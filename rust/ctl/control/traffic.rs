// SPDX-License-Identifier: GPL-2.0

//! The queue pairs of an HCA, and what they have carried.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::errno::Errno;
use serde::Serialize;

use super::{Control, Hca, ABI_VERSION, PATH};

#[derive(Clone, Copy, Default, Serialize)]
#[repr(C)]
pub struct Traffic {
    pub sent_packets: u64,
    pub sent_bytes: u64,
    pub received_packets: u64,
    pub received_bytes: u64,
    pub retransmissions: u64,
    pub naks_sent: u64,
    pub naks_received: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QpInfo {
    pub number: u32,
    pub port: u32,
    pub service: u32,
    pub state: u32,
    pub traffic: Traffic,
}

#[derive(Default)]
#[repr(C, align(8))]
struct ListQps {
    version: u32,
    count: u32,
    qps: u64,
    hca: u32,
    reserved: u32,
    total: Traffic,
}

mod ioctl {
    nix::ioctl_readwrite!(list_qps, 0x1b, 0xf4, super::ListQps);
}

impl Control {
    /// The HCA's own traffic and its queue pairs, unless it has left.
    pub fn traffic(&self, hca: &Hca) -> Result<Option<(Traffic, Vec<QpInfo>)>> {
        let mut qps = Vec::new();
        loop {
            let mut request = ListQps {
                version: ABI_VERSION,
                count: qps.len().try_into()?,
                qps: qps.as_mut_ptr() as u64,
                hca: hca.id,
                ..ListQps::default()
            };
            // SAFETY: The kernel writes to `request`, and to at most `count` entries of `qps`.
            match unsafe { ioctl::list_qps(self.0.as_raw_fd(), &mut request) } {
                Err(Errno::ENODEV) => return Ok(None),
                result => result.context(PATH)?,
            };
            let count = request.count as usize;
            if count <= qps.len() {
                qps.truncate(count);
                return Ok(Some((request.total, qps)));
            }
            // With room to spare, since a program may be making more.
            qps.resize(2 * count, QpInfo::default());
        }
    }
}
