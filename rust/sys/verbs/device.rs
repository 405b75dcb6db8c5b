// SPDX-License-Identifier: GPL-2.0

//! Registration of a `struct ib_device`, and its `struct ib_device_ops`.

use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::{self, NonNull},
};

use kernel::{
    error::to_result,
    prelude::*,
    sync::{rcu, Arc},
};

use super::{
    address,
    agents::{self, Agents},
    attributes, cq, details, gid, memory,
    object::Object,
    port, post, qp, srq, user, Driver, Gid, GidEntry, LinkType, LinkTypeRegistration,
    NodeDescription,
};
use crate::sys::{
    bindings,
    compat::{device_ops_with, this_module},
    net::NetDevice,
    owner::{Handle, Owner},
};

/// The number of a RoCE device's only port.
pub(super) const PORT: u32 = 1;

/// The values of `enum ib_event_type` that concern a port.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum PortEvent {
    Active = bindings::IB_EVENT_PORT_ACTIVE,
    Err = bindings::IB_EVENT_PORT_ERR,
    LidChange = bindings::IB_EVENT_LID_CHANGE,
    PkeyChange = bindings::IB_EVENT_PKEY_CHANGE,
    SmChange = bindings::IB_EVENT_SM_CHANGE,
    ClientReregister = bindings::IB_EVENT_CLIENT_REREGISTER,
    GidChange = bindings::IB_EVENT_GID_CHANGE,
}

/// The name, node GUID, node description and backing of a new device.
pub(crate) struct Identity<'a> {
    pub(crate) name: &'a CStr,
    pub(crate) guid: [u8; 8],
    pub(crate) description: NodeDescription,
    pub(crate) backing: Backing<'a>,
}

/// The kernel device that an RDMA device is attached to.
pub(crate) enum Backing<'a> {
    /// The netdev that a RoCE port is bound to.
    Netdev(&'a NetDevice),
    /// A parent in sysfs, without which IPoIB's `ethtool` support would crash.
    Parent(&'a kernel::device::Device),
}

/// # Invariants
///
/// The pointer is to an allocated `ib_device` that has not been through `dealloc_driver`.
struct RawDevice(NonNull<bindings::ib_device>);

// SAFETY: The core's device functions may be called from any thread.
unsafe impl Send for RawDevice {}
// SAFETY: The core's device functions may be called from several threads at once.
unsafe impl Sync for RawDevice {}

/// The driver's handle to its `struct ib_device`.
///
/// The handle may be used before the device is registered and after it is unregistered.
pub(crate) struct Device(Handle<RawDevice>);

pub(super) struct State<D> {
    pub(super) driver: Arc<D>,
    pub(super) agents: Agents,
    raw: Owner<RawDevice>,
}

type DeviceObject<D> = Object<bindings::ib_device, State<D>>;

/// Returns the driver of a device.
///
/// # Safety
///
/// `raw` is a device of `D`, and does not reach `dealloc_driver` during `'a`.
pub(super) unsafe fn driver<'a, D: Driver>(raw: *mut bindings::ib_device) -> &'a Arc<D> {
    // SAFETY: By the safety requirements, `raw` has a `State<D>` attached throughout `'a`.
    &unsafe { DeviceObject::<D>::state(raw) }.driver
}

/// Returns the state of a device.
///
/// # Safety
///
/// `raw` is a device of `D`, and does not reach `dealloc_driver` during `'a`.
pub(super) unsafe fn state<'a, D: Driver>(raw: *mut bindings::ib_device) -> &'a State<D> {
    // SAFETY: By the safety requirements, `raw` has a `State<D>` attached throughout `'a`.
    unsafe { DeviceObject::<D>::state(raw) }
}

impl Device {
    /// Registers a device with the driver that `create` makes.
    ///
    /// Once `create` has succeeded, [`Driver::removed`] is always called in the end, even if the
    /// registration fails. Dropping the link type unregisters the device.
    pub(crate) fn register<T: LinkType>(
        link_type: &LinkTypeRegistration<T>,
        identity: Identity<'_>,
        create: impl FnOnce(Self) -> Result<Arc<T::Driver>>,
    ) -> Result<Arc<T::Driver>> {
        let size = size_of::<DeviceObject<T::Driver>>();
        // SAFETY: The size covers an `ib_device`, and the caller's namespace is alive.
        let raw = unsafe { bindings::_ib_alloc_device(size, bindings::softib_current_net()) };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        let register = || {
            // INVARIANT: `dealloc_driver` drops the owner, or else an error drops it here, before
            // the device is freed.
            let owner = Owner::new(|_| RawDevice(device))?;
            let driver = create(Self(owner.handle()))?;
            let state = State {
                driver: driver.clone(),
                agents: Agents::new(driver.ports().count).inspect_err(|_| driver.removed())?,
                raw: owner,
            };
            // SAFETY: We have just allocated the device, with the size of a `DeviceObject`.
            unsafe { DeviceObject::attach(raw, state, GFP_KERNEL) }
                .inspect_err(|_| driver.removed())
                .map_err(|_| ENOMEM)?;
            // SAFETY: Nobody else has seen the device, and its state is attached, as the operations
            // require. The link type unregisters the device before it is freed itself.
            unsafe {
                describe(&mut *raw, &identity, driver.ports().count);
                (*raw).link_ops = link_type.as_raw();
                bindings::ib_set_device_ops(raw, Operations::<T::Driver>::TABLE);
                bindings::softib_ib_mark_name_assigned_by_user(raw);
                match identity.backing {
                    Backing::Netdev(netdev) => {
                        (*raw).ops.device_group = port::SYSFS_GROUP.get();
                        to_result(bindings::ib_device_set_netdev(raw, netdev.as_raw(), PORT))?;
                    }
                    // `Device` is a transparent wrapper, and registration takes a reference.
                    Backing::Parent(parent) => {
                        (*(*raw).__bindgen_anon_1.dev).parent =
                            ptr::from_ref(parent).cast_mut().cast()
                    }
                }
                let name = identity.name.as_char_ptr();
                to_result(bindings::ib_register_device(raw, name, ptr::null_mut()))?;
            }
            Ok(driver)
        };
        // SAFETY: The device was not registered, so it is still ours to free.
        register().inspect_err(|_| unsafe { bindings::ib_dealloc_device(raw) })
    }

    /// Returns the device's name, padded with NULs.
    pub(crate) fn name(&self) -> [u8; 64] {
        let mut name = self.0.get().map_or([0; 64], |raw| {
            // SAFETY: By the invariant the device is allocated. A rename may garble this one copy.
            unsafe { (&raw const (*raw.0.as_ptr()).name).read_volatile() }
        });
        // Renaming to a shorter name leaves the tail of the old one after the NUL.
        name.iter_mut()
            .skip_while(|byte| **byte != 0)
            .for_each(|byte| *byte = 0);
        name[63] = 0;
        name
    }

    /// Returns the node GUID, from the registration of the device until it is freed.
    pub(crate) fn guid(&self) -> Option<u64> {
        let raw = self.0.get()?;
        // SAFETY: By the invariant the device is allocated. The kernel's memory model makes an aligned
        // volatile read of a word atomic.
        let guid = unsafe { (&raw const (*raw.0.as_ptr()).node_guid).read_volatile() };
        (guid != 0).then_some(u64::from_be(guid))
    }

    /// Changes the node GUID, and with it a system image GUID that equals it. The RDMA core reads
    /// both afresh for each query.
    pub(crate) fn set_guid(&self, guid: u64) {
        let Some(raw) = self.0.get().map(|raw| raw.0.as_ptr()) else {
            return;
        };
        // SAFETY: By the invariant the device is allocated. The kernel's memory model makes an
        // aligned volatile access to a word atomic.
        unsafe {
            let node = &raw mut (*raw).node_guid;
            let system = &raw mut (*raw).attrs.sys_image_guid;
            if system.read_volatile() == node.read_volatile() {
                system.write_volatile(guid.to_be());
            }
            node.write_volatile(guid.to_be());
        }
    }

    /// Queues the device's unregistration on a worker. May be called under the RTNL lock.
    pub(crate) fn unregister_later(&self) {
        // SAFETY: The device is registered, and has the `dealloc_driver` that the call requires.
        self.while_registered(|raw| unsafe { bindings::ib_unregister_device_queued(raw) });
    }

    /// Unregisters the device, unless somebody else has begun to. Sleeps until its clients have
    /// been removed.
    pub(crate) fn unregister(&self) {
        // Our use of the handle must end before `dealloc_driver`, which waits for it.
        let held = self.0.get().and_then(|device| {
            // SAFETY: By the invariant the device is allocated.
            unsafe { bindings::softib_ib_device_try_get(device.0.as_ptr()) }.then_some(device.0)
        });
        if let Some(raw) = held {
            // SAFETY: The device is registered and has a `dealloc_driver`. The call consumes our
            // reference.
            unsafe { bindings::ib_unregister_device_and_put(raw.as_ptr()) };
        }
    }

    /// Sets the node description.
    pub(crate) fn set_description(&self, description: &NodeDescription) {
        if let Some(raw) = self.0.get() {
            // SAFETY: By the invariant the device is allocated.
            unsafe { attributes::store_description(raw.0.as_ptr(), description) };
        }
    }

    /// Dispatches a port event to the device's clients. Does not sleep.
    pub(crate) fn report(&self, port: u8, event: PortEvent) {
        self.dispatch(event as u32, port);
    }

    /// Dispatches `IB_EVENT_DEVICE_FATAL` to the device's clients. Does not sleep.
    pub(crate) fn report_failure(&self) {
        self.dispatch(bindings::IB_EVENT_DEVICE_FATAL, 0);
    }

    fn dispatch(&self, event: bindings::ib_event_type, port: u8) {
        self.while_registered(|device| {
            let element = bindings::ib_event__bindgen_ty_1 {
                port_num: ManuallyDrop::new(port.into()),
            };
            // SAFETY: The device is registered, and the core checks the port's number.
            unsafe {
                bindings::ib_dispatch_event(&bindings::ib_event {
                    device,
                    element,
                    event,
                })
            };
        });
    }

    /// Dispatches a port event if the port has gone up or down with `netdev`. Does not sleep.
    pub(crate) fn report_port_state(&self, netdev: &NetDevice) {
        // SAFETY: The device is registered, and `netdev` is valid.
        self.while_registered(|raw| unsafe {
            bindings::ib_dispatch_port_state_event(raw, netdev.as_raw())
        });
    }

    /// Returns the InfiniBand speed and width that match the netdev's speed. Takes the RTNL lock.
    pub(crate) fn ethernet_rate(&self) -> Option<(u16, u8)> {
        let raw = self.0.get()?;
        let (mut speed, mut width) = (0, 0);
        // SAFETY: By the invariant the device is allocated. The call fails if it has no netdev.
        let result =
            unsafe { bindings::ib_get_eth_speed(raw.0.as_ptr(), PORT, &mut speed, &mut width) };
        (result == 0).then_some((speed, width))
    }

    /// Looks up `gid` in the RoCE port's GID table, only among the addresses of `netdev` if that is
    /// given. Does not sleep.
    pub(crate) fn find_gid(&self, gid: &Gid, netdev: Option<&NetDevice>) -> Option<GidEntry> {
        // SAFETY: The device is registered.
        self.while_registered(|raw| unsafe { gid::find(raw, gid, netdev) })?
    }

    /// Returns whether programs in the namespace of `netdev` can use the device. Does not sleep.
    pub(crate) fn is_visible_from(&self, netdev: &NetDevice, rcu: &rcu::Guard) -> bool {
        self.0
            .get()
            .zip(netdev.namespace(rcu))
            .is_some_and(|(raw, net)| {
                // SAFETY: By the invariant the device is allocated, and `rcu` keeps the namespace
                // allocated.
                unsafe { bindings::rdma_dev_access_netns(raw.0.as_ptr(), net) }
            })
    }

    /// Returns whether the core is in exclusive namespace mode, in which a device belongs to one
    /// namespace. Does not sleep.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.0.get().is_some_and(|raw| {
            // SAFETY: By the invariant the device is allocated. The null namespace is only compared
            // with the device's, and never dereferenced.
            !unsafe { bindings::rdma_dev_access_netns(raw.0.as_ptr(), core::ptr::null()) }
        })
    }

    /// Runs `action` with a reference that keeps the device registered, if it still is.
    fn while_registered<R>(&self, action: impl FnOnce(*mut bindings::ib_device) -> R) -> Option<R> {
        let device = self.0.get()?;
        let raw = device.0.as_ptr();
        // SAFETY: By the invariant the device is allocated.
        unsafe { bindings::softib_ib_device_try_get(raw) }.then(|| {
            let result = action(raw);
            // SAFETY: `ib_device_try_get` has just given us this reference.
            unsafe { bindings::ib_device_put(raw) };
            result
        })
    }
}

fn describe(device: &mut bindings::ib_device, identity: &Identity<'_>, ports: u8) {
    device.node_desc = identity.description;
    device.node_type = bindings::RDMA_NODE_IB_CA as u8;
    device.node_guid = u64::from_ne_bytes(identity.guid);
    device.phys_port_cnt = ports.into();
    device.num_comp_vectors = kernel::cpu::nr_cpu_ids() as c_int;
    device.uverbs_cmd_mask |= (1 << bindings::IB_USER_VERBS_CMD_POST_SEND)
        | (1 << bindings::IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
}

struct Operations<D>(PhantomData<D>);

impl<D: Driver> Operations<D> {
    const TABLE: &'static bindings::ib_device_ops = &bindings::ib_device_ops {
        owner: this_module().as_ptr(),
        driver_id: D::ID,
        uverbs_abi_ver: D::ABI_VERSION,

        dealloc_driver: Some(Self::deallocate),
        query_device: Some(attributes::query::<D>),
        modify_device: Some(attributes::modify::<D>),
        get_dev_fw_str: Some(attributes::firmware_version::<D>),
        query_port: Some(port::query::<D>),
        modify_port: Some(port::modify::<D>),
        get_port_immutable: Some(port::query_immutable::<D>),
        get_link_layer: Some(port::link_layer::<D>),
        query_gid: Some(port::query_gid::<D>),
        add_gid: Some(gid::add::<D>),
        del_gid: Some(gid::delete::<D>),
        query_pkey: Some(port::query_pkey::<D>),
        alloc_hw_port_stats: Some(port::allocate_counters::<D>),
        get_hw_stats: Some(port::read_counters::<D>),
        process_mad: Some(agents::process_mad::<D>),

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
        pre_destroy_cq: Some(cq::pre_destroy::<D>),
        destroy_cq: Some(cq::destroy::<D>),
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
        fill_res_qp_entry: Some(details::of_qp::<D>),
        destroy_qp: Some(qp::destroy::<D>),
        attach_mcast: Some(qp::attach::<D>),
        detach_mcast: Some(qp::detach::<D>),
        post_send: Some(post::send::<D>),
        post_recv: Some(post::receive::<D>),

        ..device_ops_with(cq::resize::<D>)
    };

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `dealloc_driver` of a device of `D`.
    unsafe extern "C" fn deallocate(raw: *mut bindings::ib_device) {
        // SAFETY: The state was attached before the operations were set, and this is the last verb.
        unsafe {
            driver::<D>(raw).removed();
            // A call into the core through a `Device` may call back and use the state, so wait for
            // those calls first.
            DeviceObject::<D>::state(raw).raw.close();
            DeviceObject::<D>::detach(raw);
        }
    }
}
