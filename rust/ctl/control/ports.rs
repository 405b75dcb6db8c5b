// SPDX-License-Identifier: GPL-2.0

//! The fabric's ports that have cables, and which of their lanes wait for which.

use std::{
    collections::HashMap,
    ffi::{c_int, CStr},
    os::fd::AsRawFd,
};

use anyhow::{bail, Context, Result};
use nix::errno::Errno;
use softib::proto::fabric::Shape;
use softibctl::topology::PortName;

use super::{ioctl, uapi::*, Control, PATH};

/// The id of a node, and the number of a port.
pub type PortId = (u32, u32);

type Listing = unsafe fn(c_int, *mut softib_list) -> nix::Result<c_int>;

/// A port, and what it has sent into its cable.
pub struct CabledPort {
    pub id: PortId,
    pub name: PortName,
    /// There is none beyond a tunnel.
    pub peer: Option<PortName>,
    pub is_of_switch: bool,
    pub is_active: bool,
    pub shape: Shape,
    /// The lanes that have packets to send, and have had no credits for 100 ms.
    pub stalled_vls: Vec<u8>,
    pub queued_bytes: u64,
    pub sent_bytes: u64,
    pub sent_packets: u64,
    pub wait_us: u64,
    pub discards: u64,
}

/// A virtual lane of the cable into which a port sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub port: PortId,
    pub vl: u8,
}

impl Control {
    /// # Safety
    ///
    /// `listing` must be an ioctl that lists entries of the type `T`.
    unsafe fn entries<T: Clone + Default>(&self, listing: Listing) -> Result<Vec<T>> {
        let mut entries = Vec::<T>::new();
        loop {
            let mut request = softib_list {
                version: SOFTIB_ABI_VERSION,
                count: entries.len().try_into()?,
                entries: entries.as_mut_ptr() as u64,
            };
            // SAFETY: The kernel writes to `request`, and to at most `count` entries of `entries`.
            match unsafe { listing(self.0.as_raw_fd(), &mut request) } {
                Err(Errno::ENODEV) => return Ok(Vec::new()),
                Err(Errno::ENOTTY) => {
                    bail!("the module that is loaded is too old to list its ports: reload it")
                }
                result => result.context(PATH)?,
            };
            let count = request.count as usize;
            if count <= entries.len() {
                entries.truncate(count);
                return Ok(entries);
            }
            // With room to spare, since the list may be growing.
            entries.resize(count + count / 4, T::default());
        }
    }

    pub fn cabled_ports(&self) -> Result<Vec<CabledPort>> {
        // SAFETY: `softib.h` gives this ioctl this type.
        let infos: Vec<softib_port_info> = unsafe { self.entries(ioctl::list_ports) }?;
        let mut names = HashMap::new();
        for info in &infos {
            names.insert(
                info.node,
                CStr::from_bytes_until_nul(&info.name)?.to_string_lossy(),
            );
        }
        let name = |node, number: u32| {
            Some(PortName {
                node: names.get(&node)?.to_string(),
                number: number.try_into().ok()?,
            })
        };
        let ports = infos.iter().filter_map(|info| {
            Some(CabledPort {
                id: (info.node, info.port),
                name: name(info.node, info.port)?,
                peer: match info.flags & SOFTIB_PORT_TUNNEL {
                    // A cable that has only just been laid may be listed at one end.
                    0 => Some(name(info.peer_node, info.peer_port)?),
                    _ => None,
                },
                is_of_switch: info.flags & SOFTIB_PORT_SWITCH != 0,
                is_active: info.flags & SOFTIB_PORT_ACTIVE != 0,
                shape: Shape {
                    rate: info.rate,
                    delay_ns: info.delay_ns,
                },
                stalled_vls: (0..16)
                    .filter(|vl| info.stalled_vls & (1 << vl) != 0)
                    .collect(),
                queued_bytes: info.queued_bytes,
                sent_bytes: info.sent_bytes,
                sent_packets: info.sent_packets,
                wait_us: info.wait_us,
                discards: info.discards,
            })
        });
        Ok(ports.collect())
    }

    /// Each pair of lanes such that packets have gone on from the first to the second.
    pub fn dependencies(&self) -> Result<Vec<(Lane, Lane)>> {
        // SAFETY: `softib.h` gives this ioctl this type.
        let all: Vec<softib_dependency> = unsafe { self.entries(ioctl::list_dependencies) }?;
        let lane = |node, port, vl: u32| {
            anyhow::Ok(Lane {
                port: (node, port),
                vl: vl.try_into()?,
            })
        };
        let pair = |it: &softib_dependency| {
            Ok((
                lane(it.from_node, it.from_port, it.from_vl)?,
                lane(it.to_node, it.to_port, it.to_vl)?,
            ))
        };
        all.iter().map(pair).collect()
    }
}
