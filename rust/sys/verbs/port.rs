// SPDX-License-Identifier: GPL-2.0

//! Port attributes, port counters and the `parent` file in sysfs.

use core::{mem::ManuallyDrop, ptr};

use kernel::{c_str, error::from_result, prelude::*, types::Opaque};

use super::{device, Driver, Gid};
use crate::sys::{
    bindings,
    compat::{attribute_group_of, attribute_with, EOPNOTSUPP},
};

/// The link layer of a port: `enum rdma_link_layer`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkLayer {
    /// RoCEv2.
    Ethernet,
    InfiniBand,
}

/// The attributes that all ports of a device share, and that never change.
#[derive(Clone, Copy)]
pub(crate) struct Ports {
    pub(crate) count: u8,
    pub(crate) link_layer: LinkLayer,
    /// The length of a port's GID table.
    pub(crate) gids: u16,
    /// The length of a port's P_Key table.
    pub(crate) pkeys: u16,
    /// The largest MTU, as an `enum ib_mtu`.
    pub(crate) max_mtu: u32,
    /// The bytes in the longest message.
    pub(crate) max_message_len: u32,
    /// The number of data VLs, encoded as in PortInfo:VLCap.
    pub(crate) max_vls: u8,
}

/// The changing part of `struct ib_port_attr`, encoded as in the PortInfo attribute.
pub(crate) struct PortStatus {
    pub(crate) state: u8,
    pub(crate) physical_state: u8,
    pub(crate) mtu: u32,
    /// The active speed and width.
    pub(crate) rate: (u16, u8),
    pub(crate) capabilities: u32,
    pub(crate) pkey_violations: u16,
    pub(crate) qkey_violations: u16,
    /// `None` on RoCE.
    pub(crate) subnet: Option<SubnetStatus>,
}

/// The attributes that only an InfiniBand port has.
pub(crate) struct SubnetStatus {
    pub(crate) gid: Gid,
    pub(crate) capabilities_2: u16,
    pub(crate) lid: u16,
    pub(crate) lmc: u8,
    pub(crate) sm_lid: u16,
    pub(crate) sm_sl: u8,
    pub(crate) timeout: u8,
}

/// A C structure in a static, which C only reads.
#[repr(transparent)]
pub(super) struct Constant<T>(Opaque<T>);

// SAFETY: Neither Rust nor C writes to the value, so it can be read from any thread.
unsafe impl<T> Sync for Constant<T> {}

impl<T> Constant<T> {
    const fn new(value: T) -> Self {
        Self(Opaque::new(value))
    }

    pub(super) const fn get(&self) -> *mut T {
        self.0.get()
    }
}

/// The name of a counter: `struct rdma_stat_desc`.
#[repr(transparent)]
pub(crate) struct CounterName(Constant<bindings::rdma_stat_desc>);

impl CounterName {
    /// Wraps the first `N` of `names`, for a static.
    #[expect(
        clippy::indexing_slicing,
        clippy::arithmetic_side_effects,
        reason = "evaluated at build time"
    )]
    pub(crate) const fn array<const N: usize>(names: &[&'static core::ffi::CStr]) -> [Self; N] {
        let mut array = [const { Self::new(c"") }; N];
        let mut index = 0;
        while index < N {
            array[index] = Self::new(names[index]);
            index += 1;
        }
        array
    }

    const fn new(name: &'static core::ffi::CStr) -> Self {
        Self(Constant::new(bindings::rdma_stat_desc {
            name: name.to_bytes_with_nul().as_ptr(),
            flags: 0,
            priv_: ptr::null(),
        }))
    }
}

static PARENT: Constant<bindings::device_attribute> = Constant::new({
    let mut attribute = attribute_with(show_parent);
    attribute.attr.name = c"parent".to_bytes_with_nul().as_ptr();
    attribute.attr.mode = 0o444;
    attribute
});

static ATTRIBUTES: Constant<[*mut bindings::attribute; 2]> =
    Constant::new([PARENT.get().cast(), ptr::null_mut()]);

/// Our files in the device's sysfs directory. udev and the users of `rdma_rxe` expect `parent`.
pub(super) static SYSFS_GROUP: Constant<bindings::attribute_group> =
    Constant::new(attribute_group_of(ATTRIBUTES.get().cast()));

/// # Safety
///
/// Only sysfs may call this, for an attribute of an `ib_device`.
unsafe extern "C" fn show_parent(
    device: *mut bindings::device,
    _attribute: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: The device lives during the call, and we hold its netdev while we print the name.
    unsafe {
        let netdev =
            bindings::ib_device_get_netdev(bindings::softib_sysfs_ib_device(device), device::PORT);
        if netdev.is_null() {
            return ENODEV.to_errno() as isize;
        }
        let len = bindings::sysfs_emit(
            page,
            c_str!("%s\n").as_char_ptr(),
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
    port: u32,
    attributes: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: The device is alive, and the core has zeroed the attributes for us to fill in.
    let (driver, to) = unsafe { (device::driver::<D>(raw), &mut *attributes) };
    from_result(|| {
        let (status, ports) = (driver.port_status(port.try_into()?)?, driver.ports());
        to.state = status.state.into();
        to.phys_state = status.physical_state;
        to.max_mtu = ports.max_mtu;
        to.active_mtu = status.mtu;
        (to.active_speed, to.active_width) = status.rate;
        (to.gid_tbl_len, to.pkey_tbl_len) = (ports.gids.into(), ports.pkeys);
        to.set_ip_gids(status.subnet.is_none().into());
        to.port_cap_flags = status.capabilities;
        to.max_msg_sz = ports.max_message_len;
        to.max_vl_num = ports.max_vls;
        to.bad_pkey_cntr = status.pkey_violations.into();
        to.qkey_viol_cntr = status.qkey_violations.into();
        if let Some(subnet) = status.subnet {
            (to.lid, to.lmc) = (subnet.lid.into(), subnet.lmc);
            (to.sm_lid, to.sm_sl) = (subnet.sm_lid.into(), subnet.sm_sl);
            to.subnet_prefix = (subnet.gid.to_bits() >> 64) as u64;
            to.port_cap_flags2 = subnet.capabilities_2;
            to.subnet_timeout = subnet.timeout;
        }
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `modify_port` of a device of `D`.
pub(super) unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_device,
    port: u32,
    mask: c_int,
    change: *mut bindings::ib_port_modify,
) -> c_int {
    // `mask` selects only changes other than to the capabilities, and we support none of those.
    if mask != 0 {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: The device and `change` are alive during the call.
    let (driver, change) = unsafe { (device::driver::<D>(raw), &*change) };
    driver.change_capabilities(
        port as u8,
        change.set_port_cap_mask,
        change.clr_port_cap_mask,
    );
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
    let ports = unsafe { device::driver::<D>(raw) }.ports();
    let value = bindings::ib_port_immutable {
        pkey_tbl_len: ports.pkeys.into(),
        gid_tbl_len: ports.gids.into(),
        core_cap_flags: match ports.link_layer {
            LinkLayer::Ethernet => bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
            LinkLayer::InfiniBand => bindings::RDMA_CORE_PORT_IBA_IB,
        },
        max_mad_size: bindings::IB_MGMT_MAD_SIZE,
    };
    // SAFETY: `immutable` is ours to write.
    unsafe { immutable.write(value) };
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_pkey` of a device of `D`.
pub(super) unsafe extern "C" fn query_pkey<D: Driver>(
    raw: *mut bindings::ib_device,
    port: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is alive.
        let entry = unsafe { device::driver::<D>(raw) }.pkey(port.try_into()?, index);
        // SAFETY: `pkey` is ours to write.
        unsafe { pkey.write(entry.ok_or(EINVAL)?) };
        Ok(0)
    })
}

/// Returns the only GID of an InfiniBand port. On RoCE, the core keeps the GID table itself.
///
/// # Safety
///
/// Only the RDMA core may call this, as `query_gid` of a device of `D`.
pub(super) unsafe extern "C" fn query_gid<D: Driver>(
    raw: *mut bindings::ib_device,
    port: u32,
    index: c_int,
    gid: *mut bindings::ib_gid,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is alive.
        let status = unsafe { device::driver::<D>(raw) }.port_status(port.try_into()?)?;
        let subnet = status.subnet.filter(|_| index == 0).ok_or(EINVAL)?;
        let raw = ManuallyDrop::new(subnet.gid.octets());
        // SAFETY: `gid` is ours to write.
        unsafe { gid.write(bindings::ib_gid { raw }) };
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_link_layer` of a device of `D`.
pub(super) unsafe extern "C" fn link_layer<D: Driver>(
    raw: *mut bindings::ib_device,
    _port: u32,
) -> bindings::rdma_link_layer {
    // SAFETY: The device is alive.
    match unsafe { device::driver::<D>(raw) }.ports().link_layer {
        LinkLayer::Ethernet => bindings::IB_LINK_LAYER_ETHERNET,
        LinkLayer::InfiniBand => bindings::IB_LINK_LAYER_INFINIBAND,
    }
}

/// Implements `alloc_hw_port_stats`.
pub(super) extern "C" fn allocate_counters<D: Driver>(
    _raw: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // Reading is cheap, so nothing is cached.
    let (names, lifespan) = (D::counter_names(), 0);
    // SAFETY: A `CounterName` is a transparent `rdma_stat_desc`, and the array outlives every
    // device.
    unsafe {
        bindings::rdma_alloc_hw_stats_struct(names.as_ptr().cast(), names.len() as c_int, lifespan)
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_hw_stats` of a device of `D`.
pub(super) unsafe extern "C" fn read_counters<D: Driver>(
    raw: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: The device is alive.
    let driver = unsafe { device::driver::<D>(raw) };
    // SAFETY: `stats` has `num_counters` values, and the core holds its lock.
    let values = unsafe {
        let first = (&raw mut (*stats).value).cast::<u64>();
        core::slice::from_raw_parts_mut(first, (*stats).num_counters as usize)
    };
    for (index, value) in values.iter_mut().enumerate() {
        *value = driver.counter(port as u8, index);
    }
    values.len() as c_int
}
