// SPDX-License-Identifier: GPL-2.0

//! Registering an `ib_device`.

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
    attributes, cq, details, gid, link, memory,
    object::Object,
    port, post, qp, srq, user, Driver, GidEntry, LinkType, LinkTypeRegistration,
};
use crate::{
    proto::{
        fabric::PortEvent,
        wire::{mad::Attribute, Gid},
    },
    sys::{
        bindings,
        compat::{device_ops_with, this_module},
        net::NetDevice,
        owner::{Handle, Owner},
    },
};

/// The number of the only port of a device on Ethernet.
pub(super) const PORT: u32 = 1;

/// The ABI of rdma-core's `rxe` provider, which we speak.
const ABI_VERSION: u32 = 2;

/// What tells a device from others.
pub(crate) struct Identity<'a> {
    pub(crate) name: &'a CStr,
    pub(crate) guid: [u8; 8],
    pub(crate) description: Attribute,
    pub(crate) backing: Backing<'a>,
}

/// What a device stands on.
pub(crate) enum Backing<'a> {
    /// The network device that its port follows.
    Netdev(&'a NetDevice),
    /// Its parent in sysfs, without which IPoIB's `ethtool` support would crash.
    Parent(&'a kernel::device::Device),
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
    agents: Agents,
    raw: Owner<RawDevice>,
}

type DeviceObject<D> = Object<bindings::ib_device, State<D>>;

/// # Safety
///
/// `raw` is a device of `D`, and does not reach `dealloc_driver` during `'a`.
pub(super) unsafe fn driver<'a, D: Driver>(raw: *mut bindings::ib_device) -> &'a Arc<D> {
    // SAFETY: As the caller promises.
    &unsafe { DeviceObject::<D>::state(raw) }.driver
}

/// # Safety
///
/// As for [`driver`].
pub(super) unsafe fn agents<'a, D: Driver>(raw: *mut bindings::ib_device) -> &'a Agents {
    // SAFETY: As the caller promises.
    &unsafe { DeviceObject::<D>::state(raw) }.agents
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
                agents: Agents::new(driver.ports().count).inspect_err(|_| driver.removed())?,
                raw: owner,
            };
            // SAFETY: We have just allocated the device, with our size.
            unsafe { DeviceObject::attach(raw, state, GFP_KERNEL) }
                .inspect_err(|_| driver.removed())?;
            // SAFETY: Nobody else has seen the device, and its state is attached, as the operations
            // need. The link type unregisters the device before it goes itself.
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
                    // It is a transparent wrapper, and registering takes a reference.
                    Backing::Parent(parent) => {
                        (*(*raw).__bindgen_anon_1.dev).parent =
                            ptr::from_ref(parent).cast_mut().cast()
                    }
                }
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

    /// Unregisters the device, unless somebody else has begun to. This sleeps until its clients have left.
    pub(crate) fn unregister(&self) {
        // The access ends before `dealloc_driver`, which waits for it.
        let held = self.0.get().and_then(|device| {
            // SAFETY: By the invariant the device is allocated.
            unsafe { bindings::softib_ib_device_try_get(device.0.as_ptr()) }.then_some(device.0)
        });
        if let Some(raw) = held {
            // SAFETY: The device is registered, has a `dealloc_driver`, and takes over our reference.
            unsafe { bindings::ib_unregister_device_and_put(raw.as_ptr()) };
        }
    }

    pub(crate) fn set_description(&self, description: &Attribute) {
        if let Some(raw) = self.0.get() {
            // SAFETY: By the invariant the device is allocated.
            unsafe { attributes::store_description(raw.0.as_ptr(), description) };
        }
    }

    /// Tells clients of a change to a port. This does not sleep.
    pub(crate) fn report(&self, port: u8, event: PortEvent) {
        self.dispatch(event as u32, port);
    }

    /// Tells clients that the device has failed. This does not sleep.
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

    /// The entry of the RoCE port's table for `gid`, as an address of `netdev` if that is given. This does not
    /// sleep.
    pub(crate) fn find_gid(&self, gid: &Gid, netdev: Option<&NetDevice>) -> Option<GidEntry> {
        // SAFETY: The device is registered.
        self.while_registered(|raw| unsafe { gid::find(raw, gid, netdev) })?
    }

    /// Whether programs in the namespace of `netdev` can use the device. This does not sleep.
    pub(crate) fn is_visible_from(&self, netdev: &NetDevice, rcu: &rcu::Guard) -> bool {
        self.0
            .get()
            .zip(netdev.namespace(rcu))
            .is_some_and(|(raw, net)| {
                // SAFETY: By the invariant the device is allocated, and the namespace is under `rcu`.
                unsafe { bindings::rdma_dev_access_netns(raw.0.as_ptr(), net) }
            })
    }

    /// Whether the core is in the mode in which a device belongs to one namespace. This does not sleep.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.0.get().is_some_and(|raw| {
            // SAFETY: By the invariant the device is allocated. The namespace is only compared with its own.
            !unsafe { bindings::rdma_dev_access_netns(raw.0.as_ptr(), core::ptr::null()) }
        })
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
        driver_id: link::DRIVER_ID,
        uverbs_abi_ver: ABI_VERSION,

        dealloc_driver: Some(Self::deallocate),
        query_device: Some(attributes::query::<D>),
        modify_device: Some(attributes::modify::<D>),
        get_dev_fw_str: Some(attributes::firmware_version),
        query_port: Some(port::query::<D>),
        modify_port: Some(port::modify::<D>),
        get_port_immutable: Some(port::query_immutable::<D>),
        get_link_layer: Some(port::link_layer::<D>),
        query_gid: Some(port::query_gid::<D>),
        add_gid: Some(gid::add::<D>),
        del_gid: Some(gid::delete::<D>),
        query_pkey: Some(port::query_pkey::<D>),
        alloc_hw_port_stats: Some(port::allocate_counters),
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
        pre_destroy_cq: Some(cq::silence::<D>),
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
            // What a `Device` asks of the core may come back to the state.
            DeviceObject::<D>::state(raw).raw.close();
            DeviceObject::<D>::detach(raw);
        }
    }
}
