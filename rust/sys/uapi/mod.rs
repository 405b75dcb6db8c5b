// SPDX-License-Identifier: GPL-2.0

//! The structures and numbers of `softib.h`.

use kernel::transmute::{AsBytes, FromBytes};

pub(crate) use super::bindings::{
    softib_account as AccountInfo, softib_hca_info as HcaInfo, softib_list_hcas as ListHcas,
    softib_manager_info as ManagerInfo, softib_sm_status as SmStatus,
    SOFTIB_ABI_VERSION as ABI_VERSION, SOFTIB_EVENT_BACKLOG as EVENT_BACKLOG,
    SOFTIB_EVENT_HCA_ARRIVED as EVENT_HCA_ARRIVED, SOFTIB_EVENT_HCA_REMOVED as EVENT_HCA_REMOVED,
    SOFTIB_EVENT_OVERFLOW as EVENT_OVERFLOW, SOFTIB_EVENT_PORT_ACTIVE as EVENT_PORT_ACTIVE,
    SOFTIB_EVENT_PORT_DOWN as EVENT_PORT_DOWN, SOFTIB_LINK_INFINIBAND as LINK_INFINIBAND,
    SOFTIB_LINK_ROCE as LINK_ROCE, SOFTIB_LIST_HCAS as IOCTL_LIST_HCAS,
    SOFTIB_MANAGER_EMBEDDED as MANAGER_EMBEDDED, SOFTIB_MANAGER_MASTER as MANAGER_MASTER,
    SOFTIB_MANAGER_STANDBY as MANAGER_STANDBY, SOFTIB_SM_BUSY as SM_BUSY,
    SOFTIB_SM_ENABLED as SM_ENABLED, SOFTIB_SM_INCOMPLETE as SM_INCOMPLETE,
    SOFTIB_SM_STATUS as IOCTL_SM_STATUS, SOFTIB_SM_SWEEP as IOCTL_SM_SWEEP,
    SOFTIB_WATCH_PORTS as IOCTL_WATCH_PORTS,
};

/// `struct softib_event`, without its union.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Event {
    pub(crate) kind: u32,
    pub(crate) port: u32,
    pub(crate) hca: HcaInfo,
}

// The sizes are the sums of the fields, so there is no padding.
kernel::static_assert!(size_of::<ListHcas>() == 16);
kernel::static_assert!(size_of::<HcaInfo>() == 80);
kernel::static_assert!(size_of::<Event>() == 88);
kernel::static_assert!(size_of::<ManagerInfo>() == 32);
kernel::static_assert!(size_of::<SmStatus>() == 128);
kernel::static_assert!(size_of::<Event>() == size_of::<super::bindings::softib_event>());

// SAFETY: It consists of integers, for which any bits are valid.
unsafe impl FromBytes for ListHcas {}
// SAFETY: As above.
unsafe impl FromBytes for SmStatus {}
// SAFETY: It consists of integers, with no padding.
unsafe impl AsBytes for ListHcas {}
// SAFETY: As above.
unsafe impl AsBytes for HcaInfo {}
// SAFETY: As above.
unsafe impl AsBytes for Event {}
// SAFETY: As above.
unsafe impl AsBytes for ManagerInfo {}
// SAFETY: As above.
unsafe impl AsBytes for SmStatus {}
