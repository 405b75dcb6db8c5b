// SPDX-License-Identifier: GPL-2.0

//! What the port reports: its attributes, its counters and its network device.

use core::ptr;

use kernel::{prelude::*, types::Opaque};

use super::{device, Driver};
use crate::{
    proto::{
        counter::Counter,
        transport::{Mtu, MAX_MESSAGE_LEN},
        wire::{
            performance::{self, MAD_LEN},
            DEFAULT_PKEY,
        },
    },
    sys::bindings,
};

const COUNTERS: usize = Counter::NAMES.len();

/// The part of the port's attributes that changes.
pub(crate) struct PortStatus {
    pub(crate) enabled: bool,
    pub(crate) active: bool,
    pub(crate) mtu: Mtu,
    /// As [`Device::ethernet_rate`](super::Device::ethernet_rate) gives it.
    pub(crate) rate: (u16, u8),
    /// The bits of `CapabilityMask` that clients have set.
    pub(crate) capabilities: u32,
    pub(crate) pkey_violations: u64,
    pub(crate) qkey_violations: u64,
}

/// A C structure in a static, which C only reads.
#[repr(transparent)]
pub(super) struct Constant<T>(Opaque<T>);

// SAFETY: Nothing writes to it.
unsafe impl<T> Sync for Constant<T> {}

impl<T> Constant<T> {
    const fn new(value: T) -> Self {
        Self(Opaque::new(value))
    }

    pub(super) const fn get(&self) -> *mut T {
        self.0.get()
    }
}

#[expect(clippy::indexing_slicing, reason = "evaluated at build time")]
static COUNTER_NAMES: Constant<[bindings::rdma_stat_desc; COUNTERS]> = {
    let mut names = [const {
        bindings::rdma_stat_desc {
            name: ptr::null(),
            flags: 0,
            priv_: ptr::null(),
        }
    }; COUNTERS];
    let mut index = 0;
    while index < COUNTERS {
        names[index].name = kernel::str::as_char_ptr_in_const_context(Counter::NAMES[index]);
        index += 1;
    }
    Constant::new(names)
};

static PARENT: Constant<bindings::device_attribute> = Constant::new({
    let mut attribute: bindings::device_attribute = pin_init::zeroed();
    attribute.attr.name = kernel::str::as_char_ptr_in_const_context(c"parent");
    attribute.attr.mode = 0o444;
    attribute.__bindgen_anon_1.show = Some(show_parent);
    attribute
});

static ATTRIBUTES: Constant<[*mut bindings::attribute; 2]> =
    Constant::new([PARENT.get().cast(), ptr::null_mut()]);

/// Our files in the device's sysfs folder. udev and `rdma_rxe`'s users expect `parent`.
pub(super) static SYSFS_GROUP: Constant<bindings::attribute_group> = Constant::new({
    let mut group: bindings::attribute_group = pin_init::zeroed();
    group.__bindgen_anon_2.attrs = ATTRIBUTES.get().cast();
    group
});

/// # Safety
///
/// Only sysfs may call this, for an attribute of an `ib_device`.
unsafe extern "C" fn show_parent(
    device: *mut bindings::device,
    _attribute: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: The device lives during the call, and we hold its network device while we print.
    unsafe {
        let netdev =
            bindings::ib_device_get_netdev(bindings::softib_sysfs_ib_device(device), device::PORT);
        if netdev.is_null() {
            return ENODEV.to_errno() as isize;
        }
        let len = bindings::sysfs_emit(
            page,
            c"%s\n".as_char_ptr(),
            bindings::softib_dev_name(netdev),
        );
        bindings::softib_dev_put(netdev);
        len as isize
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_port` of a device of `D`.
pub(super) unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_device,
    _port: u32,
    attributes: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The device is alive, and the core has zeroed the attributes for us to fill in.
    let (driver, to) = unsafe { (device::driver::<D>(raw), &mut *attributes) };
    let status = driver.port_status();
    let (state, physical) = match status {
        PortStatus { active: true, .. } => (
            bindings::IB_PORT_ACTIVE,
            bindings::IB_PORT_PHYS_STATE_LINK_UP,
        ),
        PortStatus { enabled: true, .. } => {
            (bindings::IB_PORT_DOWN, bindings::IB_PORT_PHYS_STATE_POLLING)
        }
        _ => (
            bindings::IB_PORT_DOWN,
            bindings::IB_PORT_PHYS_STATE_DISABLED,
        ),
    };
    // The specification's counters have 16 bits, and stop at their maximum.
    let clamp = |count: u64| u16::try_from(count).unwrap_or(u16::MAX).into();
    to.state = state;
    to.phys_state = physical as u8;
    to.max_mtu = Mtu::MAX.code();
    to.active_mtu = status.mtu.code();
    (to.active_speed, to.active_width) = status.rate;
    to.gid_tbl_len = driver.gid_table_len().into();
    to.set_ip_gids(1);
    to.pkey_tbl_len = 1;
    to.port_cap_flags = bindings::IB_PORT_CM_SUP | status.capabilities;
    to.max_msg_sz = MAX_MESSAGE_LEN;
    to.max_vl_num = 1;
    to.bad_pkey_cntr = clamp(status.pkey_violations);
    to.qkey_viol_cntr = clamp(status.qkey_violations);
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `modify_port` of a device of `D`.
pub(super) unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_device,
    _port: u32,
    mask: c_int,
    change: *mut bindings::ib_port_modify,
) -> c_int {
    // The mask selects everything but the capabilities.
    if mask != 0 {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: Both are alive during the call.
    let (driver, change) = unsafe { (device::driver::<D>(raw), &*change) };
    driver.change_capabilities(change.set_port_cap_mask, change.clr_port_cap_mask);
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_port_immutable` of a device of `D`.
pub(super) unsafe extern "C" fn query_immutable<D: Driver>(
    raw: *mut bindings::ib_device,
    _port: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: The device is alive.
    let driver = unsafe { device::driver::<D>(raw) };
    let value = bindings::ib_port_immutable {
        pkey_tbl_len: 1,
        gid_tbl_len: driver.gid_table_len().into(),
        core_cap_flags: bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
        max_mad_size: bindings::IB_MGMT_MAD_SIZE,
    };
    // SAFETY: It is ours to write.
    unsafe { immutable.write(value) };
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_pkey`.
pub(super) unsafe extern "C" fn query_pkey(
    _raw: *mut bindings::ib_device,
    _port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: It is ours to write.
    unsafe { pkey.write(DEFAULT_PKEY) };
    0
}

pub(super) extern "C" fn link_layer(
    _raw: *mut bindings::ib_device,
    _port: u32,
) -> bindings::rdma_link_layer {
    bindings::IB_LINK_LAYER_ETHERNET
}

pub(super) extern "C" fn allocate_counters(
    _raw: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // Reading is cheap, so nothing is cached.
    let lifespan = 0;
    // SAFETY: The array has that many names, and outlives every device.
    unsafe {
        bindings::rdma_alloc_hw_stats_struct(
            COUNTER_NAMES.get().cast(),
            COUNTERS as c_int,
            lifespan,
        )
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_hw_stats` of a device of `D`.
pub(super) unsafe extern "C" fn read_counters<D: Driver>(
    raw: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    _port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: The device is alive. `allocate_counters` made `stats`, with that many values, and the
    // core holds its lock.
    let (driver, values) = unsafe {
        (
            device::driver::<D>(raw),
            core::slice::from_raw_parts_mut((&raw mut (*stats).value).cast::<u64>(), COUNTERS),
        )
    };
    for (index, value) in values.iter_mut().enumerate() {
        *value = driver.counter(index);
    }
    COUNTERS as c_int
}

/// # Safety
///
/// Only the RDMA core may call this, as `process_mad` of a device of `D`.
pub(super) unsafe extern "C" fn process_mad<D: Driver>(
    raw: *mut bindings::ib_device,
    _flags: c_int,
    _port: u32,
    _completion: *const bindings::ib_wc,
    _grh: *const bindings::ib_grh,
    request: *const bindings::ib_mad,
    response: *mut bindings::ib_mad,
    _response_len: *mut usize,
    _pkey_index: *mut u16,
) -> c_int {
    const { assert!(size_of::<bindings::ib_mad>() == MAD_LEN) };
    // SAFETY: The device is alive, and the request is a whole MAD.
    let (driver, request) =
        unsafe { (device::driver::<D>(raw), &*request.cast::<[u8; MAD_LEN]>()) };
    let Some(answer) = performance::answer(request, |counter| driver.counter(counter as usize))
    else {
        // The core passes it on to its agents.
        return bindings::IB_MAD_RESULT_SUCCESS as c_int;
    };
    // SAFETY: The response is a whole MAD, and ours to write.
    unsafe { response.cast::<[u8; MAD_LEN]>().write(answer) };
    (bindings::IB_MAD_RESULT_SUCCESS | bindings::IB_MAD_RESULT_REPLY) as c_int
}
