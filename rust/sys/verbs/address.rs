// SPDX-License-Identifier: GPL-2.0

//! Address vectors and address handles (AHs).

use core::mem::ManuallyDrop;

use kernel::{c_str, error::from_err_ptr, prelude::*, sync::rcu};

use super::{
    memory::parts, object::Object, refusal::verb, Argument, Driver, Gid, Objection, Subject,
    UserCall,
};
use crate::sys::{
    bindings,
    net::{HeldNetDevice, NetDevice},
    table::Context,
};

/// An address vector, copied from a `struct rdma_ah_attr`.
#[derive(Clone, Copy)]
pub(crate) struct AddressVector {
    /// The GRH's fields, which an address on RoCE always has.
    pub(crate) grh: Option<GlobalRoute>,
    pub(crate) sl: u8,
    /// The `enum ib_rate`.
    pub(crate) static_rate: u8,
    port: u8,
    pub(crate) next_hop: NextHop,
}

/// `struct ib_global_route`, with the GID that its index names.
#[derive(Clone, Copy)]
pub(crate) struct GlobalRoute {
    pub(crate) sgid: Gid,
    pub(crate) dgid: Gid,
    sgid_index: u8,
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
}

/// The link layer's part of an address vector.
#[derive(Clone, Copy)]
pub(crate) enum NextHop {
    Mac([u8; 6]),
    Lid { dlid: u16, path_bits: u8 },
}

/// Returns the UDP source port of RoCEv2 packets between two QPs: `rdma_get_udp_sport`.
pub(crate) fn udp_source_port(flow_label: u32, local_qp: u32, remote_qp: u32) -> u16 {
    // SAFETY: There is no precondition.
    unsafe { bindings::softib_udp_source_port(flow_label, local_qp, remote_qp) }
}

impl AddressVector {
    /// Copies a `struct rdma_ah_attr` and, on RoCE, holds the netdev of its source GID.
    ///
    /// # Safety
    ///
    /// The core has checked `raw` and filled in its `sgid_attr`, as it does for a verb.
    pub(super) unsafe fn read(
        raw: &bindings::rdma_ah_attr,
    ) -> Result<(Self, Option<HeldNetDevice>), Objection> {
        let invalid = Objection::Invalid(Argument::Ah, raw.type_.into());
        // SAFETY: These union members are plain integers, for which any bits are valid.
        let next_hop = unsafe {
            match raw.type_ {
                bindings::RDMA_AH_ATTR_TYPE_ROCE => NextHop::Mac(raw.__bindgen_anon_1.roce.dmac),
                bindings::RDMA_AH_ATTR_TYPE_IB => NextHop::Lid {
                    dlid: raw.__bindgen_anon_1.ib.dlid,
                    path_bits: raw.__bindgen_anon_1.ib.src_path_bits,
                },
                _ => return Err(invalid),
            }
        };
        let source = match raw.ah_flags & bindings::IB_AH_GRH as u8 {
            0 => None,
            // SAFETY: `IB_AH_GRH` is set, so `sgid_attr` is null or valid during the verb.
            _ => Some(unsafe { raw.grh.sgid_attr.as_ref() }.ok_or(invalid)?),
        };
        let grh = source.map(|source| {
            // SAFETY: These union members are plain bytes, for which any bits are valid.
            let (sgid, dgid) = unsafe { (*source.gid.raw, *raw.grh.dgid.raw) };
            GlobalRoute {
                sgid: sgid.into(),
                dgid: dgid.into(),
                sgid_index: raw.grh.sgid_index,
                flow_label: raw.grh.flow_label,
                hop_limit: raw.grh.hop_limit,
                traffic_class: raw.grh.traffic_class,
            }
        });
        let address = Self {
            grh,
            sl: raw.sl,
            static_rate: raw.static_rate,
            port: raw.port_num as u8,
            next_hop,
        };
        let (NextHop::Mac(_), Some(source)) = (next_hop, source) else {
            return Ok((address, None));
        };
        let _rcu = rcu::read_lock();
        // SAFETY: The RCU read lock keeps the netdev allocated until we have taken a reference.
        let netdev = unsafe {
            NetDevice::from_raw(
                from_err_ptr(bindings::rdma_read_gid_attr_ndev_rcu(source))
                    .map_err(Objection::Failed)?,
            )
        };
        Ok((address, Some(netdev.hold())))
    }

    /// Fills in a zeroed `struct rdma_ah_attr`.
    pub(super) fn write(&self, raw: &mut bindings::rdma_ah_attr) {
        match self.next_hop {
            NextHop::Mac(dmac) => {
                raw.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
                raw.__bindgen_anon_1.roce = ManuallyDrop::new(bindings::roce_ah_attr { dmac });
            }
            NextHop::Lid { dlid, path_bits } => {
                raw.type_ = bindings::RDMA_AH_ATTR_TYPE_IB;
                raw.__bindgen_anon_1.ib = ManuallyDrop::new(bindings::ib_ah_attr {
                    dlid,
                    src_path_bits: path_bits,
                });
            }
        }
        raw.port_num = self.port.into();
        raw.sl = self.sl;
        raw.static_rate = self.static_rate;
        if let Some(grh) = self.grh {
            raw.ah_flags = bindings::IB_AH_GRH as u8;
            raw.grh.dgid.raw = ManuallyDrop::new(grh.dgid.octets());
            raw.grh.sgid_index = grh.sgid_index;
            raw.grh.flow_label = grh.flow_label;
            raw.grh.hop_limit = grh.hop_limit;
            raw.grh.traffic_class = grh.traffic_class;
        }
    }
}

pub(super) struct AhState<D: Driver> {
    pub(super) ah: D::Ah,
    address: AddressVector,
}

pub(super) type AhObject<D> = Object<bindings::ib_ah, AhState<D>>;

/// # Safety
///
/// Only the RDMA core may call this, as `create_ah` or `create_user_ah` of a device of `D`.
pub(super) unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_ah,
    init: *mut bindings::rdma_ah_init_attr,
    data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a new AH with its device and PD set, and attributes that are valid
    // during the verb.
    let ((driver, pd), flags, mut user) =
        unsafe { (parts::<D>((*raw).pd), (*init).flags, UserCall::new(data)) };
    verb(driver, c_str!("create_ah"), Subject::Pd(pd), || {
        // SAFETY: The core has checked the attributes.
        let (address, netdev) = unsafe { AddressVector::read(&*(*init).ah_attr) }?;
        let context = match flags & bindings::RDMA_CREATE_AH_SLEEPABLE {
            0 => Context::Atomic,
            _ => Context::MaySleep,
        };
        let ah = driver.create_ah(pd, &address, netdev.as_deref(), context, user.as_mut())?;
        // SAFETY: This is the AH's create verb, and the core has allocated `size_ib_ah` bytes.
        Ok(unsafe { AhObject::<D>::attach(raw, AhState { ah, address }, context.flags()) }?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_ah` of a device of `D`.
pub(super) unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_attr,
) -> c_int {
    // SAFETY: The AH is alive, and `attributes` is ours to write. Zeros are a valid `rdma_ah_attr`.
    unsafe {
        attributes.write_bytes(0, 1);
        AhObject::<D>::state(raw).address.write(&mut *attributes);
    }
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `destroy_ah` of a device of `D`.
pub(super) unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_ah,
    _flags: u32,
) -> c_int {
    // SAFETY: `create` attached the state, and this is the AH's destroy verb.
    unsafe { AhObject::<D>::detach(raw) }
}
