// SPDX-License-Identifier: GPL-2.0

//! `/dev/softib`, as `softib.h` describes it.

mod registration;
mod traffic;

use std::{
    ffi::CStr,
    fs::File,
    io::{self, Read},
    os::fd::AsRawFd,
    path::Path,
};

use anyhow::{bail, ensure, Context, Result};
use nix::errno::Errno;
use serde::Serialize;
use softibctl::topology::Guid;

pub use self::{
    registration::{Packet, Progress, Registration},
    traffic::{QpInfo, Traffic},
};

pub const PATH: &str = "/dev/softib";
const ABI_VERSION: u32 = 1;
const INFO_LEN: usize = 80;
const EVENT_LEN: usize = 8 + INFO_LEN;
const LINK_INFINIBAND: u32 = 2;

#[repr(C, align(8))]
struct ListHcas {
    version: u32,
    count: u32,
    hcas: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
#[repr(C)]
pub struct Account {
    pub sent: u64,
    pub answered: u64,
    pub timed_out: u64,
    pub failed: u64,
    pub outstanding: u32,
    pub on_the_wire: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ManagerInfo {
    pub port_guid: [u8; 8],
    pub kind: u32,
    pub hca: u32,
    pub port: u32,
    pub lid: u32,
    pub switches: u32,
    pub adapter_ports: u32,
}

#[derive(Default)]
#[repr(C, align(8))]
pub struct SmStatus {
    version: u32,
    count: u32,
    managers: u64,
    pub flags: u64,
    pub sweeps: u64,
    pub last_sweep_ns: u64,
    pub last_sweep_end_ns: u64,
    pub smps: Account,
    pub traps: Account,
}

mod ioctl {
    nix::ioctl_readwrite!(list_hcas, 0x1b, 0xf0, super::ListHcas);
    nix::ioctl_none!(watch_ports, 0x1b, 0xf1);
    nix::ioctl_readwrite!(sm_status, 0x1b, 0xf2, super::SmStatus);
    nix::ioctl_none!(sm_sweep, 0x1b, 0xf3);
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    Roce,
    InfiniBand,
}

#[derive(Clone, Serialize)]
pub struct Hca {
    pub id: u32,
    pub name: String,
    pub link: Link,
    pub guid: Guid,
}

pub enum Event {
    Arrived(Hca),
    Removed(Hca),
    Overflow,
    PortActive(Hca, u32),
    PortDown(Hca, u32),
}

/// An open file of the control device.
pub struct Control(File);

fn word(bytes: &[u8], offset: usize) -> Result<u32> {
    Ok(u32::from_ne_bytes(bytes[offset..][..4].try_into()?))
}

impl Hca {
    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(Self {
            id: word(bytes, 0)?,
            link: if word(bytes, 4)? == LINK_INFINIBAND {
                Link::InfiniBand
            } else {
                Link::Roce
            },
            guid: Guid(u64::from_be_bytes(bytes[8..16].try_into()?)),
            name: CStr::from_bytes_until_nul(&bytes[16..])?
                .to_string_lossy()
                .into_owned(),
        })
    }
}

pub fn module_is_loaded() -> bool {
    Path::new("/sys/module/softib").exists()
}

pub fn require_module() -> Result<()> {
    ensure!(
        module_is_loaded(),
        "the module is not loaded: run \"modprobe softib\" or \"insmod softib.ko\" first"
    );
    Ok(())
}

/// All HCAs, oldest first.
pub fn hcas() -> Result<Vec<Hca>> {
    require_module()?;
    Control::open()?.map_or(Ok(Vec::new()), |control| control.list())
}

impl Control {
    /// There is none while there is no HCA.
    pub fn open() -> Result<Option<Self>> {
        match File::open(PATH) {
            Ok(file) => Ok(Some(Self(file))),
            Err(error) if matches!(errno(&error), Errno::ENOENT | Errno::ENODEV) => Ok(None),
            Err(error) => Err(error).context(PATH),
        }
    }

    /// A file of its own, with the HCA of that name.
    pub fn open_for(name: &str) -> Result<(Self, Hca)> {
        let all = hcas()?;
        let names: Vec<_> = all.iter().map(|hca| hca.name.as_str()).collect();
        match (Self::open()?, all.iter().find(|hca| hca.name == name)) {
            (Some(control), Some(hca)) => Ok((control, hca.clone())),
            _ if all.is_empty() => bail!("softib has no device: \"rdma link add\" makes one"),
            _ => bail!("softib has no device {name:?}, only {}", names.join(", ")),
        }
    }

    pub fn list(&self) -> Result<Vec<Hca>> {
        let mut infos = Vec::<[u8; INFO_LEN]>::new();
        loop {
            let mut request = ListHcas {
                version: ABI_VERSION,
                count: infos.len().try_into()?,
                hcas: infos.as_mut_ptr() as u64,
            };
            // SAFETY: The kernel writes to `request`, and to at most `count` entries of `infos`.
            match unsafe { ioctl::list_hcas(self.0.as_raw_fd(), &mut request) } {
                Err(Errno::ENODEV) => return Ok(Vec::new()),
                result => result.context(PATH)?,
            };
            match infos.get(..request.count as usize) {
                Some(all) => return all.iter().map(|info| Hca::decode(info)).collect(),
                None => infos.resize(request.count as usize, [0; INFO_LEN]),
            }
        }
    }

    pub fn watch_ports(&self) -> Result<()> {
        // SAFETY: The call has no argument, and touches none of our memory.
        match unsafe { ioctl::watch_ports(self.0.as_raw_fd()) } {
            Ok(_) | Err(Errno::ENODEV) => Ok(()),
            Err(error) => Err(error).context(PATH),
        }
    }

    pub fn sm_status(&self) -> Result<(SmStatus, Vec<ManagerInfo>)> {
        let mut managers = Vec::new();
        loop {
            let mut request = SmStatus {
                version: ABI_VERSION,
                count: managers.len().try_into()?,
                managers: managers.as_mut_ptr() as u64,
                ..SmStatus::default()
            };
            // SAFETY: The kernel writes to `request`, and to at most `count` entries of `managers`.
            unsafe { ioctl::sm_status(self.0.as_raw_fd(), &mut request) }.context(PATH)?;
            let had_room = request.count as usize <= managers.len();
            managers.resize(request.count as usize, ManagerInfo::default());
            if had_room {
                return Ok((request, managers));
            }
        }
    }

    pub fn request_sweep(&self) -> Result<(), Errno> {
        // SAFETY: The call has no argument, and touches none of our memory.
        unsafe { ioctl::sm_sweep(self.0.as_raw_fd()) }.map(drop)
    }

    /// Waits for the next event. There is none once the last HCA has left.
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        let mut bytes = [0; EVENT_LEN];
        match self.0.read_exact(&mut bytes) {
            Err(error) if errno(&error) == Errno::ENODEV => return Ok(None),
            result => result.context(PATH)?,
        }
        let (port, hca) = (word(&bytes, 4)?, Hca::decode(&bytes[8..])?);
        Ok(Some(match word(&bytes, 0)? {
            1 => Event::Arrived(hca),
            2 => Event::Removed(hca),
            4 => Event::PortActive(hca, port),
            5 => Event::PortDown(hca, port),
            _ => Event::Overflow,
        }))
    }
}

pub fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}
