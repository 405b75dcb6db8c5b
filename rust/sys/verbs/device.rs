// SPDX-License-Identifier: GPL-2.0

//! Registering an `ib_device`.

use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::{self, NonNull},
};

use kernel::{
    error::{from_err_ptr, to_result},
    module::this_module,
    prelude::*,
    sync::Arc,
};

use super::{
    address, cq, link, memory, object::Object, port, post, qp, srq, user, Driver, LinkType,
    LinkTypeRegistration,
};
use crate::{
    proto::wire::Gid,
    sys::{
        bindings,
        net::NetDevice,
        owner::{Handle, Owner},
    },
};

/// The number of the only port.
pub(super) const PORT: u32 = 1;

/// The ABI of rdma-core's `rxe` provider, which we speak.
const ABI_VERSION: u32 = 2;
/// In `fw_ver`, and at first in `node_desc`. Nothing else tells us from `rdma_rxe`.
const NAME: &CStr = c"softib";
/// The IEEE's value for no organisation. Programs take zero for a device that is not set up.
const NO_VENDOR: u32 = 0xff_ffff;
/// We answer a request within about 130 ms, as 4.096 µs × 2^15.
const ACK_DELAY: u8 = 15;

/// What a device can hold.
pub(crate) struct Limits {
    /// Of each kind of object.
    pub(crate) objects: u32,
    pub(crate) queue_depth: u32,
    pub(crate) cq_entries: u32,
    pub(crate) sges: u32,
    pub(crate) rd_atomic: u32,
    /// In a region for fast registration.
    pub(crate) listed_pages: u32,
    pub(crate) groups: u32,
    /// The queue pairs in one multicast group.
    pub(crate) group_members: u32,
}

/// What tells a device from others.
pub(crate) struct Identity<'a> {
    pub(crate) name: &'a CStr,
    pub(crate) guid: [u8; 8],
    pub(crate) netdev: &'a NetDevice,
}

/// # Invariants
///
/// It points to an allocated `ib_device` that has not been through `dealloc_driver`.
struct RawDevice(NonNull<bindings::ib_device>);

// SAFETY: The core's device functions may be called from any thread.
unsafe impl Send for RawDevice {}
// SAFETY: As above.
unsafe impl Sync for RawDevice {}

/// The driver's way to its `ib_device`. Before and after its registration, nothing happens.
pub(crate) struct Device(Handle<RawDevice>);

struct State<D> {
    driver: Arc<D>,
    _raw: Owner<RawDevice>,
}

type DeviceObject<D> = Object<bindings::ib_device, State<D>>;

/// # Safety
///
/// `raw` is a device of `D`, and does not reach `dealloc_driver` during `'a`.
pub(super) unsafe fn driver<'a, D: Driver>(raw: *mut bindings::ib_device) -> &'a Arc<D> {
    // SAFETY: As the caller promises.
    &unsafe { DeviceObject::<D>::state(raw) }.driver
}

impl Device {
    /// Registers a device with the driver that `create` makes. If that succeeds, the driver is told
    /// [`Driver::removed`] in the end, even if this fails. The device goes with its link type.
    pub(crate) fn register<T: LinkType>(
        link_type: &LinkTypeRegistration<T>,
        identity: Identity<'_>,
        create: impl FnOnce(Self) -> Result<Arc<T::Driver>>,
    ) -> Result<Arc<T::Driver>> {
        // SAFETY: The size covers an `ib_device`, and the caller's namespace is alive.
        let raw = unsafe {
            bindings::_ib_alloc_device(
                size_of::<DeviceObject<T::Driver>>(),
                bindings::softib_current_net(),
            )
        };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        let register = || {
            // INVARIANT: `dealloc_driver` drops the owner, or else it is dropped here before that.
            let owner = Owner::new(|_| RawDevice(device))?;
            let driver = create(Self(owner.handle()))?;
            let state = State {
                driver: driver.clone(),
                _raw: owner,
            };
            // SAFETY: We have just allocated the device, with our size.
            unsafe { DeviceObject::attach(raw, state, GFP_KERNEL) }
                .inspect_err(|_| driver.removed())?;
            // SAFETY: Nobody else has seen the device, and its state is attached, as the operations
            // need. The link type unregisters the device before it goes itself.
            unsafe {
                describe(&mut *raw, identity.guid);
                (*raw).link_ops = link_type.as_raw();
                bindings::ib_set_device_ops(raw, Operations::<T::Driver>::TABLE);
                bindings::softib_ib_mark_name_assigned_by_user(raw);
                to_result(bindings::ib_device_set_netdev(
                    raw,
                    identity.netdev.as_raw(),
                    PORT,
                ))?;
                to_result(bindings::ib_register_device(
                    raw,
                    identity.name.as_char_ptr(),
                    ptr::null_mut(),
                ))?;
            }
            Ok(driver)
        };
        // SAFETY: The device was not registered, so it is still ours to free.
        register().inspect_err(|_| unsafe { bindings::ib_dealloc_device(raw) })
    }

    /// Its name, which ends with NUL.
    pub(crate) fn name(&self) -> [u8; 64] {
        let mut name = self.0.get().map_or([0; 64], |raw| {
            // SAFETY: By the invariant the device is allocated. A rename may garble this one copy.
            unsafe { (&raw const (*raw.0.as_ptr()).name).read_volatile() }
        });
        // A shorter name leaves the end of the old one behind it.
        name.iter_mut()
            .skip_while(|byte| **byte != 0)
            .for_each(|byte| *byte = 0);
        name[63] = 0;
        name
    }

    /// Has a worker unregister the device. This may be called under the RTNL lock.
    pub(crate) fn unregister_later(&self) {
        // SAFETY: The device is registered, and has the `dealloc_driver` that this needs.
        self.while_registered(|raw| unsafe { bindings::ib_unregister_device_queued(raw) });
    }

    /// Tells clients if the port has gone up or down with `netdev`. This does not sleep.
    pub(crate) fn report_port_state(&self, netdev: &NetDevice) {
        // SAFETY: The device is registered, and the network device is valid.
        self.while_registered(|raw| unsafe {
            bindings::ib_dispatch_port_state_event(raw, netdev.as_raw())
        });
    }

    /// The speed and width that match the network device's. This takes the RTNL lock.
    pub(crate) fn ethernet_rate(&self) -> Option<(u16, u8)> {
        let raw = self.0.get()?;
        let (mut speed, mut width) = (0, 0);
        // SAFETY: By the invariant the device is allocated. Without a network device this fails.
        let result =
            unsafe { bindings::ib_get_eth_speed(raw.0.as_ptr(), PORT, &mut speed, &mut width) };
        (result == 0).then_some((speed, width))
    }

    /// Whether `gid` is one of the port's own. This does not sleep.
    pub(crate) fn owns(&self, gid: &Gid) -> bool {
        let gid = bindings::ib_gid {
            raw: ManuallyDrop::new(gid.octets()),
        };
        // SAFETY: A registered device has its GID table. We give back the entry that we are lent.
        let found = self.while_registered(|raw| unsafe {
            let entry = bindings::rdma_find_gid_by_port(
                raw,
                &gid,
                bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
                PORT,
                ptr::null_mut(),
            );
            from_err_ptr(entry.cast_mut())
                .map(|entry| bindings::rdma_put_gid_attr(entry))
                .is_ok()
        });
        found == Some(true)
    }

    fn while_registered<R>(&self, action: impl FnOnce(*mut bindings::ib_device) -> R) -> Option<R> {
        let device = self.0.get()?;
        let raw = device.0.as_ptr();
        // SAFETY: By the invariant the device is allocated.
        unsafe { bindings::softib_ib_device_try_get(raw) }.then(|| {
            let result = action(raw);
            // SAFETY: This gives back the reference that we have just got.
            unsafe { bindings::ib_device_put(raw) };
            result
        })
    }
}

fn describe(device: &mut bindings::ib_device, guid: [u8; 8]) {
    device
        .node_desc
        .iter_mut()
        .zip(NAME.to_bytes())
        .for_each(|(to, from)| *to = *from);
    device.node_type = bindings::RDMA_NODE_IB_CA as u8;
    device.node_guid = u64::from_ne_bytes(guid);
    device.phys_port_cnt = PORT;
    device.num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
    device.uverbs_cmd_mask |= (1 << bindings::IB_USER_VERBS_CMD_POST_SEND)
        | (1 << bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
}

/// Every operation of every service works on on-demand regions.
fn describe_paging(caps: &mut bindings::ib_odp_caps) {
    let datagram = bindings::IB_ODP_SUPPORT_SEND
        | bindings::IB_ODP_SUPPORT_RECV
        | bindings::IB_ODP_SUPPORT_SRQ_RECV;
    let unreliable = datagram | bindings::IB_ODP_SUPPORT_WRITE;
    caps.general_caps = (bindings::IB_ODP_SUPPORT | bindings::IB_ODP_SUPPORT_IMPLICIT).into();
    caps.per_transport_caps.ud_odp_caps = datagram;
    caps.per_transport_caps.uc_odp_caps = unreliable;
    caps.per_transport_caps.rc_odp_caps = unreliable
        | bindings::IB_ODP_SUPPORT_READ
        | bindings::IB_ODP_SUPPORT_ATOMIC
        | bindings::IB_ODP_SUPPORT_FLUSH
        | bindings::IB_ODP_SUPPORT_ATOMIC_WRITE;
}

struct Operations<D>(PhantomData<D>);

impl<D: Driver> Operations<D> {
    const TABLE: &'static bindings::ib_device_ops = &bindings::ib_device_ops {
        owner: this_module::<crate::LocalModule>().as_ptr(),
        driver_id: link::DRIVER_ID,
        uverbs_abi_ver: ABI_VERSION,
        device_group: port::SYSFS_GROUP.get(),

        dealloc_driver: Some(Self::deallocate),
        query_device: Some(Self::query),
        modify_device: Some(modify),
        get_dev_fw_str: Some(firmware_version),
        query_port: Some(port::query::<D>),
        modify_port: Some(port::modify::<D>),
        get_port_immutable: Some(port::query_immutable::<D>),
        get_link_layer: Some(port::link_layer),
        query_pkey: Some(port::query_pkey),
        alloc_hw_port_stats: Some(port::allocate_counters),
        get_hw_stats: Some(port::read_counters::<D>),
        process_mad: Some(port::process_mad::<D>),

        size_ib_ucontext: size_of::<bindings::ib_ucontext>(),
        alloc_ucontext: Some(user::alloc_ucontext),
        dealloc_ucontext: Some(user::end_ucontext),
        disassociate_ucontext: Some(user::end_ucontext),
        mmap: Some(user::mmap),
        mmap_free: Some(user::mmap_free),

        size_ib_pd: size_of::<memory::PdObject<D>>(),
        alloc_pd: Some(memory::create_pd::<D>),
        dealloc_pd: Some(memory::destroy_pd::<D>),
        get_dma_mr: Some(memory::create_dma_mr::<D>),
        reg_user_mr: Some(memory::create_user_mr::<D>),
        alloc_mr: Some(memory::create_fast_mr::<D>),
        map_mr_sg: Some(memory::map_mr::<D>),
        advise_mr: Some(memory::advise::<D>),
        dereg_mr: Some(memory::destroy_mr::<D>),
        size_ib_mw: size_of::<memory::MwObject<D>>(),
        alloc_mw: Some(memory::create_mw::<D>),
        dealloc_mw: Some(memory::destroy_mw::<D>),

        size_ib_ah: size_of::<address::AhObject<D>>(),
        create_ah: Some(address::create::<D>),
        create_user_ah: Some(address::create::<D>),
        query_ah: Some(address::query::<D>),
        destroy_ah: Some(address::destroy::<D>),

        size_ib_cq: size_of::<cq::CqObject<D>>(),
        create_cq: Some(cq::create::<D>),
        pre_destroy_cq: Some(cq::silence::<D>),
        destroy_cq: Some(cq::destroy::<D>),
        resize_user_cq: Some(cq::resize::<D>),
        poll_cq: Some(cq::poll::<D>),
        req_notify_cq: Some(cq::arm::<D>),

        size_ib_srq: size_of::<srq::SrqObject<D>>(),
        create_srq: Some(srq::create::<D>),
        modify_srq: Some(srq::modify::<D>),
        query_srq: Some(srq::query::<D>),
        destroy_srq: Some(srq::destroy::<D>),
        post_srq_recv: Some(post::shared_receive::<D>),

        size_ib_qp: size_of::<qp::QpObject<D>>(),
        create_qp: Some(qp::create::<D>),
        modify_qp: Some(qp::modify::<D>),
        query_qp: Some(qp::query::<D>),
        destroy_qp: Some(qp::destroy::<D>),
        attach_mcast: Some(qp::attach::<D>),
        detach_mcast: Some(qp::detach::<D>),
        post_send: Some(post::send::<D>),
        post_recv: Some(post::receive::<D>),

        // SAFETY: The rest are integers and optional pointers, for which zeros are valid.
        ..unsafe { core::mem::zeroed() }
    };

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `dealloc_driver` of a device of `D`.
    unsafe extern "C" fn deallocate(raw: *mut bindings::ib_device) {
        // SAFETY: The state was attached before the operations were set, and this is the last verb.
        unsafe {
            driver::<D>(raw).removed();
            DeviceObject::<D>::detach(raw);
        }
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `query_device`.
    unsafe extern "C" fn query(
        raw: *mut bindings::ib_device,
        attributes: *mut bindings::ib_device_attr,
        _data: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: The device is alive, and the attributes are ours to write. Zeros are valid.
        let (guid, to) = unsafe {
            attributes.write_bytes(0, 1);
            ((*raw).node_guid, &mut *attributes)
        };
        let Limits {
            objects,
            queue_depth,
            cq_entries,
            sges,
            rd_atomic,
            listed_pages,
            groups,
            group_members,
        } = D::LIMITS;
        to.sys_image_guid = guid;
        to.vendor_id = NO_VENDOR;
        to.device_cap_flags = (bindings::IB_DEVICE_BAD_PKEY_CNTR
            | bindings::IB_DEVICE_BAD_QKEY_CNTR
            | bindings::IB_DEVICE_CURR_QP_STATE_MOD
            | bindings::IB_DEVICE_PORT_ACTIVE_EVENT
            | bindings::IB_DEVICE_SYS_IMAGE_GUID
            | bindings::IB_DEVICE_RC_RNR_NAK_GEN
            | bindings::IB_DEVICE_SRQ_RESIZE
            | bindings::IB_DEVICE_MEM_WINDOW
            | bindings::IB_DEVICE_MEM_WINDOW_TYPE_2B
            | bindings::IB_DEVICE_MEM_MGT_EXTENSIONS
            | bindings::IB_DEVICE_FLUSH_GLOBAL
            | bindings::IB_DEVICE_FLUSH_PERSISTENT
            | bindings::IB_DEVICE_ATOMIC_WRITE) as u64;
        to.kernel_cap_flags =
            (bindings::IBK_ALLOW_USER_UNREG | bindings::IBK_ON_DEMAND_PAGING).into();
        describe_paging(&mut to.odp_caps);
        to.atomic_cap = bindings::IB_ATOMIC_HCA;
        to.local_ca_ack_delay = ACK_DELAY;
        // As `rdma_rxe` says. On RoCE, the table of a port has only the default key.
        to.max_pkeys = 64;
        to.max_mr_size = u64::MAX;
        to.page_size_cap = kernel::page::PAGE_MASK as u64;
        (to.max_pd, to.max_ah, to.max_mr, to.max_cq, to.max_qp) =
            (objects, objects, objects, objects, objects);
        (to.max_qp_wr, to.max_cqe) = (queue_depth, cq_entries);
        (to.max_send_sge, to.max_recv_sge, to.max_sge_rd) = (sges, sges, sges);
        (to.max_qp_rd_atom, to.max_qp_init_rd_atom) = (rd_atomic, rd_atomic);
        (to.max_mw, to.max_srq) = (objects, objects);
        (to.max_srq_wr, to.max_srq_sge) = (queue_depth, sges);
        to.max_fast_reg_page_list_len = listed_pages;
        (to.max_mcast_grp, to.max_mcast_qp_attach) = (groups, group_members);
        to.max_total_mcast_qp_attach = groups.saturating_mul(group_members);
        to.max_res_rd_atom = rd_atomic.saturating_mul(objects);
        0
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `modify_device`.
unsafe extern "C" fn modify(
    raw: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    if mask != bindings::IB_DEVICE_MODIFY_NODE_DESC as c_int {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: Both are alive, and their descriptions have this length. Readers take no lock, which
    // a copy in C tolerates.
    unsafe {
        bindings::softib_copy(
            (&raw mut (*raw).node_desc).cast(),
            (&raw const (*change).node_desc).cast(),
            bindings::IB_DEVICE_NODE_DESC_MAX as usize,
        )
    };
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_dev_fw_str`.
unsafe extern "C" fn firmware_version(_raw: *mut bindings::ib_device, text: *mut c_char) {
    const { assert!(NAME.count_bytes() < bindings::IB_FW_VERSION_NAME_MAX as usize) };
    let bytes = NAME.to_bytes_with_nul();
    // SAFETY: The core's buffer has `IB_FW_VERSION_NAME_MAX` bytes.
    unsafe { text.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}
