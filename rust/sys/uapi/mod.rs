// SPDX-License-Identifier: GPL-2.0

//! The structures and numbers of `softib.h`, and in [`rxe`] those of the verbs.

pub(crate) mod rxe;

use kernel::transmute::{AsBytes, FromBytes};

pub(crate) use super::bindings::{
    softib_account as AccountInfo, softib_capture as Capture, softib_check as Check,
    softib_dependency as Dependency, softib_failure as Failure, softib_hca_info as HcaInfo,
    softib_list as List, softib_list_failures as ListFailures, softib_list_hcas as ListHcas,
    softib_list_qps as ListQps, softib_manager_info as ManagerInfo, softib_packet as Packet,
    softib_port_info as PortInfo, softib_progress as Progress, softib_qp_info as QpInfo,
    softib_rule as Rule, softib_sm_status as SmStatus, softib_traffic as Traffic,
    SOFTIB_ABI_VERSION as ABI_VERSION, SOFTIB_AT_ONCE as AT_ONCE, SOFTIB_BY_CHANCE as BY_CHANCE,
    SOFTIB_CAPTURE as IOCTL_CAPTURE, SOFTIB_CHECK as IOCTL_CHECK, SOFTIB_CHECK_ALL as CHECK_ALL,
    SOFTIB_CHECK_KERNEL as CHECK_KERNEL, SOFTIB_CHECK_QUIET as CHECK_QUIET,
    SOFTIB_CHECK_SHAKE as CHECK_SHAKE, SOFTIB_EFFECT_DROPPED as EFFECT_DROPPED,
    SOFTIB_EFFECT_FINDING as EFFECT_FINDING, SOFTIB_EFFECT_NAK as EFFECT_NAK,
    SOFTIB_EFFECT_QP_FAILED as EFFECT_QP_FAILED,
    SOFTIB_EFFECT_RECEIVE_FAILED as EFFECT_RECEIVE_FAILED, SOFTIB_EFFECT_REFUSED as EFFECT_REFUSED,
    SOFTIB_EFFECT_RETRY as EFFECT_RETRY, SOFTIB_EFFECT_SEND_FAILED as EFFECT_SEND_FAILED,
    SOFTIB_EVENT_BACKLOG as EVENT_BACKLOG, SOFTIB_EVENT_HCA_ARRIVED as EVENT_HCA_ARRIVED,
    SOFTIB_EVENT_HCA_REMOVED as EVENT_HCA_REMOVED, SOFTIB_EVENT_OVERFLOW as EVENT_OVERFLOW,
    SOFTIB_EVENT_PORT_ACTIVE as EVENT_PORT_ACTIVE, SOFTIB_EVENT_PORT_DOWN as EVENT_PORT_DOWN,
    SOFTIB_FAILURE_IN_TRANSIT as FAILURE_IN_TRANSIT, SOFTIB_FAILURE_KERNEL as FAILURE_KERNEL,
    SOFTIB_FAILURE_OPCODE as FAILURE_OPCODE, SOFTIB_FAILURE_PEER_QP as FAILURE_PEER_QP,
    SOFTIB_FAILURE_QP as FAILURE_QP, SOFTIB_FAILURE_WITHHELD as FAILURE_WITHHELD,
    SOFTIB_FAILURE_WR_ID as FAILURE_WR_ID, SOFTIB_INJECT as IOCTL_INJECT,
    SOFTIB_LINK_INFINIBAND as LINK_INFINIBAND, SOFTIB_LINK_ROCE as LINK_ROCE,
    SOFTIB_LIST_DEPENDENCIES as IOCTL_LIST_DEPENDENCIES,
    SOFTIB_LIST_FAILURES as IOCTL_LIST_FAILURES, SOFTIB_LIST_HCAS as IOCTL_LIST_HCAS,
    SOFTIB_LIST_PORTS as IOCTL_LIST_PORTS, SOFTIB_LIST_QPS as IOCTL_LIST_QPS,
    SOFTIB_MANAGER_EMBEDDED as MANAGER_EMBEDDED,
    SOFTIB_MANAGER_EMBEDDED_STANDBY as MANAGER_EMBEDDED_STANDBY,
    SOFTIB_MANAGER_MASTER as MANAGER_MASTER, SOFTIB_MANAGER_STANDBY as MANAGER_STANDBY,
    SOFTIB_MAX_BUFFER as MAX_BUFFER, SOFTIB_MAX_CAPTURES as MAX_CAPTURES,
    SOFTIB_MAX_CHECKS as MAX_CHECKS, SOFTIB_MAX_FAILURES as MAX_FAILURES,
    SOFTIB_MAX_RULES as MAX_RULES, SOFTIB_MIN_BUFFER as MIN_BUFFER, SOFTIB_ONE_QP as ONE_QP,
    SOFTIB_OWN as OWN, SOFTIB_PACKET_DROPPED as PACKET_DROPPED,
    SOFTIB_PACKET_NO_ICRC as PACKET_NO_ICRC, SOFTIB_PACKET_RECEIVED as PACKET_RECEIVED,
    SOFTIB_PORT_ACTIVE as PORT_ACTIVE, SOFTIB_PORT_SHIFT as PORT_SHIFT,
    SOFTIB_PORT_SWITCH as PORT_SWITCH, SOFTIB_PORT_TUNNEL as PORT_TUNNEL,
    SOFTIB_PROGRESS as IOCTL_PROGRESS, SOFTIB_RECEIVED as RECEIVED,
    SOFTIB_SERVICE_RC as SERVICE_RC, SOFTIB_SERVICE_UC as SERVICE_UC,
    SOFTIB_SERVICE_UD as SERVICE_UD, SOFTIB_SM_BUSY as SM_BUSY, SOFTIB_SM_ENABLED as SM_ENABLED,
    SOFTIB_SM_INCOMPLETE as SM_INCOMPLETE, SOFTIB_SM_STATUS as IOCTL_SM_STATUS,
    SOFTIB_SM_SWEEP as IOCTL_SM_SWEEP, SOFTIB_STATE_HCA_LEFT as STATE_HCA_LEFT,
    SOFTIB_STATE_RUNNING as STATE_RUNNING, SOFTIB_STATE_STOPPED as STATE_STOPPED,
    SOFTIB_STOP as IOCTL_STOP, SOFTIB_WATCH_PORTS as IOCTL_WATCH_PORTS,
};

/// `struct softib_event`, without its union.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Event {
    pub(crate) kind: u32,
    pub(crate) port: u32,
    pub(crate) hca: HcaInfo,
}

/// Lets structures be copied to and from user space. Each comes with the sum of the sizes of its
/// fields.
macro_rules! plain_integers {
    ($($name:ty = $size:literal,)*) => {$(
        kernel::static_assert!(size_of::<$name>() == $size);
        // SAFETY: The structure consists of integers, for which any bits are valid.
        unsafe impl FromBytes for $name {}
        // SAFETY: The structure consists of integers, and by the assertion has no padding.
        unsafe impl AsBytes for $name {}
    )*};
}

plain_integers! {
    Capture = 24,
    Check = 144,
    Dependency = 24,
    Event = 88,
    Failure = 224,
    HcaInfo = 80,
    List = 16,
    ListFailures = 32,
    ListHcas = 16,
    ListQps = 80,
    ManagerInfo = 32,
    Packet = 24,
    PortInfo = 144,
    Progress = 32,
    QpInfo = 72,
    Rule = 200,
    SmStatus = 128,
}

kernel::static_assert!(size_of::<Event>() == size_of::<super::bindings::softib_event>());
