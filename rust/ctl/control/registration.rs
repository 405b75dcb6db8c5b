// SPDX-License-Identifier: GPL-2.0

//! A capture or a fault rule, which lasts as long as its file.

use std::{
    ffi::CStr,
    io::{ErrorKind, Read},
    os::fd::AsRawFd,
};

use anyhow::{anyhow, Context, Error, Result};
use nix::errno::Errno;
use softib::proto::inject::Request;

use super::{errno, ioctl, uapi::*, Control, Packet, Progress, Target, PATH};

pub struct Registration(Control);

impl Packet {
    pub fn is_received(&self) -> bool {
        u32::from(self.flags) & SOFTIB_PACKET_RECEIVED != 0
    }

    pub fn is_dropped(&self) -> bool {
        u32::from(self.flags) & SOFTIB_PACKET_DROPPED != 0
    }

    pub fn lacks_icrc(&self) -> bool {
        u32::from(self.flags) & SOFTIB_PACKET_NO_ICRC != 0
    }
}

impl Progress {
    pub fn has_hca_left(&self) -> bool {
        self.state == u64::from(SOFTIB_STATE_HCA_LEFT)
    }
}

pub(super) fn flag(flag: u32, is_set: bool) -> u32 {
    flag * u32::from(is_set)
}

fn explain(error: Errno, target: &Target, what: &str) -> Error {
    let name = &target.name;
    match error {
        Errno::EPERM => {
            anyhow!("{what} need CAP_NET_ADMIN in the initial user namespace: use sudo")
        }
        Errno::ENOSPC => anyhow!("{name} has as many {what} as it can: end one first"),
        Errno::ENODEV => anyhow!("{name} has been removed"),
        _ => Error::new(error).context(PATH),
    }
}

impl Control {
    pub fn capture(
        self,
        target: &Target,
        qp: Option<u32>,
        snaplen: u32,
        buffer_size: u32,
    ) -> Result<Registration> {
        let request = softib_capture {
            version: SOFTIB_ABI_VERSION,
            hca: target.id,
            flags: target.flags() | flag(SOFTIB_ONE_QP, qp.is_some()),
            qp: qp.unwrap_or(0),
            snaplen,
            buffer_size,
        };
        // SAFETY: The kernel only reads `request`.
        unsafe { ioctl::capture(self.0.as_raw_fd(), &request) }
            .map_err(|error| explain(error, target, "captures"))?;
        Ok(Registration(self))
    }

    pub fn inject(self, target: &Target, request: &Request, own: bool) -> Result<Registration> {
        let schedule = request.schedule;
        let mut rule = softib_rule {
            version: SOFTIB_ABI_VERSION,
            hca: target.id,
            fault: request.fault,
            flags: target.flags()
                | flag(SOFTIB_ONE_QP, request.qp.is_some())
                | flag(SOFTIB_RECEIVED, request.received)
                | flag(SOFTIB_BY_CHANCE, schedule.probability.is_some())
                | flag(SOFTIB_AT_ONCE, request.at_once)
                | flag(SOFTIB_OWN, own),
            qp: request.qp.unwrap_or(0),
            value: request.value,
            duration_ns: request.duration_ns,
            opcodes: request.opcodes.0,
            after: schedule.after,
            every: schedule.every,
            probability: schedule.probability.unwrap_or(0).into(),
            seed: schedule.seed,
            count: schedule.count,
            cause: [0; SOFTIB_CAUSE_MAX as usize],
        };
        // SAFETY: The kernel writes only to `rule`.
        match unsafe { ioctl::inject(self.0.as_raw_fd(), &mut rule) } {
            Ok(_) => Ok(Registration(self)),
            Err(Errno::EINVAL) => Err(anyhow!(
                "{}: {}",
                target.name,
                CStr::from_bytes_until_nul(&rule.cause)?.to_string_lossy()
            )),
            Err(error) => Err(explain(error, target, "fault rules")),
        }
    }
}

impl Registration {
    /// Waits for packets, and gives each with its bytes. There are none once it has ended.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> Result<Vec<(Packet, &'a [u8])>> {
        let len = loop {
            match (&self.0 .0).read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if errno(&error) == Errno::ENODEV => break 0,
                result => break result.context(PATH)?,
            }
        };
        let (mut rest, mut packets) = (&buffer[..len], Vec::new());
        while let Some((header, after)) = rest.split_at_checked(size_of::<Packet>()) {
            let packet: Packet = bytemuck::pod_read_unaligned(header);
            let captured = usize::from(packet.captured);
            packets.push((packet, &after[..captured]));
            rest = &after[captured.next_multiple_of(8)..];
        }
        Ok(packets)
    }

    pub fn stop(&self) -> Result<()> {
        // SAFETY: The call has no argument, and touches none of our memory.
        unsafe { ioctl::stop(self.0 .0.as_raw_fd()) }
            .map(drop)
            .context(PATH)
    }

    pub fn progress(&self) -> Result<Progress> {
        let mut progress = Progress::default();
        // SAFETY: The kernel writes only to `progress`.
        unsafe { ioctl::progress(self.0 .0.as_raw_fd(), &mut progress) }.context(PATH)?;
        Ok(progress)
    }
}
