// SPDX-License-Identifier: GPL-2.0

//! `/dev/softib`, as `softib.h` describes it.

mod failures;
mod ports;
mod registration;
mod target;
mod traffic;
pub mod uapi;

use std::{
    ffi::CStr,
    fs::File,
    io::{self, Read},
    mem::offset_of,
    os::fd::AsRawFd,
    path::Path,
};

use anyhow::{bail, ensure, Context, Result};
use bytemuck::Pod;
use nix::errno::Errno;
use serde::Serialize;
use softibctl::topology::Guid;

use self::uapi::{
    softib_event, softib_hca_info, softib_list_hcas, softib_sm_status, SOFTIB_ABI_VERSION,
};
pub use self::{
    ports::{CabledPort, Lane, PortId},
    registration::Registration,
    target::Target,
    uapi::{
        softib_account as Account, softib_manager_info as ManagerInfo, softib_packet as Packet,
        softib_progress as Progress, softib_qp_info as QpInfo, softib_traffic as Traffic,
    },
};

pub const PATH: &str = "/dev/softib";

mod ioctl {
    use super::uapi::*;

    nix::ioctl_readwrite_bad!(list_hcas, SOFTIB_IOCTL_LIST_HCAS, softib_list_hcas);
    nix::ioctl_none_bad!(watch_ports, SOFTIB_IOCTL_WATCH_PORTS);
    nix::ioctl_readwrite_bad!(sm_status, SOFTIB_IOCTL_SM_STATUS, softib_sm_status);
    nix::ioctl_none_bad!(sm_sweep, SOFTIB_IOCTL_SM_SWEEP);
    nix::ioctl_readwrite_bad!(list_qps, SOFTIB_IOCTL_LIST_QPS, softib_list_qps);
    nix::ioctl_readwrite_bad!(
        list_failures,
        SOFTIB_IOCTL_LIST_FAILURES,
        softib_list_failures
    );
    nix::ioctl_readwrite_bad!(list_ports, SOFTIB_IOCTL_LIST_PORTS, softib_list);
    nix::ioctl_readwrite_bad!(
        list_dependencies,
        SOFTIB_IOCTL_LIST_DEPENDENCIES,
        softib_list
    );
    nix::ioctl_write_ptr_bad!(check, SOFTIB_IOCTL_CHECK, softib_check);
    nix::ioctl_write_ptr_bad!(capture, SOFTIB_IOCTL_CAPTURE, softib_capture);
    nix::ioctl_readwrite_bad!(inject, SOFTIB_IOCTL_INJECT, softib_rule);
    nix::ioctl_read_bad!(progress, SOFTIB_IOCTL_PROGRESS, softib_progress);
    nix::ioctl_none_bad!(stop, SOFTIB_IOCTL_STOP);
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

/// Reads the field at `offset` of a structure.
fn field<T: Pod>(bytes: &[u8], offset: usize) -> T {
    bytemuck::pod_read_unaligned(&bytes[offset..][..size_of::<T>()])
}

impl Hca {
    fn decode(info: &softib_hca_info) -> Result<Self> {
        Ok(Self {
            id: info.id,
            link: match info.link_type {
                uapi::SOFTIB_LINK_INFINIBAND => Link::InfiniBand,
                _ => Link::Roce,
            },
            guid: Guid(u64::from_be(info.node_guid)),
            name: CStr::from_bytes_until_nul(&info.name)?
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

    /// For what makes no sense without an HCA.
    pub fn require() -> Result<Self> {
        require_module()?;
        Self::open()?.context("softib has no device: \"rdma link add\" makes one")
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
        let mut infos = Vec::new();
        loop {
            let mut request = softib_list_hcas {
                version: SOFTIB_ABI_VERSION,
                count: infos.len().try_into()?,
                hcas: infos.as_mut_ptr() as u64,
            };
            // SAFETY: The kernel writes to `request`, and to at most `count` entries of `infos`.
            match unsafe { ioctl::list_hcas(self.0.as_raw_fd(), &mut request) } {
                Err(Errno::ENODEV) => return Ok(Vec::new()),
                result => result.context(PATH)?,
            };
            match infos.get(..request.count as usize) {
                Some(all) => return all.iter().map(Hca::decode).collect(),
                None => infos.resize(request.count as usize, softib_hca_info::default()),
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

    pub fn sm_status(&self) -> Result<(softib_sm_status, Vec<ManagerInfo>)> {
        let mut managers = Vec::new();
        loop {
            let mut request = softib_sm_status {
                version: SOFTIB_ABI_VERSION,
                count: managers.len().try_into()?,
                managers: managers.as_mut_ptr() as u64,
                ..softib_sm_status::default()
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
        let mut bytes = [0; size_of::<softib_event>()];
        match self.0.read_exact(&mut bytes) {
            Err(error) if errno(&error) == Errno::ENODEV => return Ok(None),
            result => result.context(PATH)?,
        }
        let port = field(&bytes, offset_of!(softib_event, __bindgen_anon_1));
        let hca = Hca::decode(&field(&bytes, offset_of!(softib_event, hca)))?;
        Ok(Some(match field(&bytes, offset_of!(softib_event, kind)) {
            uapi::SOFTIB_EVENT_HCA_ARRIVED => Event::Arrived(hca),
            uapi::SOFTIB_EVENT_HCA_REMOVED => Event::Removed(hca),
            uapi::SOFTIB_EVENT_PORT_ACTIVE => Event::PortActive(hca, port),
            uapi::SOFTIB_EVENT_PORT_DOWN => Event::PortDown(hca, port),
            _ => Event::Overflow,
        }))
    }
}

pub fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}
