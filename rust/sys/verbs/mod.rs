// SPDX-License-Identifier: GPL-2.0

//! The RDMA core's driver interface, `struct ib_device_ops`, as traits.
//!
//! The core allocates its objects zeroed and frees them straight after their destroy verb, so each
//! holds only a pointer to the driver's state. The destroy verb drops that state, and may sleep
//! unless it is for an AH. The core keeps a device, a PD and a CQ alive for as long as anything
//! created from them.

mod address;
mod agents;
mod attributes;
mod cq;
mod details;
mod device;
mod gid;
mod link;
mod memory;
mod object;
mod port;
mod post;
mod qp;
mod qp_attr;
mod refusal;
mod srq;
mod upcall;
mod user;

use kernel::{prelude::*, sync::Arc};

pub(crate) use address::{udp_source_port, AddressVector, NextHop};
pub(crate) use agents::{Mad, MadResult};
pub(crate) use attributes::{capability, DeviceAttr, NodeDescription};
pub(crate) use cq::{CqInitAttr, Notify, Wc, WcArray};
pub(crate) use details::DriverDetails;
pub(crate) use device::{Backing, Device, Identity, PortEvent};
pub(crate) use gid::{Gid, GidEntry};
pub(crate) use link::{LinkSlot, LinkType, LinkTypeRegistration};
pub(crate) use memory::MwType;
pub(crate) use port::{CounterName, LinkLayer, PortStatus, Ports, SubnetStatus};
pub(crate) use post::{Operands, SendWr};
pub(crate) use qp::{QpCap, QpDescription, QpInitAttr, QpType};
pub(crate) use qp_attr::{BadModify, ModifyQp, QpAttr};
pub(crate) use refusal::{Argument, Caller, Objection, Subject};
pub(crate) use srq::SrqAttr;
pub(crate) use upcall::{QpEvent, Upcalls};
pub(crate) use user::UserCall;

pub(crate) use super::bindings::RDMA_DRIVER_RXE;
use super::{
    net::NetDevice,
    region::{PageIn, Region},
    table::Context,
};

/// The driver of an RDMA device: the device's callbacks in `struct ib_device_ops`.
///
/// Ports are numbered from 1.
pub(crate) trait Driver: Send + Sync + Sized + 'static {
    /// The driver's state for an entry of a RoCE port's GID table. `del_gid` drops it.
    type Gid: Send;
    /// The driver's state for a `struct ib_pd`.
    type Pd: Send + Sync;
    /// The driver's state for a `struct ib_ah`.
    type Ah: Numbered;
    /// The driver's state for a `struct ib_mr`.
    type Mr: MemoryRegion;
    /// The driver's state for a `struct ib_mw`.
    type Mw: Numbered;
    /// The driver's state for a `struct ib_srq`.
    type Srq: SharedReceiveQueue<Self::Refusal>;
    /// The driver's state for a `struct ib_cq`.
    type Cq: CompletionQueue;
    /// The driver's state for a `struct ib_qp`.
    type Qp: QueuePair<Self::Refusal>;
    /// The driver's account of why a verb has failed.
    type Refusal: From<Objection>;

    /// The `enum rdma_driver_id` by which rdma-core chooses its provider.
    const ID: u32;
    /// The version of the ABI between the driver and that provider.
    const ABI_VERSION: u32;
    /// The firmware version string (`get_dev_fw_str`).
    const FIRMWARE: &'static CStr;
    /// The bits of `enum ib_access_flags` that an MR can have. Any other is refused, unless it is
    /// optional or concerns only the paging.
    const MR_ACCESS: u32;

    /// Returns the names of a port's counters (`alloc_hw_port_stats`). The value never changes.
    fn counter_names() -> &'static [CounterName];
    /// Returns the device's capabilities and limits (`query_device`).
    fn attributes(&self) -> DeviceAttr;

    /// Called with `true` when the core adds the device's clients, and with `false` when it removes
    /// them.
    ///
    /// The core removes them when the device is unregistered or changes its namespace. At that
    /// point it has yet to destroy the objects of user space.
    fn set_enabled(&self, enabled: bool);
    /// Called once the device has been unregistered, or has failed to register (`dealloc_driver`).
    /// All its objects are gone.
    fn removed(&self);

    /// Called after the device has been renamed.
    fn renamed(&self);

    /// Returns the attributes that all ports have in common. The value never changes.
    fn ports(&self) -> Ports;
    /// Returns the current attributes of `port` (`query_port`).
    fn port_status(&self, port: u8) -> Result<PortStatus>;
    /// Returns the entry at `index` of the port's P_Key table (`query_pkey`).
    fn pkey(&self, port: u8, index: u16) -> Option<u16>;
    /// Called before an address of `netdev` enters the GID table of a RoCE port (`add_gid`).
    ///
    /// The RTNL lock may be held, both here and when the result is dropped.
    fn add_gid(&self, netdev: &NetDevice) -> Result<Self::Gid>;
    /// Sets and clears bits of the port's capability mask (`modify_port`), as a client does when it
    /// starts or ends a service.
    fn change_capabilities(&self, port: u8, set: u32, clear: u32);
    /// Called after the node description has been changed (`modify_device`).
    fn description_changed(&self, description: &NodeDescription);
    /// Returns the port's counter at `index` of [`Self::counter_names`] (`get_hw_stats`).
    fn counter(&self, port: u8, index: usize) -> u64;
    /// Handles a MAD for `port` before the core's agents see it (`process_mad`). Interrupts are on.
    fn process_mad(&self, port: u8, mad: &mut Mad) -> MadResult;

    /// Called when the verb `name` has failed, and returns its error. May be called in any context.
    fn refuse(&self, name: &'static CStr, subject: Subject<'_, Self>, why: Self::Refusal) -> Error;

    /// Creates a PD (`alloc_pd`).
    fn create_pd(&self, caller: Caller<'_>) -> Result<Self::Pd, Self::Refusal>;
    /// Creates an AH (`create_ah` and `create_user_ah`). On RoCE, `netdev` owns the source GID.
    /// `user` is `None` for a kernel client.
    fn create_ah(
        &self,
        pd: &Self::Pd,
        address: &AddressVector,
        netdev: Option<&NetDevice>,
        context: Context,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Self::Ah, Self::Refusal>;
    /// Creates an MR that maps the `len` bytes from the IOVA `start` to `region` (`reg_user_mr` and
    /// `get_dma_mr`). `access` has only bits of [`Self::MR_ACCESS`].
    fn create_mr(
        &self,
        pd: &Self::Pd,
        region: Region,
        start: u64,
        len: u64,
        access: u32,
    ) -> Result<Self::Mr, Self::Refusal>;
    /// Creates a fast-registration MR (`alloc_mr`).
    ///
    /// `region` has no pages until `map_mr_sg`, and the key is not valid until an `IB_WR_REG_MR`.
    fn create_fast_mr(&self, pd: &Self::Pd, region: Region) -> Result<Self::Mr, Self::Refusal>;
    /// Called before an MR of `pd` is dropped (`dereg_mr`), which an error prevents.
    fn release_mr(&self, pd: &Self::Pd, mr: &Self::Mr) -> Result<(), Self::Refusal>;
    /// Creates an MW (`alloc_mw`).
    fn create_mw(&self, pd: &Self::Pd, kind: MwType) -> Result<Self::Mw, Self::Refusal>;
    /// Faults in pages of ODP MRs (`advise_mr`): before returning if `wait` is set, and otherwise
    /// as a best effort. `sges` holds the bytes of a `struct ib_sge` array.
    fn prefetch(
        &self,
        pd: &Self::Pd,
        sges: &[u8],
        how: PageIn,
        wait: bool,
    ) -> Result<(), Self::Refusal>;
    /// Creates an SRQ at least as large as `least` (`create_srq`). `user` is `None` for a kernel
    /// client.
    fn create_srq(
        &self,
        pd: &Self::Pd,
        least: SrqAttr,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Self::Srq, Self::Refusal>;
    /// Creates a CQ (`create_cq`). `user` is `None` for a kernel client.
    fn create_cq(
        &self,
        request: CqInitAttr,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Self::Cq, Self::Refusal>;
    /// Moves a user-space CQ to a new ring for `entries` CQEs (`resize_user_cq`).
    fn resize_cq(
        &self,
        cq: &Self::Cq,
        entries: u32,
        user: &mut UserCall<'_>,
    ) -> Result<(), Self::Refusal>;
    /// Creates a QP (`create_qp`). `user` is `None` for a kernel client.
    fn create_qp(
        self: &Arc<Self>,
        request: QpInitAttr<'_, Self>,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Self::Qp, Self::Refusal>;
}

/// An object that WRs refer to by a number or a key.
pub(crate) trait Numbered: Send + Sync {
    /// Returns the QP number, the AH number, or the key of the MR or MW.
    fn number(&self) -> u32;
}

/// The operations on an MR. `dereg_mr` drops it.
pub(crate) trait MemoryRegion: Numbered {
    /// Lets `map` build the page list of a fast-registration MR (`map_mr_sg`). May be called in any
    /// context.
    fn remap(&self, map: impl FnOnce(&mut Region) -> Result<c_int>) -> Result<c_int>;
}

/// The operations on an SRQ. `destroy_srq` drops it. `E` is [`Driver::Refusal`].
pub(crate) trait SharedReceiveQueue<E>: Send + Sync {
    /// Returns the SRQ's current attributes (`query_srq`).
    fn query_attr(&self) -> SrqAttr;
    /// Resizes the SRQ, sets its limit, or both (`modify_srq`). `user` is `None` for a kernel
    /// client.
    fn modify(
        &self,
        depth: Option<u32>,
        limit: Option<u32>,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<(), E>;
    /// Posts a kernel client's receive WR (`post_srq_recv`). May be called in any context.
    ///
    /// `sges` holds the bytes of the WR's `struct ib_sge` array.
    fn post(&self, wr_id: u64, sges: &[u8]) -> Result<(), E>;
}

/// The operations on a CQ. `destroy_cq` drops it.
///
/// The CQ may be polled and armed in any context.
pub(crate) trait CompletionQueue: Send + Sync {
    /// Returns how many CQEs the CQ can hold.
    fn capacity(&self) -> u32;
    /// Hands work completions to a kernel client, while `array` has room (`poll_cq`).
    fn poll(&self, array: &mut WcArray<'_>);
    /// Requests one completion event (`req_notify_cq`). With `catch_up`, CQEs that are already in
    /// the CQ raise it too.
    fn arm(&self, notify: Notify, catch_up: bool);
}

/// The operations on a QP. `destroy_qp` drops it. `E` is [`Driver::Refusal`].
pub(crate) trait QueuePair<E>: Numbered {
    /// Returns the QP's state and attributes (`query_qp`).
    fn query_attr(&self) -> QpDescription;
    /// Adds the diagnostics that no verb reports to `details` (`fill_res_qp_entry`).
    fn fill_res_entry(&self, details: &mut DriverDetails) -> Result;
    /// Changes the QP's state and attributes (`modify_qp`).
    fn modify(&self, change: &ModifyQp) -> Result<(), E>;
    /// Attaches a UD QP to the multicast group `group` (`attach_mcast`).
    fn attach(&self, group: Gid) -> Result<(), E>;
    /// Detaches the QP from the multicast group `group` (`detach_mcast`).
    fn detach(&self, group: Gid) -> Result<(), E>;
    /// Called in process context when user space has added WQEs to the send queue (`post_send`
    /// without a WR).
    fn ring_doorbell(&self) -> Result<(), E>;
    /// Posts a kernel client's send WR (`post_send`). May be called in any context.
    fn post_send(&self, request: &SendWr<'_>) -> Result<(), E>;
    /// Called after a kernel client has posted the last WR of a chain.
    fn sends_posted(&self);
    /// Posts a kernel client's receive WR (`post_recv`). May be called in any context.
    ///
    /// `sges` holds the bytes of the WR's `struct ib_sge` array.
    fn post_receive(&self, wr_id: u64, sges: &[u8]) -> Result<(), E>;
}
