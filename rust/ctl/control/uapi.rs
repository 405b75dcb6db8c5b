// SPDX-License-Identifier: GPL-2.0

//! Generated from `softib.h` by `make format`. Do not edit.

#![allow(dead_code, non_camel_case_types)]
#![allow(clippy::undocumented_unsafe_blocks)]

pub const SOFTIB_ABI_VERSION: u32 = 1;
pub const SOFTIB_NAME_MAX: u32 = 64;
pub const SOFTIB_EVENT_BACKLOG: u32 = 64;
pub const SOFTIB_LINK_ROCE: u32 = 1;
pub const SOFTIB_LINK_INFINIBAND: u32 = 2;
pub const SOFTIB_IOCTL_TYPE: u32 = 27;
pub const SOFTIB_IOCTL_LIST_HCAS: u32 = 3222281200;
pub const SOFTIB_IOCTL_WATCH_PORTS: u32 = 7153;
pub const SOFTIB_MANAGER_EMBEDDED: u32 = 1;
pub const SOFTIB_MANAGER_MASTER: u32 = 2;
pub const SOFTIB_MANAGER_STANDBY: u32 = 3;
pub const SOFTIB_MANAGER_EMBEDDED_STANDBY: u32 = 4;
pub const SOFTIB_SM_ENABLED: u32 = 1;
pub const SOFTIB_SM_BUSY: u32 = 2;
pub const SOFTIB_SM_INCOMPLETE: u32 = 4;
pub const SOFTIB_IOCTL_SM_STATUS: u32 = 3229621234;
pub const SOFTIB_IOCTL_SM_SWEEP: u32 = 7155;
pub const SOFTIB_SERVICE_RC: u32 = 0;
pub const SOFTIB_SERVICE_UC: u32 = 1;
pub const SOFTIB_SERVICE_UD: u32 = 2;
pub const SOFTIB_IOCTL_LIST_QPS: u32 = 3226475508;
pub const SOFTIB_PORT_SWITCH: u32 = 1;
pub const SOFTIB_PORT_ACTIVE: u32 = 2;
pub const SOFTIB_PORT_TUNNEL: u32 = 4;
pub const SOFTIB_IOCTL_LIST_PORTS: u32 = 3222281211;
pub const SOFTIB_IOCTL_LIST_DEPENDENCIES: u32 = 3222281212;
pub const SOFTIB_MAX_CAPTURES: u32 = 8;
pub const SOFTIB_MAX_RULES: u32 = 32;
pub const SOFTIB_ONE_QP: u32 = 1;
pub const SOFTIB_RECEIVED: u32 = 2;
pub const SOFTIB_BY_CHANCE: u32 = 4;
pub const SOFTIB_AT_ONCE: u32 = 8;
pub const SOFTIB_OWN: u32 = 16;
pub const SOFTIB_PORT_SHIFT: u32 = 24;
pub const SOFTIB_MIN_BUFFER: u32 = 65536;
pub const SOFTIB_MAX_BUFFER: u32 = 268435456;
pub const SOFTIB_IOCTL_CAPTURE: u32 = 1075321845;
pub const SOFTIB_PACKET_RECEIVED: u32 = 1;
pub const SOFTIB_PACKET_NO_ICRC: u32 = 2;
pub const SOFTIB_PACKET_DROPPED: u32 = 4;
pub const SOFTIB_CAUSE_MAX: u32 = 96;
pub const SOFTIB_IOCTL_INJECT: u32 = 3234339830;
pub const SOFTIB_STATE_RUNNING: u32 = 0;
pub const SOFTIB_STATE_STOPPED: u32 = 1;
pub const SOFTIB_STATE_HCA_LEFT: u32 = 2;
pub const SOFTIB_IOCTL_PROGRESS: u32 = 2149587959;
pub const SOFTIB_IOCTL_STOP: u32 = 7160;
pub const SOFTIB_EFFECT_REFUSED: u32 = 1;
pub const SOFTIB_EFFECT_SEND_FAILED: u32 = 2;
pub const SOFTIB_EFFECT_RECEIVE_FAILED: u32 = 3;
pub const SOFTIB_EFFECT_RETRY: u32 = 4;
pub const SOFTIB_EFFECT_NAK: u32 = 5;
pub const SOFTIB_EFFECT_DROPPED: u32 = 6;
pub const SOFTIB_EFFECT_QP_FAILED: u32 = 7;
pub const SOFTIB_EFFECT_FINDING: u32 = 8;
pub const SOFTIB_FAILURE_QP: u32 = 1;
pub const SOFTIB_FAILURE_PEER_QP: u32 = 2;
pub const SOFTIB_FAILURE_WR_ID: u32 = 4;
pub const SOFTIB_FAILURE_OPCODE: u32 = 8;
pub const SOFTIB_FAILURE_KERNEL: u32 = 16;
pub const SOFTIB_FAILURE_IN_TRANSIT: u32 = 32;
pub const SOFTIB_FAILURE_WITHHELD: u32 = 64;
pub const SOFTIB_MAX_VALUES: u32 = 5;
pub const SOFTIB_MAX_FAILURES: u32 = 256;
pub const SOFTIB_IOCTL_LIST_FAILURES: u32 = 3223329785;
pub const SOFTIB_CHECK_SHAKE: u32 = 1;
pub const SOFTIB_CHECK_QUIET: u32 = 2;
pub const SOFTIB_CHECK_ALL: u32 = 4;
pub const SOFTIB_CHECK_KERNEL: u32 = 8;
pub const SOFTIB_MAX_CHECKS: u32 = 64;
pub const SOFTIB_IOCTL_CHECK: u32 = 1083186170;
pub const SOFTIB_EVENT_HCA_ARRIVED: u32 = 1;
pub const SOFTIB_EVENT_HCA_REMOVED: u32 = 2;
pub const SOFTIB_EVENT_OVERFLOW: u32 = 3;
pub const SOFTIB_EVENT_PORT_ACTIVE: u32 = 4;
pub const SOFTIB_EVENT_PORT_DOWN: u32 = 5;
pub type __u8 = ::std::os::raw::c_uchar;
pub type __u16 = ::std::os::raw::c_ushort;
pub type __u32 = ::std::os::raw::c_uint;
pub type __u64 = ::std::os::raw::c_ulonglong;
pub type __be64 = __u64;
#[repr(C)]
#[derive(Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct softib_hca_info {
    pub id: __u32,
    pub link_type: __u32,
    pub node_guid: __be64,
    pub name: [__u8; 64usize],
}
impl Default for softib_hca_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_list_hcas {
    pub version: __u32,
    pub count: __u32,
    pub hcas: __u64,
}
#[repr(C)]
#[derive(Default, Copy, Clone, serde :: Serialize)]
pub struct softib_account {
    pub sent: __u64,
    pub answered: __u64,
    pub timed_out: __u64,
    pub failed: __u64,
    pub outstanding: __u32,
    pub on_the_wire: __u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_manager_info {
    pub port_guid: __be64,
    pub kind: __u32,
    pub hca: __u32,
    pub port: __u32,
    pub lid: __u32,
    pub switches: __u32,
    pub adapter_ports: __u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_sm_status {
    pub version: __u32,
    pub count: __u32,
    pub managers: __u64,
    pub flags: __u64,
    pub sweeps: __u64,
    pub last_sweep_ns: __u64,
    pub last_sweep_end_ns: __u64,
    pub smps: softib_account,
    pub traps: softib_account,
}
#[repr(C)]
#[derive(Default, Copy, Clone, serde :: Serialize)]
pub struct softib_traffic {
    pub sent_packets: __u64,
    pub sent_bytes: __u64,
    pub received_packets: __u64,
    pub received_bytes: __u64,
    pub retransmissions: __u64,
    pub naks_sent: __u64,
    pub naks_received: __u64,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_qp_info {
    pub number: __u32,
    pub port: __u32,
    pub service: __u32,
    pub state: __u32,
    pub traffic: softib_traffic,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_list_qps {
    pub version: __u32,
    pub count: __u32,
    pub qps: __u64,
    pub hca: __u32,
    pub reserved: __u32,
    pub total: softib_traffic,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct softib_port_info {
    pub node: __u32,
    pub port: __u32,
    pub peer_node: __u32,
    pub peer_port: __u32,
    pub flags: __u32,
    pub stalled_vls: __u32,
    pub rate: __u64,
    pub delay_ns: __u64,
    pub queued_bytes: __u64,
    pub sent_bytes: __u64,
    pub sent_packets: __u64,
    pub wait_us: __u64,
    pub discards: __u64,
    pub name: [__u8; 64usize],
}
impl Default for softib_port_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_dependency {
    pub from_node: __u32,
    pub from_port: __u32,
    pub from_vl: __u32,
    pub to_node: __u32,
    pub to_port: __u32,
    pub to_vl: __u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_list {
    pub version: __u32,
    pub count: __u32,
    pub entries: __u64,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_capture {
    pub version: __u32,
    pub hca: __u32,
    pub flags: __u32,
    pub qp: __u32,
    pub snaplen: __u32,
    pub buffer_size: __u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct softib_packet {
    pub time_ns: __u64,
    pub lost: __u64,
    pub length: __u16,
    pub captured: __u16,
    pub port: __u16,
    pub flags: __u16,
}
pub const SOFTIB_FAULT_DROP: softib_fault = 1;
pub const SOFTIB_FAULT_DUPLICATE: softib_fault = 2;
pub const SOFTIB_FAULT_DELAY: softib_fault = 3;
pub const SOFTIB_FAULT_REORDER: softib_fault = 4;
pub const SOFTIB_FAULT_CORRUPT: softib_fault = 5;
pub const SOFTIB_FAULT_RNR_NAK: softib_fault = 6;
pub const SOFTIB_FAULT_REMOTE_ACCESS: softib_fault = 7;
pub const SOFTIB_FAULT_REMOTE_OPERATION: softib_fault = 8;
pub const SOFTIB_FAULT_INVALID_REQUEST: softib_fault = 9;
pub const SOFTIB_FAULT_COMPLETION: softib_fault = 10;
pub const SOFTIB_FAULT_QP_FATAL: softib_fault = 11;
pub const SOFTIB_FAULT_CQ_OVERRUN: softib_fault = 12;
pub const SOFTIB_FAULT_PORT_DOWN: softib_fault = 13;
pub const SOFTIB_FAULT_DEVICE_FATAL: softib_fault = 14;
pub const SOFTIB_FAULT_CREATE_QP: softib_fault = 15;
pub const SOFTIB_FAULT_CREATE_CQ: softib_fault = 16;
pub const SOFTIB_FAULT_CREATE_MR: softib_fault = 17;
pub const SOFTIB_FAULT_SMP_SEND: softib_fault = 18;
pub const SOFTIB_FAULT_SMP_REPLY: softib_fault = 19;
pub type softib_fault = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct softib_rule {
    pub version: __u32,
    pub hca: __u32,
    pub fault: __u32,
    pub flags: __u32,
    pub qp: __u32,
    pub value: __u32,
    pub duration_ns: __u64,
    pub opcodes: [__u64; 4usize],
    pub after: __u64,
    pub every: __u64,
    pub probability: __u64,
    pub seed: __u64,
    pub count: __u64,
    pub cause: [__u8; 96usize],
}
impl Default for softib_rule {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_progress {
    pub seen: __u64,
    pub hits: __u64,
    pub lost: __u64,
    pub state: __u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct softib_failure {
    pub serial: __u64,
    pub count: __u64,
    pub time_ns: __u64,
    pub wr_id: __u64,
    pub values: [__u64; 5usize],
    pub reason: __u32,
    pub effect: __u32,
    pub code: __u32,
    pub flags: __u32,
    pub opcode: __u32,
    pub qp: __u32,
    pub peer_qp: __u32,
    pub peer_lid: __u32,
    pub pid: __u32,
    pub hca: __u32,
    pub peer_gid: [__u8; 16usize],
    pub process: [__u8; 16usize],
    pub verb: [__u8; 16usize],
    pub device: [__u8; 64usize],
}
impl Default for softib_failure {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_list_failures {
    pub version: __u32,
    pub count: __u32,
    pub failures: __u64,
    pub serial: __u64,
    pub qps: __u64,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct softib_check {
    pub version: __u32,
    pub flags: __u32,
    pub seed: __u64,
    pub ignored: [__u64; 16usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct softib_event {
    pub kind: __u32,
    pub __bindgen_anon_1: softib_event__bindgen_ty_1,
    pub hca: softib_hca_info,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union softib_event__bindgen_ty_1 {
    pub port: __u32,
    pub reserved: __u32,
}
impl Default for softib_event__bindgen_ty_1 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
impl Default for softib_event {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
