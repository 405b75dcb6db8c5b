// SPDX-License-Identifier: GPL-2.0

//! Reading the kernel's log.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
};

use anyhow::Result;
use nix::fcntl::OFlag;

pub struct KernelLog(File);

impl KernelLog {
    pub fn open() -> Result<Self> {
        let mut options = File::options();
        options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
        Ok(Self(options.open("/dev/kmsg")?))
    }

    /// The records since the last call, as `/dev/kmsg` has them.
    pub fn take(&mut self) -> Result<Vec<String>> {
        let (mut records, mut buffer) = (Vec::new(), [0; 8192]);
        loop {
            records.push(match self.0.read(&mut buffer) {
                Ok(len) => String::from_utf8_lossy(&buffer[..len]).into(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(records),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    "4,0,0,-;the log has overflowed\n".into()
                }
                Err(error) => return Err(error.into()),
            });
        }
    }
}
